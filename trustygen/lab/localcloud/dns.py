"""The resolver that Compute Engine offers at the metadata server's address. It never asks another server."""

from __future__ import annotations

import contextlib
import socketserver
from collections.abc import Mapping
from ipaddress import IPv4Address

from dnslib import PTR, QTYPE, RCODE, RD, RR, A, DNSBuffer, DNSError, DNSHeader, DNSLabelError, DNSRecord

from trustygen.lab.localcloud.machines import Machines
from trustygen.lab.localcloud.server import BackgroundServer

_TTL = 30


class DnsServer(BackgroundServer):
    """A resolver for the machines, the metadata server, and `names`, which stand for the outside world."""

    def __init__(
        self, machines: Machines, address: str = "127.0.0.1", port: int = 0, names: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(address, port)
        self.machines = machines
        self.names = dict(names or {})
        self.questions: list[str] = []

    def answer(self, query: bytes) -> bytes | None:
        """The reply to a DNS message, or None if it is not a query."""
        try:
            header = DNSHeader.parse(DNSBuffer(query))
        except DNSError:
            return None
        if header.qr:
            return None
        reply = DNSRecord(DNSHeader(id=header.id, bitmap=0, qr=1, ra=1, rd=header.rd))
        try:
            (question,) = DNSRecord.parse(query).questions
            name = b".".join(question.qname.label).decode("ascii", errors="replace").lower()
            DNSRecord(q=question).pack()  # a name that is too long parses, and cannot be sent back
        except (DNSError, DNSLabelError, ValueError, RecursionError):
            reply.header.rcode = RCODE.FORMERR
            return bytes(reply.pack())
        self.questions.append(name)
        reply.add_question(question)
        records = self._records().get(name)
        if records is None:
            reply.header.rcode = RCODE.NXDOMAIN
        elif question.qtype in records:
            reply.add_answer(RR(question.qname, question.qtype, ttl=_TTL, rdata=records[question.qtype]))
        return bytes(reply.pack())

    def _records(self) -> dict[str, dict[int, RD]]:
        addresses = {"metadata": self.address, "metadata.google.internal": self.address}
        records = {}
        for machine in self.machines:
            for name in (machine.name, machine.hostname, f"{machine.name}.c.{machine.project}.internal"):
                addresses[name] = machine.address
            records[IPv4Address(machine.address).reverse_pointer] = {QTYPE.PTR: PTR(machine.hostname)}
        for name, address in (addresses | self.names).items():
            records[name.lower().rstrip(".")] = {QTYPE.A: A(address)}
        return records

    def _bind(self) -> list[socketserver.TCPServer]:
        while True:
            tcp = _TcpListener((self.address, self.port), _TcpHandler)
            try:
                udp = _UdpListener((self.address, tcp.server_address[1]), _UdpHandler)
            except OSError:
                tcp.server_close()
                if self.port:
                    raise
                continue  # a port that is free for TCP may be taken for UDP
            tcp.owner = udp.owner = self
            return [tcp, udp]


class _TcpListener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    owner: DnsServer


class _UdpListener(socketserver.UDPServer):
    owner: DnsServer


class _TcpHandler(socketserver.StreamRequestHandler):
    server: _TcpListener
    timeout = 30

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            while reply := self.server.owner.answer(self.rfile.read(int.from_bytes(self.rfile.read(2), "big"))):
                self.wfile.write(len(reply).to_bytes(2, "big") + reply)


class _UdpHandler(socketserver.BaseRequestHandler):
    server: _UdpListener

    def handle(self) -> None:
        query, connection = self.request
        if reply := self.server.owner.answer(query):
            with contextlib.suppress(OSError):
                connection.sendto(reply, self.client_address)
