"""A Compute Engine whose instances boot: a guest for each instance, and an image file for each disk."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from trustygen.cluster.gce.machine_metadata import POOL_LABEL, ROLE_LABEL
from trustygen.compiler.layout import local_ssd_names
from trustygen.errors import InputError, TrustygenError
from trustygen.lab.localcloud.compute.server import ComputeServer
from trustygen.lab.localcloud.compute.store import LINK
from trustygen.lab.localcloud.machines import STORAGE_WRITE_SCOPE, Machine, Machines
from trustygen.lab.localcloud.messages import Request, Response
from trustygen.lab.rehearse import router
from trustygen.lab.rehearse.balancer import Target
from trustygen.lab.rehearse.guest import NO_SUCH_MACHINE, Guest
from trustygen.lab.rehearse.namespace_guest import NamespaceGuest
from trustygen.lab.rehearse.settings import COMPUTE_PORT, DISK_MB, MTU, PROJECT, ZONE, Settings
from trustygen.lab.rehearse.state import disk_folder
from trustygen.lab.rehearse.tools import run_tool
from trustygen.lab.rehearse.vm.guest import VirtualGuest

_TICK_SECONDS = 0.5


class _EveryImage(dict[str, int]):
    """An image table in which every name exists, with 10 GB: guests boot the rehearsal's root filesystem."""

    def __contains__(self, path: object) -> bool:
        return True

    def __missing__(self, path: str) -> int:
        return 10


