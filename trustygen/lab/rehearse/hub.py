"""The process that holds a rehearsal: its network, the local cloud, and the machines.

It cleans up and ends when asked to, or when its standard input closes and it has not been told to stay. So a
command that is killed takes its rehearsal with it.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trustygen.errors import TrustygenError
from trustygen.lab.localcloud.buckets import WRITER_ROLE
from trustygen.lab.localcloud.dns import DnsServer
from trustygen.lab.localcloud.machines import DEFAULT_SERVICE_ACCOUNT, Machine, Machines
from trustygen.lab.localcloud.metadata import MetadataServer
from trustygen.lab.localcloud.secret_manager import SecretManagerServer
from trustygen.lab.localcloud.server import Server
from trustygen.lab.localcloud.storage import StorageServer
from trustygen.lab.rehearse import control, router
from trustygen.lab.rehearse.balancer import Balancer
from trustygen.lab.rehearse.hypervisor import Hypervisor
from trustygen.lab.rehearse.settings import (
    BUCKET,
    PROXY_PORT,
    SECRET_MANAGER_PORT,
    STORAGE_PORT,
    Settings,
)
from trustygen.lab.rehearse.state import remove
from trustygen.lab.rehearse.tools import tied_to_thread, tool

PROXY_LOG = "proxy.log"


class Hub:
    def __init__(self, state: Path) -> None:
        self._state, self._settings = state, Settings.read(state)
        self._staying = False
        self._ending = threading.Event()
        router.create(self._settings)
        self._machines = Machines()
        storage = StorageServer(self._machines, self._settings.storage_address, STORAGE_PORT)
        self._hypervisor = Hypervisor(self._machines, state, self._settings)
        bucket, account = storage.create_bucket(BUCKET), f"serviceAccount:{self._hypervisor.store.default_account}"
        bucket.viewers.update((account, f"serviceAccount:{DEFAULT_SERVICE_ACCOUNT}"))
        bucket.bindings[WRITER_ROLE] = set(bucket.viewers)  # for backups; only a master has the scope
        accounts = storage.accounts = self._hypervisor.accounts
        self._servers: dict[str, Server] = {
            "metadata": MetadataServer(self._machines, self._settings.metadata_address, 80),
            "storage": storage,
            "secret-manager": SecretManagerServer(self._machines, accounts, storage.address, SECRET_MANAGER_PORT),
            "compute": self._hypervisor,
        }
        self._dns = DnsServer(self._machines, self._settings.metadata_address, 53).start()
        for server in self._servers.values():
            server.start()
        self._proxy = _start_proxy(state, storage.address) if self._settings.proxy_url else None
        self._stopped: set[str] = set()

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._ending.set())
        threading.Thread(target=self._end_with_starter, daemon=True).start()
        threading.Thread(target=Balancer(self._settings, self._hypervisor.balanced).run, daemon=True).start()
        control.serve(self._state, self._actions())
        print(control.READY, flush=True)
        self._hypervisor.run_until(self._ending)

    def close(self) -> None:
        self._hypervisor.close()

    def _end_with_starter(self) -> None:
        while os.read(0, 1):
            pass
        if not self._staying:
            self._ending.set()

    def _actions(self) -> dict[str, Callable[..., Any]]:
        return {
            "pid": os.getpid,
            "stay": lambda: setattr(self, "_staying", True),
            "end": self._ending.set,
            "add": self._hypervisor.add,
            "look": self._look,
            "power_on": self._hypervisor.power_on,
            "power_off": self._hypervisor.power_off,
            "destroy": self._hypervisor.destroy,
            "entry_command": lambda name: self._hypervisor.guest(name).entry_command(),
            "partition": self._partition,
            "console": lambda name: self._machine(name).read_serial()[1],
            "edit_metadata": self._edit_metadata,
            "switch": self._switch,
            "requests": self._requests,
        }

    def _machine(self, name: str) -> Machine:
        return self._hypervisor.guest(name).machine

    def _look(self, name: str) -> dict[str, Any]:
        guest = self._hypervisor.guest(name)
        return {
            "pid": guest.pid,
            "boot_ids": guest.boot_ids,
            "address": guest.machine.address,
            "pod_range": guest.machine.alias_range,
            "labels": self._hypervisor.labels_of(name),
        }

    def _partition(self, some: list[str], others: list[str]) -> None:
        router.drop_between([(self._machine(one), self._machine(other)) for one in some for other in others])

    def _edit_metadata(self, name: str, changes: dict[str, str | None]) -> dict[str, str]:
        machine = self._machine(name)
        machine.metadata = {key: value for key, value in {**machine.metadata, **changes}.items() if value is not None}
        return machine.metadata

    def _switch(self, server: str, on: bool) -> None:
        """Start or stop a server. The metadata server is the resolver too, so they come and go together."""
        if on != (server in self._stopped):
            return
        self._stopped ^= {server}
        for listener in (self._servers[server], *([self._dns] if server == "metadata" else [])):
            if on:
                listener.start()
            else:
                listener.stop()

    def _requests(self, server: str) -> list[dict[str, Any]]:
        names = {machine.address: machine.name for machine in self._machines}
        return [
            {"machine": names.get(item.caller), "method": item.method, "path": item.path, "status": item.status}
            for item in list(self._servers[server].requests)
        ]


def _start_proxy(state: Path, address: str) -> subprocess.Popen[bytes]:
    """Start tinyproxy in the caller's network. It ends with the calling thread."""
    (state / "proxy.conf").write_text(f"Listen {address}\nPort {PROXY_PORT}\nLogLevel Connect\n")
    command = tied_to_thread(tool("tinyproxy"), "-d", "-c", str(state / "proxy.conf"))
    with (state / PROXY_LOG).open("wb") as log:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def main(hub_class: type[Hub] = Hub) -> None:
    state = Path(sys.argv[1])
    hub = None
    try:
        hub = hub_class(state)
        hub.run()
    except (OSError, TrustygenError) as error:
        print(error, flush=True)
    finally:
        if hub:
            hub.close()
        remove(state)
