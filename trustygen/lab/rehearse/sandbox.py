"""Starts a rehearsal's sandbox, and finds, controls and ends it from any process."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from trustygen.compiler.spec.model import Cluster
from trustygen.errors import DeadlineError, InputError, OperationError
from trustygen.findings import Code
from trustygen.lab import linux
from trustygen.lab.rehearse import control
from trustygen.lab.rehearse.adjust import guest_environment
from trustygen.lab.rehearse.fitting import in_local_cloud, scaled_down
from trustygen.lab.rehearse.guest import NO_SUCH_MACHINE
from trustygen.lab.rehearse.settings import (
    BUCKET,
    COMPUTE_PORT,
    PROJECT,
    SECRET_MANAGER_PORT,
    STORAGE_PORT,
    ZONE,
    Settings,
)
from trustygen.lab.rehearse.state import claim, is_alive, state_folder, sweep
from trustygen.lab.rehearse.tools import SANDBOX_FAILED, module_command
from trustygen.waiting import polls

NO_REHEARSAL = Code(
    "no-rehearsal",
    cause="The current folder has no kept rehearsal.",
    cure="Start one with `trustygen rehearse --keep`, or change to the folder where you did.",
)
SANDBOX_TIMEOUT = Code(
    "sandbox-timeout",
    cause="A machine of the rehearsal did not shut down in time, or the rehearsal did not end.",
    cure="Look inside with `trustygen rehearse exec`, or use `trustygen rehearse reboot --power-cut`.",
)
_END_SECONDS = 60
ServerName = Literal["metadata", "storage", "compute", "secret-manager"]
HUB_MODULE = "trustygen.lab.rehearse.hub"


@dataclass(frozen=True)
class GuestState:
    pid: int | None  # on the host; None while it is off
    boot_ids: list[str]  # the latest is last
    address: str
    pod_range: str
    labels: dict[str, str] = field(default_factory=dict)


@contextmanager
def open_sandbox(settings: Settings) -> Iterator[SandboxClient]:
    """A network and a local cloud, with no machines yet. Unless told to stay, it ends with the block."""
    folder = Path(settings.folder)
    state, log = state_folder(folder), state_folder(folder) / "hub.log"
    lock = claim(folder)
    try:
        settings.write(state)
        sandbox = SandboxClient(state)
        sandbox.secrets.parent.mkdir()
        with log.open("wb") as errors:
            hub = subprocess.Popen(
                [*module_command(HUB_MODULE), str(state)],
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                pass_fds=[lock],
                start_new_session=True,  # Ctrl-C is ours to handle
                text=True,
            )
    finally:
        os.close(lock)
    assert hub.stdin and hub.stdout
    try:
        with hub.stdout:
            if (answer := hub.stdout.readline().strip()) != control.READY:
                with suppress(OSError):
                    answer = answer or log.read_text().strip()
                raise OperationError(SANDBOX_FAILED.error(f"cannot start the sandbox: {answer}"))
        yield sandbox
    finally:
        hub.stdin.close()
        if not sandbox.staying:
            hub.wait()
            sweep()


def find_sandbox(folder: Path) -> SandboxClient | None:
    """The rehearsal that was started in `folder`, if it still runs."""
    state = state_folder(folder)
    return SandboxClient(state) if _is_listening(state) else None


def _is_listening(state: Path) -> bool:
    return is_alive(state) and (state / control.SOCKET).exists()


def require_sandbox(folder: Path) -> SandboxClient:
    if sandbox := find_sandbox(folder):
        return sandbox
    hint = "start one with `trustygen rehearse --keep`" + (", or use sudo if root did" if os.geteuid() else "")
    raise InputError(NO_REHEARSAL.error(f"there is no kept rehearsal for {folder}", hint=hint))


def end_sandbox(folder: Path) -> bool:
    """End the folder's rehearsal, whichever version started it, and remove dead ones. Returns whether it had one."""
    state = state_folder(folder)
    existed = state.exists()
    if _is_listening(state):
        with suppress(OperationError):  # it may end before it answers
            control.call(state, "end")  # the one call that every version understands
        if all(is_alive(state) for _ in polls(_END_SECONDS, 0.05)):
            raise DeadlineError(SANDBOX_TIMEOUT.error(f"the rehearsal has not ended after {_END_SECONDS} s"))
    sweep()
    if is_alive(state):
        raise OperationError(SANDBOX_FAILED.error("the rehearsal is only just starting", hint="try again in a moment"))
    return existed


