"""A kept `rehearse --fleet`, driven through the command line as a user drives it."""

import json
import subprocess
from contextlib import contextmanager

import yaml

from tests.boot.cluster import BootedCluster, load_spec, skip_unless_host_can, trustygen_command
from tests.boot.systems import binaries_for, rootfs_for
from trustygen.lab.rehearse.rehearsal import compute_of
from trustygen.lab.rehearse.sandbox import end_sandbox


class BootedFleet(BootedCluster):
    """`spec` is the spec as data, and `report` is the JSON of `rehearse --fleet`. Machines have their real names."""

    @classmethod
    @contextmanager
    def start(cls, folder, spec, *options, **paths):
        """`paths` may give `rootfs` and `binaries`."""
        skip_unless_host_can()
        cluster = load_spec(folder, spec)
        paths = {"rootfs": rootfs_for(cluster), "binaries": binaries_for(cluster)} | paths
        given = [f"--{name}={path}" for name, path in paths.items() if path]
        try:
            report = _json_of(folder, "rehearse", "--fleet", "--keep", *given, *options)
            assert report["ok"], (report["findings"], report.get("logs"))
            fleet = cls.kept_in(folder)
            fleet.spec, fleet.report, fleet.master = spec, report, fleet.rehearsal.cluster.masters[0].resource_name
            yield fleet
        finally:
            end_sandbox(folder)

    @classmethod
    @contextmanager
    def empty(cls, folder, spec):
        """Its cloud and secrets, for a test that makes the machines in another way."""
        with cls.open(folder, spec, fleet=True) as fleet:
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
