from datetime import datetime, timedelta, timezone

import pytest

from tests.cluster.status.reports import report_text
from trustygen.cluster.gce.compute import Compute
from trustygen.lab.localcloud.compute.server import ComputeServer
from trustygen.lab.localcloud.machines import Machine

ENABLED = {"enable-guest-attributes": "TRUE"}


class Cloud:
    def __init__(self, server):
        self.server = server
        self.compute = Compute("local-project", "us-central1-b", server.url)

    def add(self, name, *report, started=3600, wants="r1", **options):
        """A machine of the cluster `demo`, with this report if there is one."""
        kube_env = f"TRUSTYGEN_FORMAT: '1'\nRELEASE_ID: '{wants}'\n"
        machine = self.server.machines.add(Machine(name, metadata={**ENABLED, "kube-env": kube_env}))
        start = (datetime.now(timezone.utc) - timedelta(seconds=started)).isoformat(timespec="milliseconds")
        self.server.set_fields(name, labels={"trustygen-cluster": "demo"}, lastStartTimestamp=start)
        if report:
            self.publish(name, *report, **options)
        return machine

    def publish(self, name, *report, **options):
        self.server.machines.get(name).guest_attributes["trustygen/report"] = report_text(*report, **options)


@pytest.fixture
def cloud(monkeypatch):
    with ComputeServer() as server:
        monkeypatch.setenv("TRUSTYGEN_COMPUTE_ENDPOINT", server.url)
        yield Cloud(server)


@pytest.fixture
def demo(project, cloud):
    project.spec("name: demo\ngce: {project: local-project, zone: us-central1-b}\n")
    return project
