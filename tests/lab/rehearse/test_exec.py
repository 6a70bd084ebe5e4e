"""How commands run in a virtual machine: the real server and client, over a pair of sockets."""

import os
import random
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.loopback import until
from trustygen.lab.rehearse.vm import exec_server
from trustygen.lab.rehearse.vm.exec_client import run_command
from trustygen.lab.rehearse.vm.exec_server import STDERR, STDOUT

SERVE = "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL); "  # the tests may run under nohup
SERVE += "import exec_server, socket; exec_server.answer(socket.socket(socket.AF_UNIX, fileno=0))"


@pytest.fixture(params=["current", "trusty"])
def connection(request):
    python = sys.executable if request.param == "current" else os.environ.get("TRUSTYGEN_TEST_OLD_PYTHON")
    if not python:
        pytest.skip("TRUSTYGEN_TEST_OLD_PYTHON names no Python 3.4")
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen([python, "-B", "-c", SERVE], stdin=theirs, cwd=Path(exec_server.__file__).parent)
    with ours:
        yield ours
    assert server.wait(60) == 0


def run(connection, *arguments, **options):
    output = {STDOUT: bytearray(), STDERR: bytearray()}
    status = run_command(connection, arguments, lambda kind, data: output[kind].extend(data), **options)
    return status, bytes(output[STDOUT]), bytes(output[STDERR])


def test_arguments_streams_and_status_pass_unchanged(connection):
    word = os.fsdecode("é $HOME '\n".encode() + b"\xff")
    done = run(connection, "sh", "-c", 'printf %s "$1"; echo oops >&2; exit 7', "sh", word)
    assert done == (7, os.fsencode(word), b"oops\n")


@pytest.mark.parametrize(("program", "echoes"), [("cat", True), ("true", False)])
def test_large_input_is_passed_on_whether_or_not_it_is_read(connection, tmp_path, program, echoes):
    data = random.Random(0).randbytes(3 << 20)
    (tmp_path / "input").write_bytes(data)
    with (tmp_path / "input").open("rb") as stdin:
        assert run(connection, program, stdin=stdin.fileno()) == (0, data if echoes else b"", b"")


def test_a_signal_gives_the_shells_status(connection):
    assert run(connection, "sh", "-c", "kill -9 $$")[0] == 137


def test_a_window_gives_a_controlling_terminal(connection):
    assert run(connection, "sh", "-c", "stty size </dev/tty", window=(31, 97)) == (0, b"31 97\r\n", b"")


def test_a_command_ends_when_its_client_leaves(connection):
    def leave(kind, data):
        raise InterruptedError(int(data))

    with pytest.raises(InterruptedError) as caught:
        run_command(connection, ["sh", "-c", "echo $$; exec sleep 600"], leave)
    connection.close()
    until(lambda: not Path(f"/proc/{caught.value.args[0]}").exists())
