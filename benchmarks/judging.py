"""The time and memory of judging a change, and of trying a build on a backup."""

from __future__ import annotations

import argparse
import base64
import os
import tempfile
from functools import partial
from pathlib import Path

import trustygen
from benchmarks.deep import measure
from tests.lab.deep.backups import ID, create, make_backup
from trustygen.cluster.secrets.store import init_secrets
from trustygen.lab.deep.web import Client
from trustygen.lab.localcloud.storage import StorageServer

SPEC = """
name: demo
os: noble
kubernetes: "1.34"
encrypt_secrets: true
gce: {project: local-project, zone: us-central1-b, bucket: gs://bucket}
"""
OBJECT_BYTES = 100_000


def fill(megabytes: int, api: Client) -> None:
    for number in range(megabytes * 10**6 // OBJECT_BYTES):
        data = {"key": base64.b64encode(os.urandom(OBJECT_BYTES)).decode()}
        create(api, "/api/v1/namespaces/default/secrets", {"metadata": {"name": f"s{number}"}, "data": data})


def show(name: str, figures: tuple[float, float, float]) -> None:
    seconds, processor, megabytes = figures
    print(
        f"| {name} | {seconds:.1f} s | {processor:.1f} s | {megabytes:.0f} MB | {os.getloadavg()[0]:.0f} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, required=True)
    parser.add_argument("--megabytes", type=int, default=1000, help="of Secrets in the backup; 0 for no backup")
    options = parser.parse_args()
    binaries = options.binaries.absolute()
    with tempfile.TemporaryDirectory() as name, StorageServer() as storage:
        spec = Path(name, "cluster.yaml")
        spec.write_text(SPEC)
        build = trustygen.build(spec)
        trustygen.write(build, Path(name, "earlier"))
        change = ("components.kube-apiserver.flags.event-ttl=2h",)
        show("a change", measure(change, 0, binaries, "-c", str(spec), "--from", f"{name}/earlier"))
        if options.megabytes:
            secrets = init_secrets(build.cluster, Path(name, "secrets")).secrets
            sealed = make_backup(build, secrets, binaries, Path(name), partial(fill, options.megabytes))
            storage.create_bucket("bucket").put(f"backups/demo/local-project/{ID}.backup", sealed.read_bytes())
            os.environ["STORAGE_EMULATOR_HOST"] = storage.url
            figures = measure((), 0, binaries, "-c", str(spec), "--from-backup", "latest")
            show(f"a backup of {sealed.stat().st_size / 1e6:.0f} MB", figures)


if __name__ == "__main__":
    main()
