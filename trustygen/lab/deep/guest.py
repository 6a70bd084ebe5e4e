"""The first process of a sandbox. It makes the namespaces, then starts programs and opens sockets on request.

Its root is a tmpfs with the host under /host, the machine's files under /machine, and a guarded /proc and /sys.
It imports all that it needs beforehand, and ends, with everything in the sandbox, when its connection closes.
"""

from __future__ import annotations

import array  # noqa: F401  socket imports it on first use, when the library is out of reach
import fcntl
import os
import pickle
import re
import shutil
import signal
import socket
import struct
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from trustygen.lab import linux
from trustygen.lab.linux import process_family

Files = Mapping[str, tuple[bytes, int]]  # path -> content and mode

PROGRAMS = "/.programs"  # a program finds the folder of its binary at PROGRAMS/NAME
CANNOT_START = "the sandbox cannot start it"

_HOST, _MACHINE = Path("/host"), Path("/machine")
_SYSTEM_FOLDERS = ("bin", "sbin", "lib", "lib64", "usr/bin", "usr/sbin", "usr/lib", "usr/lib64", "etc/alternatives")
_OCTAL_ESCAPE = re.compile(rb"\\([0-7]{3})")
_SET_ADDRESS, _SET_NETMASK, _SET_FLAGS, _UP = 0x8916, 0x891C, 0x8914, 0x1
_PROC_STAND_INS = linux.KUBELET_SYSCTLS | linux.NO_SWAP


class Mount(NamedTuple):
    """A volume of a pod."""

    source: str | None  # a path of the machine; None: an empty folder
    target: str
    read_only: bool
    is_file: bool


class Launch(NamedTuple):
    """A program to run, with its environment, files and mounts."""

    name: str
    binary: str  # on the host, with links resolved
    system: str  # the root on the host that supplies a shell, libraries and tools
    arguments: tuple[str, ...]
    environment: Mapping[str, str]
    files: Files  # to write on the machine first
    mounts: tuple[Mount, ...] | None  # None: a daemon, which sees the whole machine
    image: Files  # what a pod sees beside its mounts
    emptied: tuple[str, ...] = ()  # paths of the machine at which an earlier run may have left state


def send(connection: socket.socket, message: object, *descriptors: int) -> None:
    data = pickle.dumps(message)
    socket.send_fds(connection, [struct.pack("Q", len(data))], descriptors)
    connection.sendall(data)


def receive(connection: socket.socket) -> tuple[Any, list[int]]:
    header, descriptors, _, _ = socket.recv_fds(connection, 8, 2)
    if not header:
        raise EOFError
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    data, (size,) = bytearray(), struct.unpack("Q", header)
    while len(data) < size:
        if not (block := connection.recv(size - len(data))):
            raise EOFError
        data += block
    return pickle.loads(data), descriptors


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    with suppress(EOFError, ConnectionError):
        (name, addresses, files), _ = receive(connection)
        try:
            _enter_namespaces()
            _set_up_network(name, addresses)
            _set_up_root()
            _write(_MACHINE, files)
        except OSError as error:
            send(connection, error)
            return
        send(connection, None)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while True:
            _serve(connection)


def _serve(connection: socket.socket) -> None:
    (verb, argument), descriptors = receive(connection)
    try:
        if verb == "start":
            _start(argument, *descriptors)
            send(connection, None)
        elif verb == "create":
            _write(_MACHINE, {argument: (b"", 0o600)})
            with _under(_MACHINE, argument).open("r+b") as created:
                send(connection, None, created.fileno())
        else:
            with socket.socket(socket.AF_UNIX if isinstance(argument, str) else socket.AF_INET) as opened:
                if isinstance(argument, str):
                    opened.connect(str(_under(_MACHINE, argument)))
                send(connection, None, opened.fileno())
    except OSError as error:
        send(connection, error)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _enter_namespaces() -> None:
    """Make the namespaces. This returns only in a child, the first process of the new PID namespace."""
    user, group = os.geteuid(), os.getegid()
    linux.unshare(linux.NEW_USER | linux.NEW_MOUNT | linux.NEW_NET | linux.NEW_PID | linux.NEW_UTS | linux.NEW_IPC)
    for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
        Path("/proc/self", name).write_text(text)
    if child := os.fork():
        os.close(int(sys.argv[1]))
        os.waitpid(child, 0)
        os._exit(0)
    linux.die_with_parent()
    os.umask(0o022)


