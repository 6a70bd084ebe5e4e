"""Compute Engine's passthrough load balancer, in the rehearsal's router.

Packets keep the balancer's address, and are routed to a healthy backend by their addresses and ports. So, as on
Google's network, a backend must accept that address as its own, and whatever it sends there never leaves it.
"""

from __future__ import annotations

import http.client
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from itertools import count
from pathlib import Path
from typing import Any

from trustygen.errors import TrustygenError
from trustygen.lab import linux
from trustygen.lab.rehearse import router
from trustygen.lab.rehearse.settings import Settings
from trustygen.waiting import polls

_TICK_SECONDS = 0.2
_VOID = "void"  # a link that leads nowhere: the way to a backend that is off, until its health check notices
_FIRST_TABLE, _LAST_TABLE = 100, 199
_PROBE_PRIORITY = 200


@dataclass(frozen=True)
class Target:
    """One backend of one forwarding rule."""

    address: str  # the rule's
    backend: str
    check: dict[str, Any] = field(compare=False)


class _Prober:
    """Probes one backend at the balancer's address, from a source address and routing table of its own."""

    def __init__(self, target: Target, source: str, table: int) -> None:
        self.target, self.source, self.table = target, source, table
        self.is_healthy = False
        self.ended = threading.Event()

    def run(self) -> None:
        check, streak, pause = self.target.check, 0, 0.0
        while not self.ended.wait(pause):
            started = time.monotonic()
            streak = 0 if self._answers() == self.is_healthy else streak + 1
            if streak >= check["unhealthyThreshold" if self.is_healthy else "healthyThreshold"]:
                self.is_healthy, streak = not self.is_healthy, 0
            pause = max(0, started + check["checkIntervalSec"] - time.monotonic())

    def _answers(self) -> bool:
        check, probe = self.target.check, self.target.check["httpsHealthCheck"]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # Google's probes accept any certificate
        connection = http.client.HTTPSConnection(
            self.target.address,
            probe["port"],
            timeout=check["timeoutSec"],
            source_address=(self.source, 0),
            context=context,
        )
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request("GET", probe["requestPath"])
            return connection.getresponse().status == 200
        return False


class Balancer:
    def __init__(self, settings: Settings, targets: Callable[[], Sequence[Target]]) -> None:
        self._settings, self._targets = settings, targets
        self._probers: dict[Target, _Prober] = {}
        self._tables: dict[Target, int] = {}
        self._routes: dict[tuple[str, str], str] = {}  # as last set, by destination and table

    def run(self) -> None:
        for _ in polls(interval=_TICK_SECONDS):
            with suppress(TrustygenError):  # a link has just gone, which the next round sees
                self._match()

    def _match(self) -> None:
        targets = self._targets()
        for target in self._probers.keys() - set(targets):
            self._probers.pop(target).ended.set()
        for target in (target for target in targets if target not in self._probers):
            self._probers[target] = self._start_prober(target)
        if not (targets or self._routes):
            return
        links = _links_by_destination()
        wanted = dict(self._wanted_routes(links))
        for address, table in self._routes.keys() - wanted.keys():
            del self._routes[address, table]
            router.ip(f"route flush {address}/32 table {table}")
        for (address, table), hops in wanted.items():
            # The kernel drops a whole route with any of its links.
            if self._routes.get((address, table)) != hops or (table == "main" and address not in links):
                router.ip(f"route replace {address}/32 table {table} src {self._settings.gateway} {hops}")
                self._routes[address, table] = hops

    def _wanted_routes(self, links: dict[str, str]) -> Iterator[tuple[tuple[str, str], str]]:
        def hops(probers: list[_Prober]) -> str:
            backends = (prober.target.backend for prober in probers)
            return " ".join(f"nexthop via {backend} dev {links.get(backend, _VOID)} onlink" for backend in backends)

        for target, prober in self._probers.items():
            yield (target.address, str(prober.table)), hops([prober])
        for address in {target.address for target in self._probers}:
            probers = [prober for target, prober in self._probers.items() if target.address == address]
            # With no healthy backend, Google uses all.
            yield (address, "main"), hops([prober for prober in probers if prober.is_healthy] or probers)

    def _start_prober(self, target: Target) -> _Prober:
        if not self._tables:
            linux.set_ipv4({"fib_multipath_hash_policy": 1})
            router.ip(f"link add {_VOID} arp off up type veth peer name {_VOID}-end", f"link set {_VOID}-end up")
            router.ip(f"address add {self._settings.gateway}/32 dev {_VOID}")
            linux.set_ipv4({f"conf/{_VOID}-end/forwarding": 0})
        is_new = target not in self._tables
        table = self._tables.setdefault(target, next(n for n in count(_FIRST_TABLE) if n not in self._tables.values()))
        # In the range of the rehearsal's servers, between those.
        source = f"{self._settings.metadata_address.rpartition('.')[0]}.{min(table, _LAST_TABLE)}"
        if is_new:
            rule = f"rule add from {source} lookup {table} priority {_PROBE_PRIORITY}"
            router.ip(f"address replace {source}/32 dev lo", rule)
        prober = _Prober(target, source, table)
        threading.Thread(target=prober.run, daemon=True).start()
        return prober


def _links_by_destination() -> dict[str, str]:
    rows = (line.split() for line in Path("/proc/thread-self/net/route").read_text().splitlines()[1:])
    return {str(IPv4Address(bytes.fromhex(row[1])[::-1])): row[0] for row in rows if row[7] == "FFFFFFFF"}
