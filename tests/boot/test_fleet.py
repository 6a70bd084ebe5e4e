"""The steps of `up` that rest on what real machines do: storing secrets, reporting, and ending evicted pods."""

import pytest

from tests.boot.cluster import until
from trustygen.cluster.deploy.master import find_master
from trustygen.cluster.deploy.scrub import scrub
from trustygen.cluster.fleet.drain import Drainer
from trustygen.cluster.fleet.waiting import Waiter
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.secrets.store import renew_secrets
from trustygen.compiler.downloads import image_for
from trustygen.progress import SILENT

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]

POD = "/api/v1/namespaces/default/pods/tenant"


def test_a_renewal_is_awaited_and_scrubbed_and_a_node_is_drained(rehearse):
    booted = rehearse("os: bookworm")
    sandbox, rehearsal = booted.sandbox, booted.rehearsal
    cluster = rehearsal.cluster

    renew_secrets(cluster, sandbox.secrets)
    secrets = rehearsal.secrets()
    assert booted.inject("master")[0].effect == "in-place"
    with sandbox.entered():
        compute = Compute(sandbox.project, sandbox.zone)
        Waiter(compute, 300, SILENT).updated(
            "master", rehearsal.bundle_for("master").release_id, secrets.metadata_value(cluster, cluster.masters[0])
        )
        assert scrub(compute, cluster, secrets, instance="master")
        assert find_master(compute, cluster).version == cluster.kubernetes
    assert booted.inject("master")[0].changed == ()

    booted.wait()
    with booted.kube() as kube:
        containers = [{"name": "pause", "image": image_for("pause", cluster.kubernetes)}]
        kube.post(POD.rpartition("/")[0], {"metadata": {"name": "tenant"}, "spec": {"containers": containers}})
        until(lambda: kube.get(POD)["status"]["phase"] == "Running")
        drainer = Drainer(kube, cluster.kubernetes, 120, SILENT)
        assert drainer.ready_nodes("default") == {"node"}
        drainer.retire(["node"])
        assert (kube.find(POD), kube.find("/api/v1/nodes/node")) == (None, None)
