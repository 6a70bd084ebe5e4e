"""A local project whose machines report as real ones do, and a spec that aims at it."""

import functools
import itertools
import json
import time
from pathlib import Path

import pytest

from tests.cluster.fleet.discovery import StrictComputeServer, StrictSecretManagerServer, StrictStorageServer
from trustygen.cluster.secrets.value import value_digest
from trustygen.compiler.emit.kube_env import KubeEnv
from trustygen.lab.localcloud.buckets import WRITER_ROLE
from trustygen.lab.localcloud.machines import DEFAULT_SERVICE_ACCOUNT, STORAGE_WRITE_SCOPE, Machine, Machines

PROJECT, ZONE = "local-project", "us-central1-b"
SPEC = f"""
name: demo
os: noble
kubernetes: "1.33"
gce:
  project: {PROJECT}
  zone: {ZONE}
  bucket: gs://bucket/prefix
  egress: nat
pools:
  web: {{size: 3}}
"""
OWN_ACCOUNT = f"--set=gce.service_account={DEFAULT_SERVICE_ACCOUNT}"


@functools.cache
def discovery():
    package = pytest.importorskip("googleapiclient", reason="google-api-python-client has the discovery document")
    return json.loads((Path(package.__file__).parent / "discovery_cache/documents/compute.v1.json").read_bytes())


class Cloud:
    def __init__(self):
        self.storage = StrictStorageServer()
        self.bucket = self.storage.create_bucket("bucket")
        self.bucket.viewers.add(f"serviceAccount:{DEFAULT_SERVICE_ACCOUNT}")
        self.bucket.bindings[WRITER_ROLE] = set(self.bucket.viewers)
        self.machines = Machines()
        self.compute = StrictComputeServer(discovery(), self.machines, project=PROJECT, zone=ZONE)
        self.compute.page_size = 2
        self.storage.accounts = self.compute.accounts
        self.secret_manager = StrictSecretManagerServer(self.machines, self.compute.accounts)
        self.compute.instances.on_boot = self.boot
        self.compute.instances.on_metadata = self.update
        self.fails = lambda machine: False  # whether the release in its metadata fails its gate
        self.readiness = lambda machine: "ok node -"  # what it says of its Node
        self.events = []
        self.retiring = {}  # the instances' ids of Nodes that were drained and not yet deleted
        self._running, self._stored, self._rejected = {}, {}, {}
        self._moments = itertools.count(2)

    def add(self, name, **fields):
        """A running instance that somebody else made, fit to be the master unless `fields` say otherwise."""
        fit = {"address": "10.0.0.10", "alias_range": "10.64.0.0/24", "disks": ("boot", "master-pd")}
        fit["scopes"] = (STORAGE_WRITE_SCOPE,)
        return self.machines.add(Machine(name, **fit | fields))

    def boot(self, machine):
        if kube_env := KubeEnv.parse(machine.metadata.get("kube-env", "")):
            self.events.append(("boot", machine.name))
            self._running[machine.name] = kube_env
            self.report(machine, "failed kubelet kubelet-exited it exits" if self.fails(machine) else "ready gate -")

    def update(self, machine):
        if machine.name not in self._running:
            return
        kube_env = KubeEnv.parse(machine.metadata["kube-env"])
        offer = kube_env, machine.metadata.get("trustygen-retry"), machine.metadata.get("kube-secrets")
        if self._rejected.get(machine.name) == offer:
            return
        if self.fails(machine):
            self._rejected[machine.name], ended = offer, next(self._moments)
            step = f"step kube-update failed 1 {ended} update-rolled-back {kube_env.release_id} failed its gate"
            self.report(machine, "ready gate -", step)
            return
        self._rejected.pop(machine.name, None)
        if kube_env != self._running[machine.name]:
            self.events.append(("update", machine.name))
        self._running[machine.name] = kube_env
        self.report(machine, "ready gate -")

    def report(self, machine, state, *lines):
        if "kube-secrets" in machine.metadata:
            self._stored[machine.name] = value_digest(machine.metadata["kube-secrets"])
        running = self._running[machine.name]
        machine.guest_attributes["trustygen/report"] = "\n".join(
            [
                "trustygen-report 1",
                f"time {int(time.time())} 50",
                "boot 11111111-1111-1111-1111-111111111111",
                f"release {running.release_id}",
                f"kubernetes {running.kubernetes_version}",
                f"role {running.role} {running.pool or '-'}",
                "heartbeat 600",
                f"stored {self._stored.get(machine.name, '-')}",
                f"state {state}",
                f"readiness {self.readiness(machine)}",
                *lines,
                "end",
            ]
        )

    @property
    def master(self):
        return self.machines.get("demo-master")

    def nodes(self, pool="web"):
        return [machine for machine in self.machines if machine.name.startswith(f"demo-pool-{pool}-")]

    def resources(self, kind):
        return {resource["name"]: resource for resource in self.compute.store.of_kind(kind)}

    def resource_names(self):
        return sorted("/".join(path.split("/")[-2:]) for path in self.compute.store.resources)

    def seen(self, event):
        return [name for kind, name in self.events if kind == event]


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def outcome(report):
    return report["status"], *codes(report)
