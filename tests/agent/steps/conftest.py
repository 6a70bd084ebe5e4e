"""The scripts and the steps of a boot on a folder that stands for a machine, against the local cloud."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import yaml

import trustygen
from tests.output import written_files
from trustygen.agent.base.machine import Machine as AgentsMachine
from trustygen.agent.base.steps import in_order
from trustygen.agent.base.system import Failure
from trustygen.agent.boot.runtime import version_of
from trustygen.lab.localcloud.machines import Machine, Machines
from trustygen.lab.localcloud.metadata import MetadataServer
from trustygen.lab.localcloud.storage import StorageServer

# A busy host must not run into a download's deadline. Tests of those deadlines shorten them.
SETTINGS = ("gce.bucket=gs://bucket", "deadlines.metadata=1", "deadlines.download=60")


class Box:
    def __init__(self, root, machine, metadata, storage):
        self.root, self.machine, self.metadata, self.storage = root, machine, metadata, storage
        self.bucket = storage.create_bucket("bucket")
        self.bucket.viewers.add(f"serviceAccount:{machine.service_account}")
        for program in ("initctl", "systemctl", "sync"):  # never the host's own
            self.put(f"/opt/kubernetes/bin/{program}", b"#!/bin/sh\n", 0o755)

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
        (bundle,) = trustygen.build(role=role, overrides=[*SETTINGS, *overrides]).bundles
        self.machine.metadata.update(bundle.metadata(self.storage.url))
        if staged:
            self.bucket.put(bundle.object_name, bundle.release)
        return bundle

    def install(self, *overrides, role="node"):
        """The files of a release and its kube-env, as kube-release leaves them."""
        bundle = self.offer(*overrides, role=role)
        for file in bundle.files:
            self.put(file.path, file.content, file.mode)
        self.put("/var/lib/trustygen/kube-env", self.machine.metadata["kube-env"].encode())
        return bundle

    def write_files(self, bundle):
        """As cloud-init does, after a bootcmd that has noted the paths of the spec's files."""
        for command in (line for line in yaml.safe_load(bundle.cloud_config)["bootcmd"] if line.startswith("(set --")):
            noted = self.path("/var/lib/trustygen/installed")
            noted.parent.mkdir(parents=True, exist_ok=True)
            with noted.open("a") as stream:
                stream.writelines(f"{path}\n" for path in shlex.split(command.partition(";")[0])[2:])
        for path, (content, mode) in written_files(bundle.cloud_config).items():
            self.put(path, content, mode)

    def step(self, name, **environment):
        """Run it once. The result is its record, without the time: `done -`, or `failed CODE MESSAGE`."""
        self.path("/run/trustygen/steps/" + name).unlink(missing_ok=True)
        command = ["sh", self.path("/opt/trustygen/job.sh"), "once", name]
        subprocess.run(command, env=self.environment | environment, start_new_session=True, timeout=120)
        state, _, rest = self.path("/run/trustygen/steps/" + name).read_text().split(" ", 2)
        return f"{state} {rest.strip()}"

    def call(self, *steps, **settings):
        """Run steps of the agent's in this process, with other settings. The result is as for `step`."""
        machine = AgentsMachine(str(self.root))
        machine.settings |= settings
        path = os.pathsep.join([*map(str, map(self.path, ("/opt/kubernetes/bin", "/usr/bin"))), os.environ["PATH"]])
        with mock.patch.dict(os.environ, self.environment | {"PATH": path}):
            version_of.cache_clear()
            try:
                in_order(*steps)(machine)
            except Failure as failure:
                return f"failed {failure.code} {failure.message}"
        return "done -"

    def ask(self, question):
        """What a function of the agent's says of this machine."""
        answers = []
        assert self.call(lambda machine: answers.append(question(machine))) == "done -"
        return answers[0]

    def runs(self, bundle):
        """Is exactly this release installed?"""
        live = {file.path: self.path(file.path) for file in bundle.files}
        return self.path("/var/lib/trustygen/current").read_text().strip() == bundle.release_id and all(
            live[f.path].is_file()
            and (live[f.path].read_bytes(), live[f.path].stat().st_mode & 0o7777) == (f.content, f.mode)
            for f in bundle.files
        )


@pytest.fixture
def box(project, tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("the machine's scripts need Linux")
    monkeypatch.setattr(os, "sync", lambda: None)  # slow on a busy disk
    machines = Machines(machine := Machine("node"))
    with MetadataServer(machines) as metadata, StorageServer(machines) as storage:
        yield Box(Path(tmp_path / "root"), machine, metadata, storage)