class SandboxClient:
    """A client of a rehearsal's running hub, with or without --keep."""

    project = PROJECT
    zone = ZONE
    bucket = f"gs://{BUCKET}"
    compute_endpoint = f"http://127.0.0.1:{COMPUTE_PORT}"

    def __init__(self, state: Path) -> None:
        self.state = state
        self.settings = Settings.read(state)
        self.staying = False
        self.secrets = state / "cluster/secrets"  # making them locks the folder above, which must not be `state`
        self.storage_endpoint = f"http://{self.settings.storage_address}:{STORAGE_PORT}"

    def localize(self, cluster: Cluster) -> Cluster:
        """The cluster in the rehearsal's cloud, at the rehearsal's size, and with the fingerprint of its CA."""
        cluster = scaled_down(cluster, self.settings.max_machines)[0]
        if not self.settings.is_fleet:  # only `up` makes accounts and secrets
            cluster = replace(cluster, gce=replace(cluster.gce, iam="existing", secrets="metadata"))
        return replace(in_local_cloud(cluster), folder=self.secrets.parent)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Put the calling thread on the rehearsal's network, and point the cloud clients at its servers."""
        wanted = {
            "STORAGE_EMULATOR_HOST": self.storage_endpoint,
            "TRUSTYGEN_COMPUTE_ENDPOINT": self.compute_endpoint,
            "TRUSTYGEN_SECRET_MANAGER_ENDPOINT": f"http://{self.settings.storage_address}:{SECRET_MANAGER_PORT}",
            "no_proxy": "*",
        }
        before = {name: os.environ[name] for name in wanted if name in os.environ}
        with linux.in_network_of(self._call("pid")):
            os.environ.update(wanted)
            try:
                yield
            finally:
                for name in wanted.keys() - before.keys():
                    os.environ.pop(name, None)
                os.environ.update(before)

    def add(
        self,
        name: str,
        *,
        address: str | None = None,
        labels: Mapping[str, str] | None = None,
        disks: Mapping[str, Path | None] | None = None,
        missing_disks: Sequence[str] = (),
    ) -> None:
        """Make a machine that is off and has no metadata, by default at a free address.

        `disks` gives, by device name, an image to copy or None for a blank disk. `missing_disks` are attached as
        far as the API can tell, but never appear in the guest.
        """
        images = {device: str(image.resolve()) if image else None for device, image in (disks or {}).items()}
        self._call(
            "add", name=name, address=address, labels=dict(labels or {}), disks=images, missing=list(missing_disks)
        )

    def look(self, machine: str) -> GuestState:
        return GuestState(**self._call("look", name=machine))

    def console(self, machine: str) -> str:
        return str(self._call("console", name=machine))

    def edit_metadata(self, machine: str, changes: Mapping[str, str | None]) -> dict[str, str]:
        """Set keys, or with None remove them. Returns all of the machine's metadata."""
        return dict(self._call("edit_metadata", name=machine, changes=dict(changes)))

    def power_on(self, machine: str) -> None:
        self._call("power_on", name=machine)

    def power_off(self, machine: str) -> None:
        self._call("power_off", name=machine)

    def destroy(self, machine: str, *, disks: bool = False) -> list[str]:
        """Delete the instance, and with `disks` also those that would outlive it. Returns the names of those."""
        return list(self._call("destroy", name=machine, disks=disks))

    def partition(self, some: Sequence[str] = (), others: Sequence[str] = ()) -> None:
        """Cut `some` machines off from `others`, but not from the cloud's servers. It ends any earlier partition."""
        self._call("partition", some=list(some), others=list(others))

    def reboot(self, machine: str, *, power_cut: bool = False, timeout: float = 180) -> None:
        """Restart a machine, and return when its next boot has begun."""
        before = self.look(machine)
        if power_cut or before.pid is None:
            self.power_off(machine)
            self.power_on(machine)
            return
        asked = False
        for _ in polls(timeout, 0.2):
            if self.look(machine).boot_ids != before.boot_ids:
                return
            # It fails while init is not listening yet, and is killed when the shutdown overtakes it.
            asked = asked or self.run(machine, ["reboot"]).returncode not in (1, 127)
        raise DeadlineError(SANDBOX_TIMEOUT.error(f"{machine} has not shut down after {timeout:g} s"))

    def command(self, machine: str, arguments: Sequence[str]) -> list[str]:
        """A command of the host that runs `arguments` on the machine, as root."""
        entry = self._call("entry_command", name=machine)
        if entry is None:
            hint = f"start it with `trustygen rehearse reboot {machine}`"
            raise InputError(NO_SUCH_MACHINE.error(f"{machine} is off", hint=hint))
        environment = {**guest_environment(), "HOME": "/root", "TERM": os.environ.get("TERM", "dumb")}
        environment["PATH"] = f"/opt/kubernetes/bin:{environment['PATH']}"
        environment["KUBECONFIG"] = "/etc/kubernetes/admin.kubeconfig"
        return [*entry, "/usr/bin/env", "-i", *(f"{name}={value}" for name, value in environment.items()), *arguments]

    def run(
        self, machine: str, arguments: Sequence[str], *, stdin: bytes = b"", timeout: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        command = self.command(machine, arguments)
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=timeout, check=False)
        return subprocess.CompletedProcess(list(arguments), done.returncode, done.stdout, done.stderr)

    def switch(self, server: ServerName, *, on: bool) -> None:
        """Start or stop a server of the local cloud. The resolver goes with the metadata server."""
        self._call("switch", server=server, on=on)

    def requests(self, server: ServerName) -> list[dict[str, Any]]:
        """The requests that a server has had, each with machine (None for the host), method, path and status."""
        return list(self._call("requests", server=server))

    def stay(self) -> None:
        """Keep the rehearsal running after the process that started it has ended."""
        self._call("stay")
        self.staying = True

    def _call(self, action: str, **arguments: Any) -> Any:
        return control.call(self.state, action, **arguments)
