"""A built release in a folder that stands for a machine, with a clock that the case sets. Written for Python 3.4.

The init system and the runtime are stood in for at the agent's own interfaces; the boot tests have the real ones.
"""

import base64
import hashlib
import json
import os
import shutil
import tempfile
import threading
import time
import unittest
from unittest import mock

import agent.__main__  # noqa: F401 (every module must load)
from agent.base import records
from agent.base.machine import RUN, STATE, Machine
from agent.base.releases import secrets_path
from agent.base.system import Clock, read_bytes, read_text
from agent.clients.init_system import InitSystem
from agent.clients.runtime import Container, Runtime
from agent.clients.web import HEALTHY, UNHEALTHY, Unreachable
from agent.monitor.service import Monitor

BUILT = os.environ["BUILT"]


def recorded(runtime):
    return json.loads(read_text(os.path.join(os.path.dirname(__file__), "../recorded", runtime + ".json")))


class SetClock(Clock):
    now = 10

    def uptime(self):
        return self.now

    def time(self):
        return time.time() + self.now - SetClock.now

    def sleep(self, seconds):
        self.now += seconds


class Init(InitSystem):
    def __init__(self):
        self.calls, self.pid = [], os.getpid()

    def main_pid(self, job):
        return self.pid

    def start(self, job):
        self.calls.append("start " + job)

    def stop(self, job):
        self.calls.append("stop " + job)

    def restart(self, job):
        self.calls.append("restart " + job)

    def reload(self):
        self.calls.append("reload")

    def is_shutting_down(self):
        return False


class Containers(Runtime):
    def __init__(self):
        super().__init__("", 1)
        self.runs, self.logs, self.calls, self.error = {}, {}, [], None

    def check(self, timeout):
        if self.error:
            raise self.error

    def containers(self, namespace, pod):
        self.check(0)
        return self.runs.get(pod.rpartition("-")[0], [])

    def log(self, container):
        return self.logs[container.id]

    def pid(self, container_id):
        return 0

    def stop(self, container_id, grace_seconds):
        self.calls.append("stop " + container_id)

    def remove_image(self, image):
        self.calls.append("remove " + image)


