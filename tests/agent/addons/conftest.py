"""A folder that stands for a master, whose agent talks to a real API server. No controller or kubelet runs."""

import base64
import json
import os
import shutil
import subprocess

import pytest
import yaml

import trustygen
from tests.compiler.plan.test_coredns import api  # noqa: F401 (a fixture)
from tests.lab.deep.real import binaries_folder
from trustygen.agent.addons import passes
from trustygen.agent.addons.addon_states import read_states
from trustygen.agent.addons.applier import listed_addons
from trustygen.agent.base.machine import PKI, Machine
from trustygen.agent.base.system import Clock
from trustygen.agent.clients.kube import Api


class SetClock(Clock):
    now = 10

    def uptime(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class Master:
    def __init__(self, project, root, minor, kubeconfig):
        self.project, self.root, self.minor, self.kubeconfig = project, root, minor, kubeconfig
        self.clock, self.settings = SetClock(), {}
        config = yaml.safe_load(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self.settings["LOCAL_API"] = cluster["server"]
        self.write(f"{PKI}/ca.crt", base64.b64decode(cluster["certificate-authority-data"]))
        self.write(f"{PKI}/addon-manager.crt", base64.b64decode(user["client-certificate-data"]))
        self.write(f"{PKI}/addon-manager.key", base64.b64decode(user["client-key-data"]))
        self.api = Api.as_admin(self.machine)

    @property
    def machine(self):
        machine = Machine(str(self.root), self.clock)
        machine.settings |= self.settings
        return machine

    def write(self, path, content):
        (self.root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path[1:]).write_bytes(content)

    def install(self, *addons, leads=True, **spec):
        """Update to these add-ons, each an entry of the spec or a list of objects, and return their states."""
        entries = list(addons)
        for number, objects in enumerate(addons):
            if isinstance(objects, list):
                self.project.write(f"{number}.yaml", yaml.safe_dump_all(objects).encode())
                entries[number] = {"file": f"{number}.yaml", "template": False}
        system = {"os": "noble" if self.minor > 23 else "trusty", "kubernetes": f"1.{self.minor}"}
        network = {"services": "10.0.0.0/24", "nodes": "10.1.0.0/20"}  # the API server's own default
        self.project.spec(json.dumps({**system, "network": network, "prune_addons": True, "addons": entries, **spec}))
        for file in trustygen.build(role="master").bundles[0].files:
            self.write(file.path, file.content)
        self.write("/etc/kubernetes/admin.kubeconfig", self.kubeconfig.read_bytes())
        passes.install(self.machine, leads)
        return self.states

    def keep(self):
        passes.keep(self.machine)
        return self.states

    def reboot(self):
        shutil.rmtree(self.root / "run")
        passes.install(self.machine, True)

    @property
    def states(self):
        """The rows of the user's add-ons. Ours must be applied."""
        rows, users = read_states(self.machine), {each.name for each in listed_addons(self.machine)[0] if each.is_users}
        assert [row["state"] for row in rows if row["name"] == "coredns"] == ["applied"] or not rows, rows
        return [row for row in rows if row["name"] in users]

    def kubectl(self, arguments):
        command = ["kubectl", f"--kubeconfig={self.kubeconfig}", *arguments.split()]
        subprocess.run(command, check=True, capture_output=True)


@pytest.fixture
def master(api, project, tmp_path, monkeypatch):  # noqa: F811
    _, minor, folder = api
    monkeypatch.setenv("PATH", f"{binaries_folder()}/1.{minor}/bin{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))  # for kubectl's cache
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # slow on a busy disk
    master = Master(project, tmp_path / "root", minor, folder / "kubeconfig")
    master.install()  # which prunes what the last test made
    return master
