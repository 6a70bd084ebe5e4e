"""Clocks, files, child processes and the log."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from io import BufferedIOBase
    from typing import IO

_F_SETPIPE_SZ = 1031


class Failure(Exception):
    """Something that the machine reports. The codes are listed in cluster/status/machine_codes/."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message


class Usage(Exception):
    """A person has called a command wrongly."""


class Clock:
    def uptime(self) -> float:
        """Seconds since the boot, as the shell scripts count them. Setting the time does not move it."""
        return float(read_text("/proc/uptime").split()[0])

    def time(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait_until(self, seconds: float, condition: "Callable[[], object]", pause: float = 0.2) -> bool:
        limit = self.uptime() + seconds
        while not condition():
            if self.uptime() >= limit:
                return False
            self.sleep(pause)
        return True


def log(message: str) -> None:
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    line = "{} {}: {}\n".format(stamp, os.environ.get("STEP", "trustygen"), message)
    try:
        os.write(sys.stderr.fileno(), line.encode("utf-8", "replace"))
    except OSError:
        return  # a full disk must not end the monitor


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def read_bytes(path: str, last: "int | None" = None) -> "bytes | None":
    """The content, or its `last` bytes. None if the file cannot be read."""
    try:
        with open(path, "rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            if last is not None and size > last:
                stream.seek(size - last)
            return stream.read()
    except OSError:
        return None


def read_text(path: str, last: "int | None" = None) -> str:
    """Empty if the file cannot be read."""
    return to_text(read_bytes(path, last) or b"")


def digest_of(path: str, algorithm: str) -> bytes:
    digest = hashlib.new(algorithm)
    with open(path, "rb") as stream:
        for block in iter(lambda: stream.read(1 << 20), b""):
            digest.update(block)
    return digest.digest()


def write_file(path: str, content: "bytes | str", mode: int = 0o644) -> None:
    """Replace a file whole or not at all. When this returns, the change survives a power cut."""
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=".draft.", dir=folder)
    try:
        with open(descriptor, "wb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            os.fchmod(descriptor, mode)
        move_into_place(draft, path)
    finally:
        remove(draft)


def move_into_place(draft: str, path: str) -> None:
    flush(draft)
    os.replace(draft, path)
    flush(os.path.dirname(path))


def flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    if os.path.lexists(path):
        os.unlink(path)


def remove_tree(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        remove(path)


def lock(path: str, flags: int = fcntl.LOCK_EX) -> "IO[str]":
    """Waits for a lock that lasts until it is closed."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    stream = open(path, "w")  # noqa: SIM115
    try:
        fcntl.flock(stream, flags)
    except OSError:
        stream.close()
        raise
    return stream


def try_lock(path: str, shared: bool = False) -> "IO[str] | None":
    """As `lock`, but None if somebody else has it."""
    try:
        return lock(path, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return None


def changed_at(path: str) -> float:
    """When the file was last written or replaced; 0 if it does not exist."""
    try:
        return os.stat(path).st_ctime
    except OSError:
        return 0


def file_version(path: str) -> "tuple[int, ...]":
    """A value that changes whenever the file does."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return (status.st_ino, status.st_size, status.st_ctime_ns)


class Result:
    def __init__(self, status: int, output: str, errors: str) -> None:
        self.ok, self.status, self.output, self.errors = status == 0, status, output, errors

    @property
    def last_lines(self) -> str:
        return " ".join((self.errors or self.output).strip().splitlines()[-2:])


def run(
    command: "Sequence[str]",
    timeout: "float | None" = None,
    environment: "Mapping[str, str] | None" = None,
    stdin: "bytes | IO[bytes] | int" = b"",
    capture: bool = True,
) -> Result:
    """Run a program. Without `capture` it writes to our log. At the timeout its children are killed too."""
    pipe = subprocess.PIPE if capture else None
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE if isinstance(stdin, bytes) else stdin,
            stdout=pipe,
            stderr=pipe,
            env=dict(os.environ, **(environment or {})),
            start_new_session=timeout is not None,
        )
    except OSError as error:
        return Result(127, "", "{}: {}".format(command[0], error.strerror))
    try:
        output, errors = process.communicate(stdin if isinstance(stdin, bytes) else None, timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        return Result(124, "", "{} did not end within {} s".format(command[0], timeout))
    return Result(process.returncode, to_text(output or b""), to_text(errors or b""))


def feed(command: "Sequence[str]", source: "BufferedIOBase", timeout: "float | None" = None) -> Result:
    """Run a program on what `source` yields. The program says what is wrong with that, and may stop early."""
    reader, writer = os.pipe()
    with contextlib.suppress(OSError):  # in a wider pipe the two wait less for each other
        fcntl.fcntl(writer, _F_SETPIPE_SZ, 1 << 20)

    def copy() -> None:
        with contextlib.suppress(EOFError, OSError, zlib.error), open(writer, "wb") as pipe:
            shutil.copyfileobj(source, pipe, 1 << 18)

    copying = threading.Thread(target=copy)
    copying.start()
    try:
        return run(command, timeout, stdin=reader)
    finally:
        os.close(reader)
        copying.join()


def require(command: "Sequence[str]", code: str, problem: str) -> None:
    """Raises Failure, with the program's last words, unless it succeeds."""
    result = run(command)
    if not result.ok:
        raise Failure(code, "{}: {}".format(problem, result.last_lines))


def require_tools(*names: str) -> None:
    for name in (name for name in names if not shutil.which(name)):
        raise Failure("tool-missing", "this image has no {}, and nothing is installed at boot".format(name))
