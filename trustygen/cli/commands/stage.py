from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.cluster.deploy.stage import in_bucket, local_artifacts, stage
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.dist import read_dist
from trustygen.compiler.layout import DEFAULT_POOL
from trustygen.compiler.spec.load import read_spec


@click.command("stage")
@options.ROLES
@click.option(
    "--from",
    "source",
    metavar="DIR",
    type=options.PATH,
    help="Upload the exact bytes of an earlier build (dist, or one of its folders) in place of building.",
)
@common(remote=True)
def cli(run: Run, role: str, source: Path | None) -> None:
    """Build, and upload the release tarballs and local artifacts to gce.bucket.

    Objects are named by their digests and never overwritten, so a second run uploads nothing. No secrets are
    needed. STORAGE_EMULATOR_HOST names another server.

    With --from, the bucket is the build's own, unless it has none or -c or --set names another. Local artifacts
    are found by digest among the spec's files, or must be staged already.
    """
    bundles, local_files = _earlier_build(run, source, role) if source else (run.build(role).bundles, {})
    staged = stage(bundles, local_files=local_files, dry_run=run.dry_run, progress=run.progress)
    run.result.update(
        changed=any(item.action != "present" for item in staged), objects=[asdict(item) for item in staged]
    )
    for item in staged:
        what = f"{item.groups[0]} release" if item.kind == "release" else f"{item.kind} artifact"
        action = {"present": "already staged", "would-upload": "would upload"}.get(item.action, item.action)
        run.say(f"{what}: {action}, {item.size:,} bytes\n  {item.url}\n  {item.digest}")
    if not run.dry_run:
        first = bundles[0]
        pool = ["--pool", first.pool] if first.pool and first.pool != DEFAULT_POOL else []
        run.say("Next: " + run.command("inject", "--role", first.role, *pool, "--instance", "NAME"))


def _earlier_build(run: Run, source: Path, role: str) -> tuple[tuple[Bundle, ...], dict[str, Path]]:
    """The bundles in a dist folder, and the paths of their local artifacts."""
    bundles = tuple(bundle for bundle in read_dist(source) if role in ("all", bundle.role))
    if not bundles:
        raise click.UsageError(f"{source} holds no build for a {role}")
    spec_is_named = bool(run.spec_files or run.overrides)
    if spec_is_named or not all(bundle.bucket for bundle in bundles):
        cluster = run.cluster()
    elif readable := read_spec((), ())[0]:
        cluster = readable
    else:
        return bundles, {}  # enough, if the artifacts are staged already

    bundles, warnings = in_bucket(bundles, cluster.gce.bucket, source, override=spec_is_named)
    run.note(warnings)
    return bundles, local_artifacts(bundles, cluster)
