"""A lock against concurrent runs: a lease in the bucket, which expires if its holder is killed."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trustygen.cluster.gce.storage import Storage
from trustygen.errors import OperationError, TrustygenError, require_format
from trustygen.findings import Code

LOCKED = Code(
    "locked",
    cause="Another up or down is at work on this cluster, or was killed elsewhere in the last five minutes.",
    cure="Wait for it to end. The lock of a run that was killed expires by itself.",
)
LOCK_LOST = Code(
    "lock-lost",
    cause="This run could not renew its lock in time, and another may have taken over.",
    cure="Run the command again: it goes on where it stopped.",
)

LEASE_SECONDS = 300.0
RENEW_SECONDS = 60.0
_LOCK_FORMAT = 1


class Lock:
    def __init__(self, storage: Storage, cluster: str, command: str, project: str) -> None:
        self._storage, self._cluster, self.name = storage, cluster, f"locks/{cluster}/{project}.json"
        self._for_all = f"locks/{cluster}.json"  # the lock of trustygen 0.2, which names no project
        self._holder = {
            "format": _LOCK_FORMAT,
            "run": uuid.uuid4().hex,
            "command": command,
            "user": os.environ.get("USER") or os.environ.get("USERNAME") or "somebody",
            "host": socket.gethostname(),
            "process": os.getpid(),
            "process_table": _process_table(),
        }
        self._generation: int | None = None
        self._expires = 0.0

    @contextlib.contextmanager
    def held(self) -> Iterator[Lock]:
        self._acquire()
        ended = threading.Event()
        renewer = threading.Thread(target=self._keep_renewing, args=(ended,), daemon=True)
        renewer.start()
        try:
            yield self
        finally:
            ended.set()
            renewer.join()
            if self._generation is not None:
                with contextlib.suppress(TrustygenError):  # then it expires
                    self._storage.delete(self.name, self._generation)

    def require_held(self) -> None:
        """Raise if the lease has been lost. Call it before each change."""
        if self._generation is None or time.time() > self._expires:
            raise OperationError(
                LOCK_LOST.error(f"lost the lock on {self._cluster}, and stopped", hint="run this again")
            )

    def _acquire(self) -> None:
        if stored := self._storage.read(self._for_all):
            self._require_abandoned(self._for_all, stored[0])
        while not self._write(0):
            stored = self._storage.read(self.name)
            if stored is None:
                continue
            self._require_abandoned(self.name, stored[0])
            if self._write(stored[1]):
                return

    def _require_abandoned(self, name: str, content: bytes) -> None:
        holder = _decoded(content)
        require_format(self._storage.url(name), holder.get("format", 0), _LOCK_FORMAT)
        if (left := holder.get("expires", 0) - time.time()) > 0 and not _has_died(holder):
            who = f"{holder.get('user')} on {holder.get('host')} (process {holder.get('process')})"
            message = f"`trustygen {holder.get('command')}` by {who} holds the lock on {self._cluster}"
            hint = f"if that run is dead, wait {left:.0f} s, or delete {self._storage.url(name)}"
            raise OperationError(LOCKED.error(message, hint=hint))

    def _write(self, over: int) -> bool:
        expires = time.time() + LEASE_SECONDS
        content = json.dumps({**self._holder, "expires": expires}).encode()
        self._generation = self._storage.create(self.name, content, "application/json", over)
        self._expires = expires
        return self._generation is not None

    def _keep_renewing(self, ended: threading.Event) -> None:
        while not ended.wait(RENEW_SECONDS) and self._generation is not None:
            with contextlib.suppress(TrustygenError):  # the lease has room for several failures
                self._write(self._generation)


def _process_table() -> str | None:
    """Identifies this boot and PID namespace, within which a process id is meaningful. Linux only."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        return None


def _has_died(holder: dict[str, Any]) -> bool:
    if _process_table() is None or holder.get("process_table") != _process_table():
        return False
    try:
        os.kill(int(holder["process"]), 0)  # signal 0 only asks
    except (OSError, KeyError, TypeError, ValueError) as error:
        return isinstance(error, ProcessLookupError)
    return False


def _decoded(content: bytes) -> dict[str, Any]:
    """The lock's fields. A malformed lock counts as expired."""
    try:
        holder = json.loads(content)
        return {**holder, "format": int(holder["format"]), "expires": float(holder.get("expires", 0))}
    except (ValueError, KeyError, TypeError):
        return {}
