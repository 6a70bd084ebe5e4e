"""A rehearsal with the conveniences that boot tests want. conftest.py starts them."""

import subprocess
import textwrap
import time
from contextlib import contextmanager

import pytest
import yaml

from tests.boot import faulty_hub  # noqa: F401 (it gives sandboxes `fail` and `heal`)
from tests.boot.systems import binaries_for, rootfs_for
from trustygen.artifacts.renderer import RealRenderer
from trustygen.cluster.status.machine import look_at, wanted_release
from trustygen.compiler.pipeline import load_cluster
from trustygen.errors import DeadlineError, MachineError
from trustygen.lab.rehearse.host import missing_requirements
from trustygen.lab.rehearse.observer import Observer
from trustygen.lab.rehearse.prepare import prepare
from trustygen.lab.rehearse.rehearsal import Rehearsal, compute_of, start, wait_until_ready
from trustygen.lab.rehearse.sandbox import require_sandbox
from trustygen.lab.rehearse.tools import module_command

BOTH = ("master", "node")


def skip_unless_host_can(*, virtual=False):
    if lacks := [need for need, _ in missing_requirements(virtual=virtual)]:
        pytest.skip(f"a rehearsal needs {'; '.join(lacks)}")


def trustygen_command(*arguments, module="trustygen.cli.main"):
    return [*module_command(module), *map(str, arguments)]


def until(probe, timeout=120, what=None):
    """The first true value of `probe()`."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        assert time.monotonic() < deadline, f"not within {timeout} s: {what or probe}"
        time.sleep(0.5)
    return value


def load_spec(folder, spec, files=None):
    """Write a spec, given as text or as data, with `files` beside it, and return its cluster."""
    spec = spec if isinstance(spec, str) else yaml.safe_dump(spec)
    for name, content in {**(files or {}), "cluster.yaml": spec}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
        (folder / name).write_bytes(data)
    return load_cluster((folder / "cluster.yaml",), (), RealRenderer())[0]


class BootedCluster:
    """`sandbox` (a SandboxClient) has the rest: fail, heal, requests, console, edit_metadata, power_off..."""

    def __init__(self, folder, rehearsal):
        self.folder, self.rehearsal, self.sandbox = folder, rehearsal, rehearsal.sandbox
        self.slowdown = self.sandbox.settings.slowdown

    @classmethod
    @contextmanager
    def open(cls, folder, spec, files=None, pool=None, **options):
        skip_unless_host_can(virtual=bool(options.get("virtual")))
        cluster = load_spec(folder, spec, files)
        options = {"rootfs": rootfs_for(cluster), "binaries": binaries_for(cluster)} | options
        with start(prepare(cluster, folder, pool=pool, **options)) as rehearsal:
            if not options.get("fleet"):
                rehearsal.stage(("node",) if cluster.master.external else BOTH)
            yield cls(folder, rehearsal)

    @classmethod
    def kept_in(cls, folder):
        """The one that `rehearse --keep` left."""
        return cls(folder, Rehearsal.of(require_sandbox(folder), load_cluster((folder / "cluster.yaml",), ())[0]))

    def boot(self, machine, *, blank=False, metadata=None, disk=None):
        """Add a machine and start it. Any name but master is a node's.

        It is injected first, unless `blank`, and a master again once it has booted. `metadata`
        is then laid over that (None removes a key).
        `disk` is False for none, or the path of an image to copy; the master's default is a blank one.
        """
        self.rehearsal.add(machine, disk=disk)
        if not blank:
            self.rehearsal.inject(machine)
        self.sandbox.edit_metadata(machine, metadata or {})
        self.sandbox.power_on(machine)
        if not blank:
            self.rehearsal.deliver(machine, 420 * self.slowdown)

    def rebuild(self, spec, files=None):
        cluster = load_spec(self.folder, spec, files)
        self.rehearsal = Rehearsal.of(self.sandbox, cluster, binaries_for(cluster))

    def inject(self, *machines, spec=None, files=None):
        """With `spec`, build and stage that first. It does not wait."""
        if spec is not None:
            self.rebuild(spec, files)
        self.rehearsal.stage(machines)
        return [self.rehearsal.inject(machine) for machine in machines]

    def wait(self, *machines, timeout=420, **options):
        """Until they are ready. Otherwise it prints the job's log, and raises MachineError or DeadlineError."""
        observer = Observer()
        try:
            return wait_until_ready(
                self.sandbox, machines or BOTH, timeout=timeout * self.slowdown, on_change=observer, **options
            )
        except (MachineError, DeadlineError):
            for log in observer.logs(self.sandbox):
                print(f"{log.machine}, at {log.job}; {log.source}:", *log.lines, sep="\n")
            raise

    def status(self, machine):
        with self.sandbox.entered():
            compute = compute_of(self.sandbox)
            return look_at(compute, machine, wanted_release(compute, machine), self.sandbox.look(machine).boot_ids[:-1])

    def verify(self, *nodes):
        verification = self.rehearsal.verify(nodes or BOTH, timeout=180 * self.slowdown)
        assert verification.ok, [finding.message for finding in verification.findings]
        return verification

    def run(self, machine, script, *, stdin="", timeout=120):
        """A shell script's CompletedProcess, as text. kubectl works on the master."""
        command = self.sandbox.command(machine, ["sh", "-c", script])
        return subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace", timeout=timeout)

    def sh(self, machine, script, **options):
        """The output of a shell script that must succeed."""
        done = self.run(machine, script, **options)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def wait_for_cloud_init(self, machine):
        until(lambda: self.run(machine, "test -e /run/cloud-init/result.json").returncode == 0, what="cloud-init")

    def reboot(self, *machines, power_cut=False):
        """Returns when their next boots have begun. A power cut takes all of them down before any returns."""
        for machine in machines if power_cut else ():
            self.sandbox.power_off(machine)
        for machine in machines:
            self.sandbox.reboot(machine)

    @contextmanager
    def cloud_down(self, servers=("metadata", "storage")):
        for server in servers:
            self.sandbox.switch(server, on=False)
        try:
            yield
        finally:
            for server in servers:
                self.sandbox.switch(server, on=True)

    def kube(self):
        """A context manager for the administrator's API client."""
        return self.rehearsal.kube()

    def trustygen(self, *arguments):
        """The command line, in the rehearsal's folder."""
        return subprocess.run(trustygen_command(*arguments), cwd=self.folder, capture_output=True, text=True)
