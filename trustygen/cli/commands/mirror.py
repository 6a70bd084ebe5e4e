from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from trustygen.artifacts.mirror.layer import LAYER
from trustygen.artifacts.mirror.make import Options, make_mirror
from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.cluster.gce.storage import download_object
from trustygen.compiler.pipeline import load_cluster
from trustygen.compiler.spec.load import DEFAULT_SPEC
from trustygen.wording import counted

_REGISTRY = re.compile(r"([\w.:\[\]-]+)=(https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[\w./-]*)?)", re.ASCII)


def _registries(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    matches = [match for value in values if (match := _REGISTRY.fullmatch(value))]
    if len(matches) < len(values):
        raise click.BadParameter("write HOST=URL, such as registry.k8s.io=https://cache.example.com/k8s")
    return {match[1]: match[2] for match in matches}


@click.command("mirror")
@options.out("DIR", "The mirror's folder.", "mirror")
@click.option(
    "--image",
    "extra_images",
    metavar="NAME",
    multiple=True,
    help="One more image, for the nodes; repeatable. Later runs keep it.",
)
@click.option(
    "--skip-image",
    "skipped_images",
    metavar="PATTERN",
    multiple=True,
    help="Leave out these images, and forget them if --image named them; * matches anything.",
)
@click.option(
    "--registry",
    "registries",
    metavar="HOST=URL",
    multiple=True,
    callback=_registries,
    help="Fetch a registry's images from another, such as a cache. They keep their names.",
)
@click.option("--refresh", is_flag=True, help="Ask what each tag stands for now, in place of the recorded digest.")
@click.option("--no-runtime", is_flag=True, help="Leave out Docker or containerd, which the machines' image has.")
@common()
def cli(run: Run, out: Path, no_runtime: bool, **choices: Any) -> None:
    """Fetch and verify all that machines would download, and prepare it for each role.

    That is Kubernetes, the runtime, the CNI plugins, remote add-ons and charts, and the images of pods and add-ons.
    With the spec layer DIR/artifacts.yaml, stage puts them in the bucket, and machines boot faster and with no
    internet. It needs no Docker. Run it again to continue after an interruption, or after a change of the spec.
    """
    # The layer's files may be absent, as in a fresh clone. The spec's warnings are for `build` to give.
    specs = tuple(path for path in run.spec_files if path.resolve() != (out / LAYER).resolve())
    cluster, _ = load_cluster(specs, run.overrides, replace(run.renderer, registries=choices["registries"]))
    chosen = Options(**choices, runtime=not no_runtime, read_bucket=download_object)
    mirror = make_mirror(cluster, out, chosen, run.progress)
    sizes = {file.path: file.path.stat().st_size for file in mirror.files}
    run.result.update(
        layer=str(mirror.layer),
        changed=mirror.changed,
        files=[
            {"kind": file.kind, "from": file.source, "path": str(file.path), "digest": file.digest}
            | {"size": sizes[file.path], "roles": file.roles, "pools": file.pools, "images": file.images}
            for file in mirror.files
        ],
    )
    run.note(mirror.warnings)
    for role in sorted({role for file in mirror.files for role in file.roles}):
        own = {file.path for file in mirror.files if role in file.roles}
        run.say(f"{role}: {counted(len(own), 'file')}, {sum(sizes[path] for path in own) / 1e6:,.0f} MB")
    run.say(f"Wrote {mirror.layer}." if mirror.changed else f"{mirror.layer} is up to date.")
    specs = specs or ((DEFAULT_SPEC,) if DEFAULT_SPEC.exists() else ())
    run.say("Next: " + replace(run, spec_files=(*specs, mirror.layer)).command("stage"))
