"""Three masters' releases in folders, each with a real etcd and the agent's own server, on loopback addresses.

kubelet and the runtime are stood in for: tests/boot/test_masters.py has the real ones.
"""

import base64
import os
import random
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv4Address
from pathlib import Path

import yaml

from trustygen.agent.base.machine import ETCD_LINES, MASTER_DISK, PKI, RUN, STATE, Machine
from trustygen.agent.base.system import read_text, write_file
from trustygen.agent.clients.runtime import Container
from trustygen.agent.clients.web import Unreachable
from trustygen.agent.datastore import etcd, peers, seat
from trustygen.agent.datastore.member import Member
from trustygen.agent.health.gate import Look
from trustygen.agent.monitor.membership import Membership
from trustygen.cluster.secrets.throwaway import throwaway_secrets
from trustygen.compiler.emit.release import make_bundle
from trustygen.compiler.plan.planner import plan_group
from trustygen.lab.deep.credentials import pki_files
from trustygen.lab.deep.launches import Identity


class Master:
    """It is also its agent's init system and runtime."""

    def __init__(self, root, program, cluster, group, secrets):
        self.root, self.program, self.name, self.address = root, program, group.name, str(group.address)
        self.process = self.manifest = self.server = None
        self.created = 0
        self.ignores_manifest = False  # until kubelet restarts
        bundle = make_bundle(cluster, plan := plan_group(cluster, group))
        for file in bundle.files:
            for folder in ("", f"{STATE}/releases/{bundle.release_id}/files"):
                write_file(f"{root}{folder}{file.path}", file.content)
        for name, content in pki_files(secrets, plan, Identity(self.name, self.address)).items():
            write_file(f"{root}{PKI}/{name}", content)
        for path, text in {f"{STATE}/current": bundle.release_id, f"{RUN}/starts/kubelet": "1\n"}.items():
            write_file(f"{root}{path}", text)
        self.disk = Path(f"{root}{MASTER_DISK}")
        (self.disk / "etcd").mkdir(0o700, parents=True)
        self.machine = Machine(str(root))
        self.member = Member(self.machine)

    def power_on(self):
        etcd.prepare(self.machine)
        self.membership, self.server = Membership(self.machine, self, self), peers.server_for(self.machine)
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()

    def power_off(self):
        self.stop("etcd")
        if self.server:
            self.server.shutdown()
            self.server.server_close()
            self.server = None

    def work(self):
        with suppress(Unreachable):
            self.membership.work()
        if not self.ignores_manifest:
            self._follow_manifest()

    def restart(self, job):
        write_file(self.machine.path(RUN, "starts", job), "1\n2\n")
        self.ignores_manifest = False

    def _follow_manifest(self):
        manifest = read_text(self.machine.path(etcd.MANIFEST))
        if manifest != self.manifest or (self.process and self.process.poll() is not None):
            self.stop("etcd")
        if manifest and not self.process:
            words = yaml.safe_load(manifest)["spec"]["containers"][0]["command"][1:]
            places = {"https://127.0.0.1:2379,": "", "127.0.0.1": self.address}
            places |= {"/var/lib/etcd": f"{self.disk}/etcd", PKI: f"{self.root}{PKI}"}
            for old, new in places.items():
                words = [word.replace(old, new) for word in words]
            with (self.root / "etcd.log").open("ab") as log:
                self.process, self.manifest = subprocess.Popen([self.program, *words], stderr=log), manifest
                self.created = time.time()

    def containers(self, namespace, pod):
        state = "running" if self.process else "exited"
        return [Container("etcd", "u", "etcd", 0, state, self.created)] if pod == "etcd-" and self.created else []

    def stop(self, name, grace=None):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    @property
    def verdict(self):
        return next((part.verdict for part in self.membership.judge(Look(installing=False))), None)

    @property
    def line(self):
        """The fields of its report's line: name, cluster, leader, voters, learners, size, used, quota and alarm."""
        return read_text(self.machine.path(ETCD_LINES)).split()[1:]

    @property
    def seat(self):
        return seat.Seat.read(self.machine)

    def put(self, key, value):
        self.member.call("kv/put", key=encoded(key), value=encoded(value))

    def get(self, key):
        found = self.member.call("kv/range", key=encoded(key)).get("kvs", ())
        return next((base64.b64decode(item["value"]).decode() for item in found), None)


class Trio(list):
    def __init__(self, folder, program, cluster):
        base = IPv4Address(f"127.{os.getpid() % 250 + 1}.{random.randrange(256)}.1")
        addresses = {"address": base, "second_address": base + 1, "third_address": base + 2}
        cluster = replace(cluster, master=replace(cluster.master, **addresses))
        secrets = throwaway_secrets(cluster, folder / "keys/secrets")
        super().__init__(Master(folder / group.name, program, cluster, group, secrets) for group in cluster.masters)

    def until(self, condition, seconds=120):
        """Let the masters that are on work."""
        deadline = time.monotonic() + seconds
        while True:
            for master in (master for master in self if master.server):
                master.work()
            if condition():
                return
            assert time.monotonic() < deadline, [master.verdict and master.verdict.message for master in self]
            time.sleep(0.1)

    def rounds(self, count):
        left = iter(range(count - 1, -1, -1))
        self.until(lambda: not next(left))

    def settle(self):
        def is_whole():
            return all(master.line[3:4] == ["master,master-2,master-3"] and not master.verdict for master in self)

        self.until(lambda: is_whole() and len({tuple(master.line[1:3]) for master in self}) == 1)


def encoded(text):
    return base64.b64encode(text.encode()).decode()
