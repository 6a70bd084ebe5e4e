"""Servers and programs that tests run on loopback, and waiting for them."""

import contextlib
import socket
import subprocess
import threading
import time
from http.server import ThreadingHTTPServer


def free_port():
    """A port for a program to listen on. It is left in TIME_WAIT, so the kernel gives it to nobody else meanwhile."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def until(probe):
    """The first true value of `probe()`."""
    deadline = time.monotonic() + 120
    while not (result := probe()):
        assert time.monotonic() < deadline, probe
        time.sleep(0.1)
    return result


@contextlib.contextmanager
def running(folder, *command):
    """Run a program in `folder`, which gets its output as PROGRAM.log."""
    with (folder / f"{command[0].name}.log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def http_server(handler, tls=None):
    """The server has its `url`. `tls` is a server's SSLContext."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
