"""A local project whose machines report as real ones do, and a spec that aims at it."""

import functools
import itertools
import json
import time
from pathlib import Path

import pytest

from tests.cluster.fleet.discovery import StrictComputeServer, StrictSecretManagerServer, StrictStorageServer
from trustygen.agent.base.keyring import digest_of
from trustygen.cluster.secrets.sealing import Recipient, seal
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
FAILED = "failed kubelet kubelet-exited it exits"
OWN_ACCOUNT = f"--set=gce.service_account={DEFAULT_SERVICE_ACCOUNT}"


@functools.cache
def discovery():
    package = pytest.importorskip("googleapiclient", reason="google-api-python-client has the discovery document")
    return json.loads((Path(package.__file__).parent / "discovery_cache/documents/compute.v1.json").read_bytes())


masters_key = functools.cache(Recipient)  # making one is slow


def stored_digest(value):
    """trustygen 0.2 could refer a machine to Secret Manager, and it then reported the value that it found there."""
    return value.partition("\nsha256 ")[2][:64] or digest_of(value)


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
        self.publishes_key = True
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
            self.publish_key(machine)
            self.report(machine, FAILED if self.fails(machine) else "ready gate -")

    def publish_key(self, machine):
        if self._running[machine.name].role == "master" and self.publishes_key:
            encoded = b"".join(masters_key().certificate.splitlines()[1:-1])
            machine.write_serial(b"\ntrustygen-sealing-key " + encoded + b"\r\n")

    def secrets_of(self, machine):
        """Those that its metadata offers it."""
        return machine.metadata.get("kube-secrets") or masters_key().open(machine.metadata.get("trustygen-sealed"))

    def update(self, machine):
        if machine.name not in self._running:
            return
        if caller := machine.metadata.get("trustygen-pull"):
            machine.guest_attributes["trustygen-pull/sealed"] = seal(self._stored[machine.name], caller.encode())
        kube_env = KubeEnv.parse(machine.metadata["kube-env"])
        offer = kube_env, machine.metadata.get("trustygen-retry"), self.secrets_of(machine)
        if self._rejected.get(machine.name) == offer:
            return
        if self.fails(machine) and "state failed kubelet" in machine.guest_attributes.get("trustygen/report", ""):
            self.report(machine, FAILED)  # it has nothing to roll back to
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
        self.publish_key(machine)
        self.report(machine, "ready gate -")

    def report(self, machine, state, *lines):
        if offer := self.secrets_of(machine):
            self._stored[machine.name] = offer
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
                f"stored {stored_digest(self._stored[machine.name]) if machine.name in self._stored else '-'}",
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
