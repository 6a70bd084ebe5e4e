"""A client that writes numbered objects for as long as it runs, as a node would reach the API."""

import itertools
import os
import threading
import time
from contextlib import contextmanager, suppress

import requests

from trustygen.cluster.kube.client import KubeClient
from trustygen.lab.deep import linux

_MAPS = "/api/v1/namespaces/default/configmaps"
_PATIENCE, _PAUSE = 2, 0.2


class Writer:
    """It keeps its connection, and tries the next number after any failure."""

    def __init__(self, fleet, label):
        self.fleet, self.label = fleet, label
        self.server = fleet.rehearsal.cluster.api_server  # may be changed at any time
        self.acknowledged = {}  # the time, by number
        self._kubeconfig = fleet.rehearsal.secrets().kubeconfig(self.server, "kubernetes")
        self._ending = threading.Event()

    def run(self):
        hub = self.fleet.sandbox._call("pid")
        with linux.in_network_of(hub), KubeClient.from_kubeconfig(self._kubeconfig) as client:
            for number in itertools.count():
                if self._ending.wait(_PAUSE):
                    return
                body = {"metadata": {"name": f"{self.label}-{number}", "labels": {"writer": self.label}}}
                with suppress(requests.RequestException):
                    if client._session.post(self.server + _MAPS, json=body, timeout=_PATIENCE).status_code == 201:
                        self.acknowledged[number] = time.monotonic()

    def await_writes(self, count=25, timeout=90):
        wanted, deadline = len(self.acknowledged) + count, time.monotonic() + timeout
        while len(self.acknowledged) < wanted:
            assert time.monotonic() < deadline, f"no {count} writes in {timeout} s"
            time.sleep(_PAUSE)

    @property
    def longest_pause(self):
        return max(later - earlier for earlier, later in itertools.pairwise(self.acknowledged.values()))

    def lost(self):
        with self.fleet.sandbox.entered(), KubeClient.from_kubeconfig(self._kubeconfig, self.server) as client:
            stored = {item["metadata"]["name"] for item in client.items(_MAPS, labelSelector=f"writer={self.label}")}
        return [number for number in self.acknowledged if f"{self.label}-{number}" not in stored]


@contextmanager
def writing(fleet, label):
    """Write throughout the block. No acknowledged write may be lost, and no pause be longer than that."""
    writer, started = Writer(fleet, label), time.monotonic()
    thread = threading.Thread(target=writer.run, daemon=True)
    thread.start()
    try:
        writer.await_writes(5)
        yield writer
        writer.await_writes()
    finally:
        writer._ending.set()
        thread.join()
    took, count, lost = time.monotonic() - started, len(writer.acknowledged), writer.lost()
    figures = f"{count} writes in {took:.0f} s, {len(lost)} lost, longest pause {writer.longest_pause:.1f} s"
    print(f"\n{label} on {fleet.spec['os']}: {figures}, at a load of {os.getloadavg()[1]:.0f}")
    assert lost == []
    assert writer.longest_pause < 15
