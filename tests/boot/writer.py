"""A client that writes numbered objects for as long as it runs, as a node would reach the API."""

import itertools
import threading
from contextlib import contextmanager, suppress

import requests

from tests.boot.cluster import until
from trustygen.cluster.kube.client import KubeClient
from trustygen.lab import linux

_MAPS = "/api/v1/namespaces/default/configmaps"
_PATIENCE, _PAUSE = 2, 0.2


class Writer:
    """It keeps its connection while admin.kubeconfig stays the same, and tries the next number after any failure."""

    def __init__(self, fleet, label):
        self.fleet, self.label = fleet, label
        self.server = fleet.rehearsal.cluster.api_server  # may be changed at any time
        self.acknowledged = []
        self._ending = threading.Event()

    @property
    def _kubeconfig(self):
        return self.fleet.rehearsal.secrets().kubeconfig(self.server, "kubernetes")

    def run(self):
        numbers, path = itertools.count(), self.fleet.sandbox.secrets / "admin.kubeconfig"
        with linux.in_network_of(self.fleet.sandbox._call("pid")):
            while not self._ending.is_set():
                present = path.read_bytes()
                with KubeClient.from_kubeconfig(self._kubeconfig) as client:
                    while path.read_bytes() == present and not self._ending.wait(_PAUSE):
                        self._write(client, next(numbers))

    def _write(self, client, number):
        body = {"metadata": {"name": f"{self.label}-{number}", "labels": {"writer": self.label}}}
        with suppress(requests.RequestException):
            if client._session.post(self.server + _MAPS, json=body, timeout=_PATIENCE).status_code == 201:
                self.acknowledge(number)

    def acknowledge(self, number):
        self.acknowledged.append(number)

    def await_writes(self, count=25):
        wanted = len(self.acknowledged) + count
        until(lambda: len(self.acknowledged) >= wanted, what=f"{count} writes")

    @contextmanager
    def running(self):
        """Write before, throughout and after the block."""
        thread = threading.Thread(target=self.run, daemon=True)
        thread.start()
        try:
            self.await_writes(5)
            yield self
            self.await_writes()
        finally:
            self._ending.set()
            thread.join()

    def lost(self):
        with self.fleet.sandbox.entered(), KubeClient.from_kubeconfig(self._kubeconfig, self.server) as client:
            stored = {item["metadata"]["name"] for item in client.items(_MAPS, labelSelector=f"writer={self.label}")}
        return [number for number in self.acknowledged if f"{self.label}-{number}" not in stored]


@contextmanager
def writing(fleet, label):
    """Write throughout the block. No acknowledged write may be lost."""
    with Writer(fleet, label).running() as writer:
        yield writer
    assert writer.lost() == []
