"""A master's release in a folder, with the real etcd, etcdctl, curl and openssl, and Google's stand-ins.

kubelet and the runtime are stood in for: tests/boot/test_backups.py has the real ones.
"""

import base64
import json
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.loopback import free_port
from trustygen.agent.backup.worker import Worker
from trustygen.agent.base.machine import BACKUP_LINES, MASTER_DISK, RUN, STATE, Machine
from trustygen.agent.base.system import Clock, read_text, write_file
from trustygen.agent.clients.runtime import Container
from trustygen.agent.clients.web import Client, Unreachable
from trustygen.agent.datastore import etcd
from trustygen.cluster.deploy.backup_request import Request


class SkippingClock(Clock):
    ahead = jump = 0

    def time(self):
        return super().time() + self.ahead + self.jump

    def uptime(self):
        return super().uptime() + self.ahead

    def sleep(self, seconds):
        super().sleep(min(seconds, 0.05))


class Master:
    """It is also the worker's init system, runtime and API server."""

    def __init__(self, root, programs, bundle, secrets_value, instance, storage_url):
        self.root, self.programs, self.instance, self.process = root, programs, instance, None
        self.url, self.client = (url := f"http://127.0.0.1:{free_port()}"), Client(url)
        for file in bundle.files:
            for folder in ("", f"{STATE}/releases/{bundle.release_id}/files"):
                write_file(f"{root}{folder}{file.path}", file.content)
        for path, text in {
            f"{STATE}/current": bundle.release_id,
            f"{STATE}/facts.env": "NODE_NAME=m\n",
            f"{STATE}/kube-env": bundle.metadata(storage_url)["kube-env"],
            f"{RUN}/starts/kubelet": "1\n",
            f"{MASTER_DISK}/secrets": secrets_value,
            "/opt/trustygen/job.sh": "",
        }.items():
            write_file(f"{root}{path}", text)
        self.disk = Path(f"{root}{MASTER_DISK}")
        (self.disk / "etcd").mkdir(0o700)
        self.machine = Machine(str(root), SkippingClock())
        self.restart_worker()

    def restart_worker(self):
        self.worker = Worker(self.machine, self, self)

    def work(self, later=1):
        """The report's lines, by their first word."""
        self.machine.clock.ahead += later
        self.worker.work()
        return dict(line.split(" ", 1) for line in read_text(self.machine.path(BACKUP_LINES)).splitlines())

    def ask(self, action, backup="", **fields):
        """The answer's state, code and message."""
        self.instance.metadata |= Request(action, backup, **fields).metadata
        return self.work()["backup-request"].split(" ", 3)[1:]

    def call(self, path, **body):
        return json.loads(self.client.request("POST", f"/v3/{path}", json.dumps(body).encode())[1])

    def put(self, key, value):
        return int(self.call("kv/put", key=encoded(key), value=encoded(value))["header"]["revision"])

    def get(self, key):
        return next(
            (base64.b64decode(kv["value"]).decode() for kv in self.call("kv/range", key=encoded(key)).get("kvs", ())),
            None,
        )

    def found(self, uid):
        self.start("kubelet")
        self.put("uid", uid)

    def answers(self, path):
        with suppress(Unreachable):
            return self.client.request("GET", "/health")[0] == 200
        return False

    def send(self, method, path):
        return {"metadata": {"uid": self.get("uid")}}

    def start(self, job):
        if self.process is None and Path(self.machine.path(etcd.MANIFEST)).exists():
            urls = [f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"]
            urls.append(f"--listen-peer-urls=http://127.0.0.1:{free_port()}")
            command = [self.programs / "etcd", "--name=master", f"--data-dir={self.disk}/etcd", *urls]
            with (self.root / "etcd.log").open("ab") as log:
                self.process = subprocess.Popen(
                    [*command, "--heartbeat-interval=20", "--election-timeout=200"], stderr=log
                )
            assert Clock().wait_until(60, lambda: self.answers(""))

    def stop(self, name, grace=None):
        if name == "etcd" and self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def containers(self, namespace, pod):
        if pod == "etcd-m" and self.process:
            return [Container("etcd", "u", "etcd", 0, "running", 0)]
        if not pod.startswith("etcd-restore"):
            return []
        spec = json.loads((self.root / f"etc/kubernetes/manifests/{pod[:-2]}.manifest").read_text())["spec"]
        program, *words = spec["containers"][0]["command"]
        folder, found = f"{self.root}{spec['volumes'][0]['hostPath']['path']}", Container(pod, "u", "c", 0, "exited", 0)
        command = [self.programs / Path(program).name, *(word.replace("/restore/", folder + "/") for word in words)]
        done = subprocess.run(["env", *command], capture_output=True, text=True)
        found.exit_code, found.error = done.returncode, done.stderr
        return [found]

    def log(self, container):
        return ""


def encoded(text):
    return base64.b64encode(text.encode()).decode()
