from __future__ import annotations

from pathlib import Path

import click

from trustygen.cli import options
from trustygen.cli.deep import build_and_judge, deep_options
from trustygen.cli.run import Run, common
from trustygen.compiler.checks.cluster.check import notes
from trustygen.compiler.emit.dist import write_dist
from trustygen.compiler.layout import MAX_USER_DATA_BYTES, SCRIPTS
from trustygen.wording import abridged


@click.command("build")
@options.ROLES
@options.out("DIR", "Where to write.", "dist")
@deep_options(automatic=False)
@common()
def cli(run: Run, role: str, out: Path) -> None:
    """Check, render and pack a role's cloud-config. Works offline, with no secrets and no spec file."""
    build = build_and_judge(run, role)
    cluster = build.cluster
    write_dist(out, cluster, build.bundles)

    run.result |= {"kubernetes": str(cluster.kubernetes), "os": cluster.os.name, "notes": notes(cluster), "bundles": []}
    run.say(f"Built {cluster.name}: Kubernetes {cluster.kubernetes} on {cluster.os.name}, with {cluster.runtime}")
    width = max(len(str(out / bundle.name)) for bundle in build.bundles)
    for bundle in build.bundles:
        folder, size = str(out / bundle.name), len(bundle.cloud_config)
        run.result["bundles"].append(
            {
                "name": bundle.name,
                "role": bundle.role,
                "pool": bundle.pool,
                "folder": folder,
                "release_id": bundle.release_id,
                "sha256": bundle.sha256,
                "user_data_bytes": size,
                "release_only": list(bundle.release_only),
            }
        )
        usage = f"user-data {size:,} bytes ({size / MAX_USER_DATA_BYTES:.0%} of the limit)"
        run.say(f"  {folder:{width}}  release {bundle.release_id}, {len(bundle.files)} files, {usage}")
        if paths := [path for path in bundle.release_only if not path.startswith(f"{SCRIPTS}/")]:
            run.say(f"    too large for the user-data, so in the release alone: {abridged(paths, 3)}")
    if not cluster.gce.bucket:
        run.result["notes"].append("machines download their release from gce.bucket, so set it before you deploy")
    for note in run.result["notes"]:
        run.say(f"note: {note}")
    stage = run.command("stage")
    run.say(f"Next: {stage}" if cluster.gce.bucket else f"Next: {stage} --set gce.bucket=gs://YOUR-BUCKET")
