"""The resolver that Compute Engine offers at the metadata server's address. It never asks another server."""

from __future__ import annotations

import contextlib
import socket
import socketserver
from ipaddress import IPv4Address

from dnslib import PTR, QTYPE, RCODE, RD, RR, A, DNSBuffer, DNSError, DNSHeader, DNSLabelError, DNSRecord

from trustygen.lab.localcloud.machines import Machines
from trustygen.lab.localcloud.server import BackgroundServer

_TTL = 30


class DnsServer(BackgroundServer):
    """A resolver for the machines and the metadata server."""

    def __init__(self, machines: Machines, address: str = "127.0.0.1", port: int = 0) -> None:
        super().__init__(address, port)
        self.machines = machines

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
        for name, address in addresses.items():
            records[name.lower().rstrip(".")] = {QTYPE.A: A(address)}
        return records

    def _bind(self) -> list[socketserver.TCPServer]:
        while True:
            tcp = _TcpListener((self.address, self.port), self._serve_connection)  # type: ignore[arg-type]
            try:
                udp = socketserver.UDPServer(tcp.server_address, self._serve_datagram)  # type: ignore[arg-type]
            except OSError:
                tcp.server_close()
                if self.port:
                    raise
                continue  # a port that is free for TCP may be taken for UDP
            return [tcp, udp]

    def _serve_connection(self, connection: socket.socket, *_: object) -> None:
        connection.settimeout(30)
        with contextlib.suppress(OSError), connection.makefile("rb") as stream:
            while reply := self.answer(stream.read(int.from_bytes(stream.read(2), "big"))):
                connection.sendall(len(reply).to_bytes(2, "big") + reply)

    def _serve_datagram(self, request: tuple[bytes, socket.socket], client: tuple[str, int], _: object) -> None:
        query, connection = request
        if reply := self.answer(query):
            with contextlib.suppress(OSError):
                connection.sendto(reply, client)


class _TcpListener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