class MachineCase(unittest.TestCase):
    def setUp(self):
        self.root = tempfile.mkdtemp()
        self.addCleanup(shutil.rmtree, self.root)
        self.clock, self.init = SetClock(), Init()
        self.patch("os.fsync", lambda descriptor: None)  # slow on a busy disk
        self.patch("os.sync", lambda: None)
        self.patch("agent.boot.install.init_system", lambda machine: mock.Mock())
        log = open(self.root + "/log", "w")  # noqa: SIM115
        self.addCleanup(log.close)
        self.patch("sys.stderr", log)
        # Never the host's own.
        for program in ("initctl", "systemctl", "sync"):
            self.write("/opt/kubernetes/bin/" + program, "#!/bin/sh\n", 0o755)

    def patch(self, name, value):
        patcher = mock.patch(name, value)
        patcher.start()
        self.addCleanup(patcher.stop)

    def write(self, path, content, mode=0o644):
        os.makedirs(os.path.dirname(self.root + path), exist_ok=True)
        with open(self.root + path, "wb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
        os.chmod(self.root + path, mode)

    def read(self, path):
        return read_text(self.root + path)

    def keep(self, name, replaced=None):
        """Keep a built release, with `replaced` in place of some files. Returns its id and its files."""
        head, *lines = read_text(os.path.join(BUILT, name, "files.list")).splitlines()
        files, listing = {}, head + "\n"
        for _, mode, readers, path in (line.split(" ", 3) for line in lines):
            content = (replaced or {}).get(path) or read_bytes(os.path.join(BUILT, name, "files" + path))
            files[path] = (content, int(mode, 8))
            listing += " ".join((hashlib.sha256(content).hexdigest(), mode, readers, path)) + "\n"
        release_id = hashlib.sha256(listing.encode()).hexdigest()[:16]
        self.write("{}/releases/{}/files.list".format(STATE, release_id), listing)
        for path, (content, mode) in files.items():
            self.write("{}/releases/{}/files{}".format(STATE, release_id, path), content, mode)
        return release_id, files

    def install(self, name, replaced=None):
        """As after a boot in which every job did its work."""
        release_id, files = self.keep(name, replaced)
        for path, (content, mode) in files.items():
            self.write(path, content, mode)
        self.write("/etc/kubernetes/manifests/kube-proxy.manifest", files["/etc/trustygen/kube-proxy.manifest"][0])
        self.write(STATE + "/current", release_id + "\n")
        self.write(STATE + "/installed", "".join(path + "\n" for path in sorted(files)))
        self.write(STATE + "/facts.env", "NODE_NAME=master\nNODE_ADDRESS=10.0.0.10\nPOD_CIDR=10.64.0.0/24\nMTU=1460\n")
        self.machine = Machine(self.root, self.clock)
        template = self.read("/etc/trustygen/cni.json")
        self.write(self.machine["CNI_CONFIG"], template.replace("@MTU@", "1460").replace("@POD_CIDR@", "10.64.0.0/24"))
        for job in self.machine.jobs:
            self.write(RUN + "/starts/" + job.name, "1\n")
            if not job.is_service:
                records.record(self.machine, job.name, "done")
        return release_id

    def store_secrets(self, files):
        lines = ("{} {}\n".format(name, base64.b64encode(text.encode()).decode()) for name, text in files.items())
        self.write(secrets_path(self.machine)[len(self.root) :], "trustygen-secrets 1\n" + "".join(lines))


class MonitorCase(MachineCase):
    """`down` names the parts whose probes fail."""

    def boot(self, name="master", **settings):
        settings = dict({"MONITOR_DISK_WARNING_PERCENT": 101}, **settings)
        text = read_text(os.path.join(BUILT, name, "files/etc/trustygen/release.env"))
        text += "".join("{}={}\n".format(*item) for item in settings.items())
        self.install(name, {"/etc/trustygen/release.env": text.encode()})
        self.down, self.runtime = set(), Containers()
        for module in ("health.gate", "health.pods", "monitor.healer"):
            self.patch("agent.{}.probe".format(module), self._probe)
        self.patch("agent.nodes.node_controller.kubelet_answers", lambda address, port: "port" not in self.down)
        for pod in (pod for pod in self.machine.pods if pod.component):
            self.run_container(pod.name)
        self.monitor = Monitor(self.machine, self.init, self.runtime)

    def _probe(self, url, timeout, also_healthy=200):
        names = {part.probe: part.name for part in self.machine.jobs + self.machine.pods}
        return UNHEALTHY if names.get(url, "master") in self.down else HEALTHY

    def stop_runtime(self):
        self.runtime.error = Unreachable("connection refused")

    def run_container(self, pod, attempt=0, exit_code=None, log="", uid="u1"):
        identity, state = "{}-{}-{}".format(pod, uid, attempt), "running" if exit_code is None else "exited"
        container = Container(identity, uid, pod, attempt, state, time.time())
        container.exit_code, container.image = exit_code or 0, pod + "-image"
        self.runtime.runs.setdefault(pod, []).append(container)
        self.runtime.logs[identity] = log
        self.await_later_file_time()

    def await_later_file_time(self):
        """A file's time lags behind the clock. After this, what is written counts as later than all before."""
        now = time.time()
        self.write("/tick", "x")
        while os.stat(self.root + "/tick").st_mtime <= now + 0.001:
            time.sleep(0.002)
            self.write("/tick", "x")

    def start(self, job, moment):
        self.write(RUN + "/starts/" + job, self.read(RUN + "/starts/" + job) + "{}\n".format(moment))

    def touch_manifest(self, pod):
        path = "/etc/kubernetes/manifests/" + pod
        self.write(path, read_bytes(self.root + path))

    def look(self, *moments):
        """The report's state line after a look at each moment."""
        for moment in moments or [self.clock.now]:
            self.clock.now = moment
            self.report = self.monitor.look()
            self.await_restarts()
        return self.report.summary

    def await_restarts(self):
        for thread in (thread for thread in threading.enumerate() if thread.name == "restart"):
            thread.join()

    def lines(self, kind):
        return [line.partition(" ")[2] for line in self.report.body() if line.startswith(kind + " ")]

    def warnings(self):
        return {line.split()[0] for line in self.lines("warning")}