class Hypervisor(ComputeServer):
    """A Compute API that starts, stops and deletes guests to match its instances, before it answers."""

    def __init__(self, machines: Machines, state: Path, settings: Settings) -> None:
        super().__init__(machines, port=COMPUTE_PORT, project=PROJECT, zone=ZONE)
        self.store.images = _EveryImage()
        self._state, self._settings = state, settings
        self._guests: dict[str, Guest] = {}
        self._disk_images: dict[str, Path] = {}  # of the API's disks, by id
        self._own_images: dict[str, dict[str, Path]] = {}  # of machines from `add`, by machine and device name
        self._local_ssds: dict[str, dict[str, Path]] = {}  # likewise; they end with their instance
        self._balanced: list[Target] = []
        self._closed = False
        disk_folder(state).mkdir(exist_ok=True)

    def handle(self, request: Request) -> Response:
        with self._reconciling():
            return super().handle(request)

    def run_until(self, ending: threading.Event) -> None:
        """Let operations and managed groups go on while no client asks about them."""
        while not ending.wait(_TICK_SECONDS):
            with self._reconciling():
                self.store.run_due_effects()
                self.groups.repair()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for guest in self._guests.values():
                guest.power_off()

    def guest(self, name: str) -> Guest:
        guests = dict(self._guests)
        if name not in guests:
            hint = f"its machines are {', '.join(guests)}" if guests else "it has no machines"
            raise InputError(NO_SUCH_MACHINE.error(f"the rehearsal has no machine named {name}", hint=hint))
        return guests[name]

    def balanced(self) -> list[Target]:
        """Every backend of every load balancer. While a guest is being started, this repeats its last answer."""
        if self._lock.acquire(blocking=False):
            try:
                balancers = self.collections.balancers
                self._balanced = [
                    Target(rule["IPAddress"], machine.address, balancers.check_of(rule))
                    for rule in self.store.of_kind("forwardingRules")
                    for machine in balancers.backends(rule)
                ]
            finally:
                self._lock.release()
        return self._balanced

    def labels_of(self, name: str) -> dict[str, str]:
        return dict(self.instances.fields.get(name, {}).get("labels", {}))

    def add(
        self, name: str, address: str | None, labels: dict[str, str], disks: dict[str, str | None], missing: list[str]
    ) -> None:
        """Make an instance that is off, bypassing the API. SandboxClient.add describes the arguments."""
        with self._reconciling():
            if self.machines.get(name):
                raise ValueError(f"there already is a machine named {name}")
            address = address or router.free_address(self._settings, [other.address for other in self.machines])
            pods = router.free_pod_range(self._settings, [other.alias_range for other in self.machines])
            machine = Machine(name, address, pods, project=PROJECT, zone=ZONE)
            machine.disks += (*disks, *missing)
            if labels.get(ROLE_LABEL) == "master":
                machine.scopes = (STORAGE_WRITE_SCOPE,)
            self._own_images[name] = {device: self._new_image(f"{name}.{device}", disks[device]) for device in disks}
            self.set_fields(name, status="TERMINATED", labels=labels, canIpForward=True)
            self.machines.add(machine)

    def power_on(self, name: str) -> None:
        with self._lock:
            self.guest(name).power_on()

    def power_off(self, name: str) -> None:
        with self._lock:
            self.guest(name).power_off()

    def destroy(self, name: str, *, disks: bool) -> list[str]:
        """Delete an instance, and with `disks` also those that would outlive it. Returns the names of those."""
        with self._reconciling():
            self.guest(name)
            paths = list(self._attached_disks(name).values()) if disks else []
            own = self._own_images.pop(name, {})
            self.instances.remove(name)
            for path in paths:
                self.store.resources.pop(path, None)
            for image in own.values() if disks else ():
                image.unlink()
            return [*(path.rpartition("/")[2] for path in paths), *(own if disks else ())]

    @contextlib.contextmanager
    def _reconciling(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            finally:
                if not self._closed:
                    self._reconcile()

    def _reconcile(self) -> None:
        # Deletions come first: a new instance may have the name, the address or the disk of an old one.
        for name, guest in list(self._guests.items()):
            if self.machines.get(name) is not guest.machine:
                self._guests.pop(name).delete()
                for image in self._local_ssds.pop(name, {}).values():
                    image.unlink()
        for disk_id in self._disk_images.keys() - {disk["id"] for disk in self.store.of_kind("disks")}:
            self._disk_images.pop(disk_id).unlink()
        for machine in self.machines:
            if machine.name not in self._guests:
                self._add_guest(machine)
            self._match_instance(self._guests[machine.name])

    def _add_guest(self, machine: Machine) -> None:
        name, labels = machine.name, self.labels_of(machine.name)
        machine.gateway, machine.mtu = self._settings.gateway, MTU
        is_virtual = self._settings.is_virtual(name, labels.get(ROLE_LABEL), labels.get(POOL_LABEL))
        kind = VirtualGuest if is_virtual else NamespaceGuest
        self._guests[name] = kind(self._state, machine, partial(self._set_status, machine))
        disks = self.instances.fields[name].get("disks", ())
        devices = local_ssd_names(sum(disk.get("type") == "SCRATCH" for disk in disks))
        self._local_ssds[name] = {device: self._new_image(f"{name}.{device}") for device in devices}

    def _match_instance(self, guest: Guest) -> None:
        name = guest.machine.name
        attached = {device: self._image_of(path) for device, path in self._attached_disks(name).items()}
        guest.disks = self._own_images.get(name, {}) | self._local_ssds[name] | attached
        # In this order: a guest that powers itself off sets the status before `is_on` changes.
        is_on = guest.is_on
        should_run = self.instances.fields[name].get("status", "RUNNING") == "RUNNING"
        if is_on and not should_run:
            guest.power_off()
        elif should_run and not is_on:
            # The instance then shows as TERMINATED, and its serial console has the reason.
            with contextlib.suppress(OSError, TrustygenError):
                guest.power_on()

    def _set_status(self, machine: Machine, on: bool) -> None:
        """Set an instance's status. Guests call this from their own threads, while their waiter holds the lock."""
        if self.machines.get(machine.name) is not machine:  # deleted, and maybe recreated under its name
            return
        fields = self.instances.fields.get(machine.name, {})
        if on:
            started = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
            fields.update(status="RUNNING", lastStartTimestamp=started)
        else:
            fields.update(status="TERMINATED")

    def _attached_disks(self, name: str) -> dict[str, str]:
        """The API's paths of an instance's disks beside the boot disk, by device name."""
        disks = self.instances.fields[name].get("disks", ())
        return {d["deviceName"]: d["source"].removeprefix(LINK) for d in disks if "source" in d and not d.get("boot")}

    def _image_of(self, disk_path: str) -> Path:
        disk = self.store.get(disk_path)
        if disk["id"] not in self._disk_images:
            self._disk_images[disk["id"]] = self._new_image(f"{disk['name']}.{disk['id']}")
        return self._disk_images[disk["id"]]

    def _new_image(self, name: str, source: str | None = None) -> Path:
        image = disk_folder(self._state) / f"{name}.img"
        if source:
            run_tool("cp", "--sparse=always", source, image)
        else:
            with image.open("wb") as blank:
                blank.truncate(DISK_MB << 20)
        return image