def _set_up_network(name: str, addresses: list[str]) -> None:
    """Give the sandbox its host name and addresses, on loopback alone and with no default route."""
    socket.sethostname(name)
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        for number, address in enumerate(addresses):
            for request, value in ((_SET_ADDRESS, address), (_SET_NETMASK, "255.255.255.255")):
                label, packed = f"lo:{number}".encode(), socket.inet_aton(value)
                fcntl.ioctl(control, request, struct.pack("16sH2x4s16x", label, socket.AF_INET, packed))


def _set_up_root() -> None:
    linux.make_mounts_private()
    # The pivot takes this mount away again, so the host's own /tmp stays in view under /host.
    linux.mount("tmpfs", "/tmp", "tmpfs")
    os.chdir("/tmp")
    for name in (_HOST.name, _MACHINE.name, "proc", "sys", "pod"):
        Path(name).mkdir()
    linux.mount("proc", "proc", "proc", os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    linux.pivot_root(".", _HOST.name)
    os.chdir("/")
    # These belong to our network namespace. Machines set them for Docker, and for kube-proxy up to 1.25.
    linux.set_ipv4({"ip_forward": 1, "conf/all/route_localnet": 1})
    # Started by root, the sandbox's root is root to the kernel, and could change the host through these.
    for entry in Path("/proc").iterdir():
        if not entry.name.isdigit() and not entry.is_symlink() and (entry.is_dir() or entry.stat().st_mode & 0o222):
            _bind(entry, entry, read_only=True)
    _write(Path("/stand-ins"), {name: (f"{text}\n".encode(), 0o644) for name, text in _PROC_STAND_INS.items()})
    for name in _PROC_STAND_INS:
        if Path("/proc", name).exists():
            _bind(Path("/stand-ins", name), Path("/proc", name), read_only=True)
    _bind(_HOST / "sys", Path("/sys"), read_only=True)
    linux.mount("tmpfs", _MACHINE, "tmpfs")
    _make_folders(_MACHINE)


def _make_folders(root: Path) -> None:
    for name in ("run", "tmp", "var/log", "var/lib", "usr/local/bin"):
        (root / name).mkdir(parents=True)
    (root / "var/run").symlink_to("../run")


def _under(root: Path, path: str) -> Path:
    """Resolve `path` below `root`. Raises OSError if a link leads out of it."""
    found = Path(os.path.realpath(root / os.path.normpath(f"/{path}").lstrip("/")))
    if not found.is_relative_to(root):
        raise OSError(f"{path} leads out of the sandbox")
    return found


def _write(root: Path, files: Files) -> None:
    for name, (content, mode) in files.items():
        path = _under(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(mode)


def _bind(source: Path, target: Path, *, read_only: bool = False) -> None:
    if not target.exists():
        (target if source.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
        if not source.is_dir():
            target.touch()
    linux.mount(str(source), target, flags=linux.BIND | linux.RECURSIVE)
    if read_only:
        # A remount reaches one mount alone, and may not drop the restrictions that the host gave it.
        rows = Path("/proc/self/mountinfo").read_bytes().splitlines()
        points = (os.fsdecode(_OCTAL_ESCAPE.sub(lambda m: bytes([int(m[1], 8)]), row.split()[4])) for row in rows)
        for point in (point for point in points if f"{point}/".startswith(f"{target}/")):
            try:
                kept = os.statvfs(point).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
            except (PermissionError, FileNotFoundError):
                continue  # the program cannot reach it either
            linux.mount("none", point, flags=linux.BIND | linux.REMOUNT | linux.READ_ONLY | kept)


def _start(launch: Launch, log: int, control: int) -> None:
    """Fork a supervisor that runs the program, writes its status to `control`, and kills it when that closes."""
    for name in launch.emptied:
        path = _under(_MACHINE, name)
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    _write(_MACHINE, launch.files)
    if os.fork():
        return
    try:
        os.close(int(sys.argv[1]))
        os.dup2(log, 1)
        os.dup2(log, 2)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _supervise(launch, control)
    finally:
        os._exit(0)


def _supervise(launch: Launch, control: int) -> None:
    if not (program := os.fork()):
        _run(launch)

    def on_exit(*_: object) -> NoReturn:
        with suppress(OSError):
            os.killpg(program, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(program, 0)[1])
        os.write(control, str(status).encode())
        os._exit(0)

    signal.signal(signal.SIGCHLD, on_exit)
    if not os.waitid(os.P_PID, program, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        with suppress(ConnectionError):
            os.read(control, 1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for pid in reversed(process_family(program)):
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    on_exit()


def _run(launch: Launch) -> NoReturn:
    try:
        os.setsid()
        linux.unshare(linux.NEW_MOUNT)
        root = _assemble_root(launch)
        linux.switch_root(root)
        _lock_mounts()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        path = launch.environment["PATH"].split(":")
        program = next((f"{f}/{launch.arguments[0]}" for f in path if Path(f, launch.arguments[0]).is_file()), None)
        os.execve(program or launch.arguments[0], launch.arguments, launch.environment)
    except (OSError, ValueError) as error:
        os.write(2, f"{CANNOT_START}: {error}\n".encode(errors="replace"))
    os._exit(126)


def _assemble_root(launch: Launch) -> Path:
    root = _MACHINE
    if launch.mounts is not None:
        root = Path("/pod")
        linux.mount("tmpfs", root, "tmpfs")
        _make_folders(root)
        _write(root, launch.image)
    system = _HOST / launch.system.lstrip("/")
    for name in _SYSTEM_FOLDERS:
        source = system / name
        if source.is_symlink():
            link = source.readlink()
            source = system / link.relative_to("/") if link.is_absolute() else source.parent / link
        if source.is_dir():
            _bind(source, root / name, read_only=True)
    binary, folder = Path(launch.binary), f"{PROGRAMS}/{launch.name}"
    _bind(_HOST / binary.parent.relative_to("/"), root / folder.lstrip("/"), read_only=True)
    with suppress(FileExistsError):
        (root / "usr/local/bin" / launch.name).symlink_to(f"{folder}/{binary.name}")
    _bind(Path("/proc"), root / "proc")
    _bind(Path("/sys"), root / "sys")
    _make_devices(root / "dev")
    for mount in sorted(launch.mounts or (), key=lambda mount: mount.target):
        _mount_volume(root, mount)
    return root


def _make_devices(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    linux.mount("tmpfs", folder, "tmpfs")
    for name in linux.DEVICES:
        _bind(_HOST / "dev" / name, folder / name)
    for name, target in linux.DEVICE_LINKS.items():
        (folder / name).symlink_to(target)
    (folder / "kmsg").touch()


def _mount_volume(root: Path, mount: Mount) -> None:
    target = _under(root, mount.target)
    if mount.source is None:
        target.mkdir(parents=True, exist_ok=True)
        return
    source = _under(_MACHINE, mount.source)
    if not source.exists():  # the machine's own jobs make such paths
        (source.parent if mount.is_file else source).mkdir(parents=True, exist_ok=True)
        if mount.is_file:
            source.touch()
    _bind(source, target, read_only=mount.read_only)


def _lock_mounts() -> None:
    """Move into a copy of the mounts that a lesser user namespace made: the kernel lets nobody loosen those."""
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        with suppress(OSError):
            linux.unshare(linux.NEW_USER | linux.NEW_MOUNT)
            send(theirs, None, os.open("/proc/self/ns/mnt", os.O_RDONLY))
        os._exit(0)
    theirs.close()
    try:
        linux.enter(receive(ours)[1][0], linux.NEW_MOUNT)
    except EOFError as error:
        raise OSError("user namespaces cannot be nested here") from error
    os.waitpid(child, 0)
