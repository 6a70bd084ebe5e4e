"""Saving a snapshot of a large database, and backing it up: backup.py ETCD [MEGABYTES [PYTHON]].

It times the agent, under PYTHON, against the etcdctl beside ETCD, both over TLS. Then it gives the agent's peak memory
while it encrypts and decrypts. The bucket is left out, as curl does the transfers from and to files.
"""

import base64
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trustygen
from trustygen.agent.base.system import Clock
from trustygen.agent.clients.web import Client, Unreachable, tls_context

ROUNDS = 5
# For Python 3.4. Its arguments are the folder and the URL.
SAVE = """
import sys, time
from agent.clients import web
from agent.datastore import etcd
folder, url = sys.argv[1:]
context = web.tls_context(folder + "/crt", folder + "/crt", folder + "/key")
etcd.client, etcd._is_listening = lambda machine: web.Client(url, context), lambda: True
snapshot = folder + "/snapshot"
etcd.save_snapshot(None, snapshot)
"""
BACK_UP = """
from agent.backup import archive, revision
name, sealed, keys = "20260101T000000Z-00000000", folder + "/sealed", archive.Keys(b"-----A-----a2V5-----A-----")
archive.seal(keys, {"id": name, "kubernetes": "", "etcd": "", "encryption": ""}, snapshot, sealed)
archive.digest_of(sealed, "md5")
with open(snapshot, "wb") as stream:
    stream.writelines(archive.unseal(keys, archive.verify(keys, sealed, name), sealed))
assert revision.bump(snapshot, time.time())
status = open("/proc/self/status").read().split()
print("peak memory of a backup and its unpacking:", int(status[status.index("VmHWM:") + 1]) // 1000, "MB")
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def processor_seconds(server):
    """Of our children that have ended, and of etcd."""
    fields, times = Path(f"/proc/{server.pid}/stat").read_text().split(), os.times()
    return times.children_user + times.children_system, sum(map(int, fields[13:15])) / os.sysconf("SC_CLK_TCK")


def measure(command, server, folder):
    Path(folder, "snapshot").unlink(missing_ok=True)
    before = time.monotonic(), *processor_seconds(server)
    subprocess.run(command, check=True, capture_output=True, cwd=Path(trustygen.__file__).parent)
    return [end - start for start, end in zip(before, (time.monotonic(), *processor_seconds(server)), strict=True)]


def fill(client, megabytes):
    def is_up():
        try:
            return client.request("GET", "/health")[0] == 200
        except Unreachable:
            return False

    assert Clock().wait_until(60, is_up)
    value = base64.b64encode(os.urandom(10**6)).decode()
    for number in range(megabytes):
        if int(json.loads(client.request("POST", "/v3/maintenance/status", b"{}")[1])["dbSize"]) >= megabytes * 10**6:
            break
        body = json.dumps({"key": f"{number:08}", "value": value}).encode()
        assert client.request("POST", "/v3/kv/put", body, 120)[0] == 200
    client.request("POST", "/v3/kv/compaction", b'{"revision": 1, "physical": true}', 120)


def compare(commands, server, folder):
    rounds = [[measure(command, server, folder) for command in commands.values()] for _ in range(ROUNDS)]
    print(f"{Path(folder, 'snapshot').stat().st_size / 1e6:.0f} MB, medians of {ROUNDS} rounds in turn")
    medians = [list(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]
    for name, (wall, own, served) in zip(commands, medians, strict=True):
        print(f"{name}: {wall:.1f} s; processor {own:.1f} s, and {served:.1f} s in etcd")
    theirs, ours = medians
    print(f"ratio: {ours[0] / theirs[0]:.2f}; processor, with etcd's, {sum(ours[1:]) / sum(theirs[1:]):.2f}")


def main(program, megabytes="500", python=sys.executable):
    with tempfile.TemporaryDirectory() as folder:
        url, crt, key = f"https://127.0.0.1:{free_port()}", f"{folder}/crt", f"{folder}/key"
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/O=benchmark"]
        request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", crt]
        subprocess.run(request, check=True, capture_output=True)
        flags = [f"--listen-client-urls={url}", f"--advertise-client-urls={url}", "--snapshot-count=50"]
        flags += [f"--listen-peer-urls=http://127.0.0.1:{free_port()}", f"--quota-backend-bytes={2**33}"]
        flags += [f"--cert-file={crt}", f"--key-file={key}", f"--trusted-ca-file={crt}", "--client-cert-auth"]
        etcdctl = [Path(program).with_name("etcdctl"), f"--endpoints={url}", f"--cacert={crt}", f"--cert={crt}"]
        etcdctl += [f"--key={key}", "snapshot", "save", f"{folder}/snapshot"]
        with subprocess.Popen([program, *flags], cwd=folder, stderr=subprocess.DEVNULL) as server:
            try:
                fill(Client(url, tls_context(crt, crt, key)), int(megabytes))
                compare({"etcdctl": etcdctl, "agent": [python, "-EB", "-c", SAVE, folder, url]}, server, folder)
                command = [python, "-EB", "-c", SAVE + BACK_UP, folder, url]
                subprocess.run(command, check=True, cwd=Path(trustygen.__file__).parent)
            finally:
                server.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
