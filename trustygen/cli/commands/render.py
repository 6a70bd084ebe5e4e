"""trustygen render"""

from __future__ import annotations

import posixpath
from pathlib import Path

import click

from trustygen.atomic import write_files
from trustygen.cli.choose import no_such_pool
from trustygen.cli.run import Run, common
from trustygen.layout import MANIFESTS

_PATH = click.Path(path_type=Path, readable=False)


@click.command("render")
@click.option("--role", type=click.Choice(["master", "node"]), required=True, help="Whose pods to render.")
@click.option("--pool", metavar="NAME", help="The pool whose pods to render. Default: default, else the first.")
@click.option("-o", "--out", metavar="DIR", type=_PATH, help="Write one file per pod here. Default: print them.")
@click.option("--saltbase", metavar="TREE", type=_PATH, help="Render this tree as Salt would, without the spec.")
@click.option("--pillar", metavar="FILE", type=_PATH, help="With --saltbase: YAML laid over the tree's own pillar.")
@click.option("--grains", metavar="FILE", type=_PATH, help="With --saltbase: the machine's grains, as YAML.")
@common()
def cli(
    run: Run,
    role: str,
    pool: str | None,
    out: Path | None,
    saltbase: Path | None,
    pillar: Path | None,
    grains: Path | None,
) -> None:
    """Render a role's static pod manifests alone: what a machine gets in /etc/kubernetes/manifests.

    TREE is a saltbase folder, a Kubernetes checkout or a release's salt tarball.
    """
    if pool and (saltbase or role == "master"):
        raise click.UsageError("--pool goes with --role node, and not with --saltbase")
    if saltbase:
        from trustygen.saltbase.standalone import render_role

        if run.spec_files or run.overrides:
            raise click.UsageError("--saltbase reads no spec; to build a spec with a tree, set its key `manifests`")
        texts = {file.path: file.rendered.text for file in render_role(saltbase, role, pillar, grains)}
    elif pillar or grains:
        raise click.UsageError("--pillar and --grains go with --saltbase; a spec has the keys `pillar` and `grains`")
    else:
        texts = _pods_of_spec(run, role, pool)
    files = {posixpath.relpath(path, MANIFESTS): text for path, text in texts.items()}
    run.result["files"] = [{"name": name} if out else {"name": name, "content": text} for name, text in files.items()]
    if out:
        write_files(out, {name: text.encode() for name, text in files.items()})
    for name, text in files.items():
        run.say(str(out / name) if out else f"---\n# {MANIFESTS}/{name}\n{text.rstrip()}")


def _pods_of_spec(run: Run, role: str, pool: str | None) -> dict[str, str]:
    from trustygen.layout import DEFAULT_POOL

    build = run.build(role)
    plans = {plan.pool: plan for plan in build.plans}
    if pool and pool not in plans:
        raise no_such_pool(build.cluster, pool)
    plan = plans.get(pool or DEFAULT_POOL) or next(iter(plans.values()), None)
    return {pod.path: pod.document.rendered.text for pod in plan.pods} if plan else {}
