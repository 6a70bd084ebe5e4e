from __future__ import annotations

import posixpath
from pathlib import Path

import click

from trustygen.atomic import write_files
from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.compiler.layout import MANIFESTS
from trustygen.compiler.pipeline import choose_pool
from trustygen.compiler.saltbase.standalone import render_role


@click.command("render")
@options.ROLE
@options.ANY_POOL
@options.out("DIR", "Write one file per pod here. Default: print them.")
@click.option("--saltbase", metavar="TREE", type=options.PATH, help="Render this tree as Salt would, without the spec.")
@click.option(
    "--pillar", metavar="FILE", type=options.PATH, help="With --saltbase: YAML laid over the tree's own pillar."
)
@click.option("--grains", metavar="FILE", type=options.PATH, help="With --saltbase: the machine's grains, as YAML.")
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
        if run.spec_files or run.overrides:
            raise click.UsageError("--saltbase reads no spec; to build a spec with a tree, set its key `manifests`")
        texts = {file.path: file.rendered.text for file in render_role(saltbase, role, pillar, grains)}
    elif pillar or grains:
        raise click.UsageError("--pillar and --grains go with --saltbase; a spec has the keys `pillar` and `grains`")
    else:
        build = run.build(role)
        chosen = choose_pool(build.cluster, pool or None, any_will_do=True)
        plan = next(plan for plan in build.plans if plan.group.is_master or plan.pool == chosen)
        texts = {pod.path: pod.document.rendered.text for pod in plan.pods}
    files = {posixpath.relpath(path, MANIFESTS): text for path, text in texts.items()}
    if out:
        write_files(out, {name: text.encode() for name, text in files.items()})
        run.result["files"] = [str(out / name) for name in files]
    else:
        run.result["manifests"] = [{"name": name, "content": text} for name, text in files.items()]
    for name, text in files.items():
        run.say(str(out / name) if out else f"---\n# {MANIFESTS}/{name}\n{text.rstrip()}")
