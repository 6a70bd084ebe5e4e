"""The scripts of machine/ on a folder that stands for a machine, against the local cloud. No root is needed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import trustygen
from tests.output import written_files
from trustygen.lab.localcloud.machines import Machine, Machines
from trustygen.lab.localcloud.metadata import MetadataServer
from trustygen.lab.localcloud.storage import StorageServer

QUICK = ("gce.bucket=gs://bucket", "deadlines.metadata=1", "deadlines.download=3", "deadlines.stall=1")

# Every flush is a place where the power can go: at the one that $CUT_AT names, the whole step dies.
SYNC = """#!/bin/sh
echo >>"$TRUSTYGEN_ROOT/flushes"
[ "$(wc -l <"$TRUSTYGEN_ROOT/flushes")" != "${CUT_AT:-}" ] || kill -KILL 0
"""


class Box:
    def __init__(self, root, machine, metadata, storage):
        self.root, self.machine, self.metadata, self.storage = root, machine, metadata, storage
        self.bucket = storage.create_bucket("bucket")
        self.bucket.viewers.add(f"serviceAccount:{machine.service_account}")
        self.put("/opt/kubernetes/bin/sync", SYNC.encode(), 0o755)
        self.put("/opt/kubernetes/bin/initctl", b"#!/bin/sh\n", 0o755)  # never the host's own

    @property
    def environment(self):
        metadata_host = self.metadata.url.removeprefix("http://")
        return os.environ | {"TRUSTYGEN_ROOT": str(self.root), "GCE_METADATA_HOST": metadata_host}

    def script(self, name, *arguments):
        command = ["sh", self.path(f"/opt/trustygen/{name}"), *arguments]
        return subprocess.run(command, env=self.environment, capture_output=True, timeout=120)

    def path(self, path):
        return self.root / path.lstrip("/")

    def put(self, path, content, mode=0o644):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_bytes(content)
        self.path(path).chmod(mode)

    def offer(self, *overrides, staged=True, role="node"):
        """Build it, and put it into the metadata."""
        (bundle,) = trustygen.build(role=role, overrides=[*QUICK, *overrides]).bundles
        self.machine.metadata.update(bundle.metadata(self.storage.url))
        if staged:
            self.bucket.put(bundle.object_name, bundle.release)
        return bundle

    def write_files(self, bundle):
        for path, (content, mode) in written_files(bundle.cloud_config).items():
            self.put(path, content, mode)

    def step(self, name, **environment):
        """Run it once. The result is its record, without the time: `done -`, or `failed CODE MESSAGE`."""
        self.path("/run/trustygen/steps/" + name).unlink(missing_ok=True)
        self.path("/flushes").unlink(missing_ok=True)
        command = ["sh", self.path("/opt/trustygen/job.sh"), "once", name]
        subprocess.run(command, env=self.environment | environment, start_new_session=True, timeout=120)
        state, _, rest = self.path("/run/trustygen/steps/" + name).read_text().split(" ", 2)
        return f"{state} {rest.strip()}"

    def call(self, script, *libraries):
        """Run shell functions as a step of their own."""
        sources = "".join(f'. "$SCRIPTS/{library}.sh"\n' for library in libraries)
        self.put(
            "/opt/trustygen/call.sh", f'set -eu\n. "$TRUSTYGEN_ROOT/opt/trustygen/lib.sh"\n{sources}{script}'.encode()
        )
        return self.step("call")

    def runs(self, bundle):
        """Is exactly this release installed?"""
        live = {file.path: self.path(file.path) for file in bundle.files}
        return self.path("/var/lib/trustygen/current").read_text().strip() == bundle.release_id and all(
            live[f.path].is_file()
            and (live[f.path].read_bytes(), live[f.path].stat().st_mode & 0o7777) == (f.content, f.mode)
            for f in bundle.files
        )


@pytest.fixture
def box(project, tmp_path):
    if sys.platform != "linux":
        pytest.skip("the machine's scripts need Linux")
    machines = Machines(machine := Machine("node"))
    with MetadataServer(machines) as metadata, StorageServer(machines) as storage:
        yield Box(Path(tmp_path / "root"), machine, metadata, storage)
