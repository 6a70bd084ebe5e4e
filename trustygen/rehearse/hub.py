"""The process that holds a rehearsal: its network, the local cloud, and the machines.

It cleans up and ends when asked to, or when its standard input closes and it has not been told to stay. So a
command that is killed takes its rehearsal with it.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

from trustygen.errors import InputError, TrustygenError
from trustygen.layout import MASTER_DISK_DEVICE_NAME
from trustygen.localcloud.compute.server import ComputeServer
from trustygen.localcloud.dns import DnsServer
from trustygen.localcloud.machines import Machine, Machines
from trustygen.localcloud.metadata import MetadataServer
from trustygen.localcloud.server import Server
from trustygen.localcloud.storage import StorageServer
from trustygen.rehearse import control, network
from trustygen.rehearse.guest import Guest
from trustygen.rehearse.kept import NO_SUCH_MACHINE
from trustygen.rehearse.sandbox import READY
from trustygen.rehearse.settings import BUCKET, COMPUTE_PORT, MTU, PROJECT, STORAGE_PORT, ZONE, Settings
from trustygen.rehearse.state import remove


class Hub:
    def __init__(self, state: Path) -> None:
        self._state, self._settings = state, Settings.read(state)
        self._guests: dict[str, Guest] = {}
        self._staying = False
        self._ending = threading.Event()
        network.become_hub(self._settings)
        self._machines = Machines()
        storage = StorageServer(self._machines, self._settings.storage_address, STORAGE_PORT)
        storage.create_bucket(BUCKET)
        self._compute = ComputeServer(self._machines, port=COMPUTE_PORT, project=PROJECT, zone=ZONE)
        self._servers: dict[str, Server] = {
            "metadata": MetadataServer(self._machines, self._settings.metadata_address, 80),
            "storage": storage,
            "compute": self._compute,
        }
        self._dns = DnsServer(self._machines, self._settings.metadata_address, 53).start()
        for server in self._servers.values():
            server.start()
        self._stopped: set[str] = set()

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._ending.set())
        threading.Thread(target=self._follow_starter, daemon=True).start()
        control.serve(self._state, self._actions())
        print(READY, flush=True)
        self._ending.wait()

    def close(self) -> None:
        for guest in list(self._guests.values()):
            guest.power_off()

    def _follow_starter(self) -> None:
        while os.read(0, 1):
            pass
        if not self._staying:
            self._ending.set()

    def _actions(self) -> dict[str, Callable[..., Any]]:
        return {
            "pid": os.getpid,
            "stay": lambda: setattr(self, "_staying", True),
            "end": self._ending.set,
            "add": self._add,
            "look": self._look,
            "power_on": lambda name: self._guest(name).power_on(),
            "power_off": lambda name: self._guest(name).power_off(),
            "console": lambda name: self._guest(name).machine.read_serial()[1],
            "edit_metadata": self._edit_metadata,
            "switch": self._switch,
            "fail": self._fail,
            "heal": lambda server: self._servers[server].heal(),
            "requests": self._requests,
        }

    def _guest(self, name: str) -> Guest:
        if name not in self._guests:
            hint = f"its machines are {', '.join(self._guests)}"
            raise InputError(NO_SUCH_MACHINE.error(f"the rehearsal has no machine named {name}", hint=hint))
        return self._guests[name]

    def _add(self, name: str, master: bool, labels: dict[str, str], disk: bool | str) -> None:
        """A machine that is off and has no metadata. `disk` is an image to copy, or whether it has a blank one."""
        if name in self._guests:
            raise ValueError(f"there already is a machine named {name}")
        settings, others = self._settings, list(self._machines)
        machine = Machine(
            name,
            address=settings.master_address if master else network.free_address(settings, [m.address for m in others]),
            alias_range=network.free_pod_range(settings, [m.alias_range for m in others]),
            project=PROJECT,
            zone=ZONE,
            mtu=MTU,
            gateway=settings.gateway,
        )
        guest = self._guests[name] = Guest(self._state, settings, machine, partial(self._show_power, name))
        if disk:
            guest.attach_disk(disk if isinstance(disk, str) else None)
        if master:  # with no disk behind it, this is one that never appears in the guest
            machine.disks += (MASTER_DISK_DEVICE_NAME,)
        self._compute.set_fields(name, status="TERMINATED", labels=labels, canIpForward=True)
        self._machines.add(machine)

    def _show_power(self, name: str, on: bool) -> None:
        if on:
            started = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
            self._compute.set_fields(name, status="RUNNING", lastStartTimestamp=started)
        else:
            self._compute.set_fields(name, status="TERMINATED")

    def _look(self, name: str) -> dict[str, Any]:
        guest = self._guest(name)
        machine = guest.machine
        return {
            "pid": guest.pid,
            "boot_ids": guest.boot_ids,
            "address": machine.address,
            "pod_range": machine.alias_range,
        }

    def _edit_metadata(self, name: str, changes: dict[str, str | None]) -> dict[str, str]:
        machine = self._guest(name).machine
        machine.metadata = {key: value for key, value in {**machine.metadata, **changes}.items() if value is not None}
        return machine.metadata

    def _switch(self, server: str, on: bool) -> None:
        """The metadata server is the resolver too, so they come and go together."""
        if on != (server in self._stopped):
            return
        self._stopped ^= {server}
        listeners: list[Server | DnsServer] = [self._servers[server], *([self._dns] if server == "metadata" else [])]
        for listener in listeners:
            if on:
                listener.start()
            else:
                listener.stop()

    def _fail(self, server: str, kind: Any, machine: str | None, options: dict[str, Any]) -> None:
        address = self._guest(machine).machine.address if machine else None
        self._servers[server].fail(kind, when=lambda request: address in (None, request.caller), **options)

    def _requests(self, server: str) -> list[dict[str, Any]]:
        names = {machine.address: machine.name for machine in self._machines}
        return [
            {"machine": names.get(item.caller), "method": item.method, "path": item.path, "status": item.status}
            for item in list(self._servers[server].requests)
        ]


def main() -> None:
    state = Path(sys.argv[1])
    hub = None
    try:
        hub = Hub(state)
        hub.run()
    except (OSError, TrustygenError) as error:
        print(error, flush=True)
    finally:
        if hub:
            hub.close()
        remove(state)
