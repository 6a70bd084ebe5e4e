"""A kept `rehearse --fleet`, driven through the command line as a user drives it."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest
import yaml

from tests.boot.cluster import BootedCluster, skip_unless_host_can, trustygen_command
from trustygen.lab.rehearse import kept
from trustygen.lab.rehearse.rehearsal import compute_of
from trustygen.lab.rehearse.rootfs import UPSTART_VARIABLE


class BootedFleet(BootedCluster):
    """`spec` is the spec as data, and `report` is the JSON of `rehearse --fleet`. Machines have their real names."""

    @classmethod
    @contextmanager
    def start(cls, folder, spec, *options):
        skip_unless_host_can()
        if spec.get("os", "trusty") == "trusty" and not os.environ.get(UPSTART_VARIABLE):
            pytest.skip(f"{UPSTART_VARIABLE} names no root filesystem with upstart")
        (folder / "cluster.yaml").write_text(yaml.safe_dump(spec))
        binaries = ["--binaries", path] if (path := os.environ.get("TRUSTYGEN_TEST_BINARIES")) else []
        try:
            report = _json_of(folder, "rehearse", "--fleet", "--keep", *binaries, *options)
            assert report["ok"], (report["findings"], report.get("logs"))
            fleet = cls.kept_in(folder)
            fleet.spec, fleet.report, fleet.master = spec, report, fleet.rehearsal.cluster.masters[0].resource_name
            yield fleet
        finally:
            kept.end(folder)

    @classmethod
    @contextmanager
    def empty(cls, folder, spec):
        """Its cloud and secrets, for a test that makes the machines in another way."""
        with cls.open(folder, yaml.safe_dump(spec), None, None, fleet=True) as fleet:
            fleet.spec, fleet.master = spec, fleet.rehearsal.cluster.masters[0].resource_name
            yield fleet

    def attempt(self, *arguments):
        """The JSON of a command under `rehearse run`, with its exit status as `status`."""
        return _json_of(self.folder, "rehearse", "run", "--", *arguments)

    def succeed(self, *arguments):
        report = self.attempt(*arguments)
        assert report["status"] == 0, report["findings"]
        return report

    def edit(self, **changes):
        """Set top-level keys of the spec, or with None remove them."""
        self.spec = {key: value for key, value in (self.spec | changes).items() if value is not None}
        (self.folder / "cluster.yaml").write_text(yaml.safe_dump(self.spec))

    def up(self, *options, **changes):
        self.edit(**changes)
        return self.succeed("up", "--yes", "--timeout", "420", *options)

    def instances(self):
        """Ids by name. A recreated instance keeps its name, and gets a new id."""
        with self.sandbox.entered():
            return {item["name"]: item["id"] for item in compute_of(self.sandbox).instances(fields="name,id")}

    def nodes(self):
        return {name: id_ for name, id_ in self.instances().items() if not name.startswith(self.master)}

    def kubectl(self, arguments, **options):
        return self.sh(self.master, f"kubectl {arguments}", **options)


def _json_of(folder, *arguments):
    command = trustygen_command(*arguments, "--format", "json", module="tests.boot.command_line")
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout) | {"status": done.returncode}
