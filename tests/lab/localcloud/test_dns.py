import socket
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustygen.lab.localcloud.dns import DnsServer
from trustygen.lab.localcloud.machines import Machine, Machines

A, PTR, AAAA = 1, 12, 28


@pytest.fixture(scope="module")
def server():
    with DnsServer(Machines(Machine("node", "10.0.0.11"))) as server:
        yield server


def ask(server, transport, name, kind):
    """The status, the number of answers, and the reply."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    query = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)
    framed = transport == socket.SOCK_STREAM
    with socket.socket(type=transport) as connection:
        connection.settimeout(20)
        connection.connect((server.address, server.port))
        connection.send(struct.pack("!H", len(query)) * framed + query)
        reply = connection.recv(512)[2 * framed :]
    identifier, flags, _, answers = struct.unpack_from("!4H", reply)
    assert identifier == 7
    return flags & 0xF, answers, reply


@pytest.mark.parametrize("transport", [socket.SOCK_DGRAM, socket.SOCK_STREAM])
@pytest.mark.parametrize(
    ("name", "address"),
    [
        ("node", "10.0.0.11"),
        ("node.us-central1-b.c.local-project.internal", "10.0.0.11"),
        ("metadata.google.internal", "127.0.0.1"),
        ("Metadata.Google.INTERNAL", "127.0.0.1"),
    ],
)
def test_known_names(server, transport, name, address):
    status, answers, reply = ask(server, transport, name, A)
    assert (status, answers, socket.inet_ntoa(reply[-4:])) == (0, 1, address)


def test_an_unknown_name_differs_from_a_name_without_that_record(server):
    assert ask(server, socket.SOCK_DGRAM, "other.example.com", A)[:2] == (3, 0)
    assert ask(server, socket.SOCK_DGRAM, "node", AAAA)[:2] == (0, 0)


def test_a_machines_address_leads_back_to_its_name(server):
    assert b"\x04node\x0dus-central1-b" in ask(server, socket.SOCK_DGRAM, "11.0.0.10.in-addr.arpa", PTR)[2]


@given(st.binary(max_size=40))
def test_any_question_gets_a_reply(server, question):
    assert server.answer(struct.pack("!6H", 7, 0, 1, 0, 0, 0) + question)[:2] == b"\0\7"
