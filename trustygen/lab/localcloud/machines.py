"""What the local servers know about each instance, shared between its inside and the APIs."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

from trustygen.lab.localcloud.messages import HttpError

SERIAL_RING_BYTES = 1 << 20
GUEST_QUERIES_PER_MINUTE = 10
CLOUD_PLATFORM_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
STORAGE_READ_SCOPE = "https://www.googleapis.com/auth/devstorage.read_only"
STORAGE_WRITE_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
DEFAULT_SERVICE_ACCOUNT = "machines@local-project.iam.gserviceaccount.com"


@dataclass(eq=False)
class Machine:
    """One instance. Its fields may be changed at any time, as the servers read them afresh."""

    name: str
    address: str = "127.0.0.1"  # the metadata server knows its callers by this
    alias_range: str | None = None
    metadata: dict[str, str] = field(default_factory=dict, repr=False)
    project: str = "local-project"
    zone: str = "us-central1-b"
    machine_type: str = "e2-standard-2"
    service_account: str | None = DEFAULT_SERVICE_ACCOUNT
    scopes: tuple[str, ...] = (STORAGE_READ_SCOPE,)
    mtu: int = 1460
    forwarded_addresses: tuple[str, ...] = field(default=(), kw_only=True)  # those of its load balancers
    gateway: str = "10.0.0.1"
    disks: tuple[str, ...] = ("persistent-disk-0",)  # device names
    guest_attributes: dict[str, str] = field(default_factory=dict)  # by NAMESPACE/KEY
    guest_query_times: list[float] = field(default_factory=list, repr=False)  # those that count against the limit
    guest_attribute_reads: int = 0  # through the Compute API
    guest_queries_refused: int = field(default=0, kw_only=True)
    id: int = field(default_factory=lambda: secrets.randbits(60), kw_only=True)  # a recreated instance has another
    created: float = field(default_factory=time.time, kw_only=True)
    token: str = field(default_factory=lambda: "ya29." + secrets.token_urlsafe(24), repr=False)
    _serial: bytearray = field(default_factory=bytearray, repr=False)
    _serial_start: int = field(default=0, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    @property
    def mac_address(self) -> str:
        """The MAC address, derived from the IP address as Compute Engine does."""
        return (b"\x42\x01" + ip_address(self.address).packed).hex(":")

    @property
    def hostname(self) -> str:
        return f"{self.name}.{self.zone}.c.{self.project}.internal"

    @property
    def has_guest_attributes(self) -> bool:
        return self.metadata.get("enable-guest-attributes", "").upper() == "TRUE"

    def admit_guest_query(self, now: float, per_minute: float) -> bool:
        """Count a query of its guest attributes, unless the last minute has had as many as are allowed."""
        with self._lock:
            self.guest_query_times = [moment for moment in self.guest_query_times if now - moment < 60]
            if len(self.guest_query_times) >= per_minute:
                self.guest_queries_refused += 1
                return False
            self.guest_query_times.append(now)
            return True

    def throttled(self, status: int) -> HttpError:
        """The refusal of a query that was not admitted. Google also answers 503, and so does this every other time."""
        if self.guest_queries_refused % 2:
            return HttpError(status, "rateLimitExceeded", "Too many queries of guest attributes.")
        return HttpError(503, "backendError", "Too many queries of guest attributes.")

    def write_serial(self, output: bytes) -> None:
        with self._lock:
            self._serial += output
            overflow = max(0, len(self._serial) - SERIAL_RING_BYTES)
            del self._serial[:overflow]
            self._serial_start += overflow

    def read_serial(self, start: int = 0) -> tuple[int, str, int]:
        """The serial output's true start, its text, and the next start. A negative start counts from the end."""
        with self._lock:
            end = self._serial_start + len(self._serial)
            start = min(max(end + start if start < 0 else start, self._serial_start), end)
            return start, self._serial[start - self._serial_start :].decode(errors="replace"), end


class Machines:
    """The instances of one project."""

    def __init__(self, *machines: Machine) -> None:
        self._by_name = {machine.name: machine for machine in machines}

    def add(self, machine: Machine) -> Machine:
        """Add a machine, replacing any of the same name."""
        self._by_name[machine.name] = machine
        return machine

    def remove(self, name: str) -> None:
        self._by_name.pop(name, None)

    def get(self, name: str) -> Machine | None:
        return self._by_name.get(name)

    def at(self, address: str) -> Machine | None:
        """The machine that has this address, as its own or in its pod range."""
        own = (machine for machine in self if machine.address == address)
        pods = (m for m in self if m.alias_range and ip_address(address) in ip_network(m.alias_range))
        return next(own, None) or next(pods, None)

    def with_token(self, token: str) -> Machine | None:
        return next((machine for machine in self if machine.token == token), None)

    def __iter__(self) -> Iterator[Machine]:
        return iter(list(self._by_name.values()))
