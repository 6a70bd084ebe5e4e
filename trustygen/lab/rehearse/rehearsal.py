"""Puts a build on a sandbox's machines, with the same stage, inject, up and status code as on Google Cloud."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from trustygen.agent.boot.disk import NEW_DISK_KEY
from trustygen.cluster.deploy.inject import Injection, inject
from trustygen.cluster.deploy.stage import stage
from trustygen.cluster.fleet.up import Options, up
from trustygen.cluster.fleet.waiting import Waiter
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.machine_metadata import CLUSTER_LABEL, POOL_LABEL, ROLE_LABEL
from trustygen.cluster.kube.client import KubeClient
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.store import open_secrets
from trustygen.cluster.secrets.throwaway import throwaway_secrets
from trustygen.cluster.status.addons import require_addons
from trustygen.cluster.status.machine import MachineStatus, look_at, wanted_release
from trustygen.cluster.status.machine_codes import WAIT_TIMED_OUT
from trustygen.cluster.status.wait import wait_for_machines
from trustygen.cluster.verify.inventory import is_ready
from trustygen.cluster.verify.run import verify
from trustygen.cluster.verify.verification import Verification
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.layout import MASTER_DISK_DEVICE_NAME, local_ssd_names
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import DeadlineError, InputError, MachineError
from trustygen.lab.localcloud.compute.store import zones_near
from trustygen.lab.rehearse.fitting import scaled_down, stage_addons
from trustygen.lab.rehearse.observer import Observer
from trustygen.lab.rehearse.prepare import NOT_REHEARSABLE, Prepared, build_with
from trustygen.lab.rehearse.rootfs import choose_rootfs, make_rootfs
from trustygen.lab.rehearse.sandbox import SandboxClient, open_sandbox
from trustygen.lab.rehearse.vm.boot_disk import make_base_disk
from trustygen.progress import SILENT, Progress
from trustygen.waiting import polls

MASTER, NODE = "master", "node"
_POLL_SECONDS = 0.5
_LEAST_VERIFY_SECONDS = 60


def build_for(
    sandbox: SandboxClient,
    cluster: Cluster,
    binaries: Path | None = None,
    role: str = "all",
    progress: Progress = SILENT,
) -> Build:
    """Build a spec as it is now, for a sandbox that already runs."""
    settings = sandbox.settings
    if settings.is_fleet and not settings.virtual and (settings.init, cluster.os.init) == ("upstart", "systemd"):
        make_rootfs(rootfs := choose_rootfs(cluster.os), progress)
        sandbox.settings = replace(settings, systemd_rootfs=str(rootfs.path))
        sandbox.settings.write(sandbox.state)
        settings = sandbox.settings.for_init("systemd")
    if cluster.os.init != settings.init:
        message = f"os: {cluster.os.name} needs {cluster.os.init}, and the kept machines run {settings.init}"
        raise InputError(NOT_REHEARSABLE.error(message, cluster.origin("os"), "start a new rehearsal"))
    binaries = binaries or (Path(settings.binaries) if settings.binaries else None)
    for sentence in scaled_down(cluster, settings.max_machines)[1]:
        progress.note(sentence)
    build, _ = build_with(settings, cluster, binaries, progress, role)
    local = sandbox.localize(build.cluster)
    _supply(sandbox, local)  # the spec may name new secrets and add-ons
    return replace(build, cluster=local)


def _supply(sandbox: SandboxClient, cluster: Cluster) -> None:
    """Give the sandbox what a real cluster has from outside its release."""
    throwaway_secrets(cluster, sandbox.secrets)
    with sandbox.entered():
        stage_addons(cluster, sandbox.storage_endpoint)


class Rehearsal:
    def __init__(self, sandbox: SandboxClient, build: Build) -> None:
        self.sandbox, self.cluster = sandbox, sandbox.localize(build.cluster)
        self.build = replace(build, cluster=self.cluster)
        self.disk_notes: list[str] = []  # what the virtual machines' disk lacks, and they can do without

    @classmethod
    def of(
        cls, sandbox: SandboxClient, cluster: Cluster, binaries: Path | None = None, progress: Progress = SILENT
    ) -> Rehearsal:
        """Build a changed spec for a sandbox that already runs."""
        return cls(sandbox, build_for(sandbox, cluster, binaries, progress=progress))

    def secrets(self) -> Secrets:
        return open_secrets(self.cluster, self.sandbox.secrets)

    def group_of(self, machine: str) -> Group:
        """A machine's group: by its labels in a fleet; in a pair, the rehearsed pool for all but `master`."""
        if not self.sandbox.settings.is_fleet:
            pool = self.sandbox.settings.pool
            return self.cluster.masters[0] if machine == MASTER else self.cluster.node_groups[str(pool)]
        pool = self.sandbox.look(machine).labels.get(POOL_LABEL)
        for group in self.cluster.groups:
            if group.resource_name == machine if group.is_master else group.pool == pool:
                return group
        hint = "apply the spec with `trustygen rehearse run -- up`"
        raise InputError(
            NOT_REHEARSABLE.error(f"{machine} is no master of the spec, and in none of its pools", hint=hint)
        )

    def bundle_for(self, machine: str) -> Bundle:
        group = self.group_of(machine)
        return next(bundle for bundle in self.build.bundles if bundle.name == group.name)

    def add(self, machine: str, *, disk: bool | Path | None = None) -> None:
        """Make a machine that is off and blank, labelled and marked as `up` would.

        `disk` is an image to copy, or whether it has a blank master disk. By default only a master has one.
        """
        group = self.group_of(machine)
        labels = {CLUSTER_LABEL: self.cluster.name, ROLE_LABEL: group.role}
        has_disk = group.is_master if disk is None else bool(disk)
        self.sandbox.add(
            machine,
            address=str(group.address) if group.address else None,
            labels=labels | ({POOL_LABEL: group.pool} if group.pool else {}),
            disks={MASTER_DISK_DEVICE_NAME: disk if isinstance(disk, Path) else None}
            if has_disk
            else dict.fromkeys(local_ssd_names(group.options.local_ssds)),
            missing_disks=[MASTER_DISK_DEVICE_NAME] if group.is_master and not has_disk else [],
        )
        if has_disk and not isinstance(disk, Path):
            self.sandbox.edit_metadata(machine, {NEW_DISK_KEY: "true"})

    def boot(self, observer: Observer, timeout: float, progress: Progress) -> None:
        """Make the machines, and wait until they are ready. The observer has their statuses, also after a failure."""
        if self.sandbox.settings.is_fleet:
            with self.sandbox.entered():
                try:
                    up(self.build, self.secrets(), options=Options(timeout=timeout), progress=progress)
                finally:
                    compute = compute_of(self.sandbox)
                    for name in sorted(instance["name"] for instance in compute.instances(fields="name")):
                        observer(look_at(compute, name, wanted_release(compute, name)))
            observer.passed("up")
            return
        self.stage()
        observer.passed("staged")
        for machine in (MASTER, NODE):
            self.add(machine)
            self.inject(machine)
            self.sandbox.power_on(machine)
        observer.passed("powered-on")
        self.deliver(MASTER, timeout)
        wait_until_ready(self.sandbox, (MASTER, NODE), timeout=timeout, on_change=observer)

    def stage(self, machines: Iterable[str] = (MASTER, NODE), progress: Progress = SILENT) -> None:
        bundles = list({bundle.name: bundle for bundle in map(self.bundle_for, machines)}.values())
        with self.sandbox.entered():
            stage(bundles, endpoint=self.sandbox.storage_endpoint, progress=progress)

    def inject(self, machine: str) -> Injection:
        with self.sandbox.entered():
            return inject(
                self.cluster,
                self.bundle_for(machine),
                self.secrets(),
                machine,
                compute=compute_of(self.sandbox),
                storage_endpoint=self.sandbox.storage_endpoint,
                on_losses=lambda losses: None,  # a rehearsal holds no data of value
            )

    def deliver(self, machine: str, timeout: float) -> None:
        """Seal the secrets to a master that has been injected, once it has booted. Its status tells of a failure."""
        group = self.group_of(machine)
        if group.is_master:
            value, release = self.secrets().value_for(self.cluster, group), self.bundle_for(machine).release_id
            with self.sandbox.entered(), suppress(DeadlineError, MachineError):
                Waiter(compute_of(self.sandbox), timeout, SILENT).until_delivered(machine, release, value)

    @contextmanager
    def kube(self) -> Iterator[KubeClient]:
        """The administrator's API client. The calling thread is on the rehearsal's network meanwhile."""
        kubeconfig = self.secrets().kubeconfig(self.cluster.api_server)
        with self.sandbox.entered(), KubeClient.from_kubeconfig(kubeconfig) as client:
            yield client

    def verify(
        self, nodes: Iterable[str] = (MASTER, NODE), timeout: float = 180, progress: Progress = SILENT
    ) -> Verification:
        with self.kube() as kube:
            return verify(self.cluster, kube, expected_nodes=tuple(nodes), timeout=timeout, progress=progress)

    def verify_booted(self, observer: Observer, timeout: float, progress: Progress) -> Verification | None:
        """Test the cluster in what the boot left of `timeout`. One that has no add-ons need only have Ready Nodes."""
        least = _LEAST_VERIFY_SECONDS * self.sandbox.settings.slowdown
        time_left = max(least, timeout - max(observer.milestones.values()))
        if not self.cluster.kubernetes.has_saltbase:
            return self.verify(observer.statuses, time_left, progress)
        for machine in observer.statuses:  # an old saltbase tree is rehearsed without its add-ons, and so has no DNS
            self.wait_for_node(machine, time_left)
        return None

    def wait_for_node(self, name: str, timeout: float) -> None:
        """Wait until the Node is Ready."""
        with self.kube() as kube:
            for _ in polls(timeout, _POLL_SECONDS):
                if is_ready(kube.find(f"/api/v1/nodes/{name}") or {}):
                    return
        raise DeadlineError(WAIT_TIMED_OUT.error(f"the API does not call {name} Ready after {timeout:.0f} s"))


