"""The saltbase tree of Kubernetes 1.9, unmodified, with the real 1.9 binaries under upstart."""

import json

import pytest

from tests.boot.cluster import until
from tests.boot.old_proxy import run_kube_proxy
from tests.compiler.saltbase.trees import outside_trees

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]


def ready_nodes(cluster):
    done = cluster.run("master", "kubectl get nodes --output json")
    nodes = json.loads(done.stdout)["items"] if done.returncode == 0 else []
    conditions = {node["metadata"]["name"]: node["status"]["conditions"] for node in nodes}
    return {name for name, own in conditions.items() if any((c["type"], c["status"]) == ("Ready", "True") for c in own)}


@pytest.mark.parametrize("checkout", outside_trees("v1.9*"))
def test_a_healthy_control_plane_and_a_ready_node(rehearse, checkout):
    spec = f"kubernetes: '1.9'\nmanifests: '{checkout}'\n"
    cluster = rehearse(spec)
    until(lambda: ready_nodes(cluster) == {"master", "node"}, what="two Ready nodes")

    with cluster.kube() as kube:
        statuses = {
            s["metadata"]["name"]: s["conditions"][0]["status"] for s in kube.items("/api/v1/componentstatuses")
        }
        assert statuses == dict.fromkeys(("scheduler", "controller-manager", "etcd-0", "etcd-1"), "True")
        until(lambda: kube.get("/api/v1/namespaces/default/secrets")["items"], what="a service account's token")
    run_kube_proxy(cluster)
    through_kube_proxy = "curl -ks -m 2 -o /dev/null -w '%{http_code}' https://10.96.0.1/api"
    until(lambda: cluster.run("node", through_kube_proxy).stdout in ("401", "403"), what="the API's Service")

    cluster.reboot("master", "node", power_cut=True)
    cluster.wait()
    until(lambda: ready_nodes(cluster) == {"master", "node"}, what="two Ready nodes again")