@contextmanager
def start(prepared: Prepared, progress: Progress = SILENT) -> Iterator[Rehearsal]:
    """A sandbox with throwaway secrets, and no machines yet."""
    with open_sandbox(prepared.settings) as sandbox:
        rehearsal = Rehearsal(sandbox, prepared.build)
        if sandbox.settings.virtual:
            rehearsal = _with_base_disk(sandbox, prepared, progress)
        _supply(sandbox, rehearsal.cluster)
        yield rehearsal


def _with_base_disk(sandbox: SandboxClient, prepared: Prepared, progress: Progress) -> Rehearsal:
    """Make the virtual machines' disk. If it has no runtime, build again with one for the machines to install."""
    build, runtime = prepared.build, prepared.cluster.runtime
    lacks = make_base_disk(sandbox.state, runtime, progress)
    notes = [f"{sandbox.settings.image} has no {', no '.join(lacks)}"] if lacks and sandbox.settings.image else []
    if runtime in lacks and not build.cluster.artifacts.runtime:
        sandbox.settings = replace(sandbox.settings, image_lacks_runtime=True)
        sandbox.settings.write(sandbox.state)
        build = build_for(sandbox, prepared.cluster, progress=progress)
        notes.append(f"so every machine installs {runtime} from the bucket, in place of any root filesystem's own")
    rehearsal = Rehearsal(sandbox, build)
    rehearsal.disk_notes = notes
    return rehearsal


def compute_of(sandbox: SandboxClient) -> Compute:
    """A client of the rehearsal's Compute API. Use it inside `sandbox.entered()`."""
    zones = zones_near(sandbox.zone) if sandbox.settings.is_fleet else []  # a pair is in one zone
    return Compute(sandbox.project, sandbox.zone, sandbox.compute_endpoint, zones=zones)


def wait_until_ready(sandbox: SandboxClient, machines: Iterable[str], **options: Any) -> dict[str, MachineStatus]:
    """Wait until each machine is ready in its present boot. `options` are those of `wait_for_machines`."""
    names = list(machines)
    earlier = [boot for name in names for boot in sandbox.look(name).boot_ids[:-1]]
    with sandbox.entered():
        found = wait_for_machines(compute_of(sandbox), names, earlier_boots=earlier, interval=_POLL_SECONDS, **options)
    require_addons(found.values())
    return found
