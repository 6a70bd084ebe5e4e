"""Running machines change in place, and keep the cluster's data. The tests share a cluster, and run in order."""

import pytest
import yaml

from tests.boot.cluster import BOTH, until
from tests.boot.systems import DEFAULT, SPECS, both
from tests.boot.test_clusters import RECALL, REMEMBER
from trustygen.cluster.deploy.master import find_master
from trustygen.cluster.fleet.drain import Drainer
from trustygen.cluster.fleet.waiting import Waiter
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.secrets.store import renew_secrets
from trustygen.compiler.downloads import image_for
from trustygen.errors import MachineError
from trustygen.progress import SILENT

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]

UPGRADES = {"bookworm": ("1.33", "1.34"), DEFAULT: ("1.22", "1.23")}
CHANGED = "components: {kube-scheduler: {log_level: 3}}\nfiles: [{path: /etc/greeting, content: hello}]"
# It passes every check, and the API server exits on it.
BROKEN = "components: {kube-apiserver: {flags: {audit-policy-file: /etc/kubernetes/absent.yaml}}}"

POD = "/api/v1/namespaces/default/pods/tenant"
PROCESSES = """
    for name in kubelet etcd kube-apiserver kube-scheduler; do
      echo $name $(grep -las "^[a-z/]*$name.--" /proc/[0-9]*/cmdline)
    done
"""


@pytest.fixture(scope="module", params=both(DEFAULT))
def cluster(request, rehearse_for_module):
    base = yaml.safe_dump(SPECS[request.param] | {"kubernetes": UPGRADES[request.param][0]})
    cluster = rehearse_for_module(base)
    cluster.system, cluster.base = request.param, base
    cluster.sh("master", REMEMBER)
    yield cluster
    for machine in BOTH:
        cluster.sandbox.power_off(machine)


def processes(cluster):
    return set(cluster.sh("master", PROCESSES).splitlines())


def release_of(cluster, machine):
    return cluster.sh(machine, "cat /var/lib/trustygen/current")


def test_an_update_restarts_only_what_changed(cluster):
    before = processes(cluster)
    cluster.inject(*BOTH, spec=cluster.base + CHANGED)
    cluster.wait()
    assert {line.split()[0] for line in before ^ processes(cluster)} == {"kube-scheduler"}
    assert [cluster.sh(machine, "cat /etc/greeting") for machine in BOTH] == ["hello", "hello"]


@pytest.mark.any_system
def test_a_bad_update_rolls_back(cluster):
    good = release_of(cluster, "master")
    cluster.inject("master", spec=cluster.base + BROKEN)
    with pytest.raises(MachineError) as caught:
        cluster.wait("master")
    (error,) = (finding for finding in caught.value.findings if finding.severity == "error")
    assert error.code == "update-rolled-back"
    assert "absent.yaml" in error.message
    assert release_of(cluster, "master") == good
    assert cluster.sh("master", f"cat /etc/greeting && {RECALL}") == "hellokept"


def test_an_upgrade_snapshots_etcd_and_renewed_secrets_take_effect(cluster):
    version = UPGRADES[cluster.system][1]
    cluster.inject("master", spec=SPECS[cluster.system] | {"kubernetes": version})
    cluster.wait("master")
    assert cluster.sh("master", "ls /mnt/master-pd/snapshots").endswith(".db")
    assert cluster.sh("master", "cat /mnt/master-pd/etcd-minor") == "4"  # as the rehearsal's etcd itself tells
    assert cluster.run("master", "test -e /etc/greeting").returncode == 1

    served = "openssl s_client -connect 127.0.0.1:6443 </dev/null 2>/dev/null | openssl x509 -noout -serial"
    serial, key = cluster.sh("master", served), cluster.sh("node", "cat /etc/kubernetes/pki/kubelet.key")
    renew_secrets(cluster.sandbox.localize(cluster.rehearsal.cluster), cluster.sandbox.secrets)
    cluster.inject(*BOTH)
    until(lambda: cluster.run("master", served).stdout.strip() not in ("", serial))
    until(lambda: cluster.run("master", "test -e /run/trustygen/updating").returncode == 1, 300)
    cluster.wait()
    assert cluster.sh("node", "cat /etc/kubernetes/pki/kubelet.key") != key

    kubelets = cluster.sh("master", "kubectl get nodes -o jsonpath='{.items[*].status.nodeInfo.kubeletVersion}'")
    assert [found.startswith(f"v{version}.") for found in kubelets.split()] == [True, True]
    assert cluster.sh("master", RECALL) == "kept"
    cluster.verify()


@pytest.mark.any_system
def test_a_renewal_is_awaited_and_a_node_is_drained(cluster):
    """These steps of `up` rest on what real machines do."""
    sandbox, rehearsal = cluster.sandbox, cluster.rehearsal
    spec = rehearsal.cluster

    renew_secrets(spec, sandbox.secrets)
    secrets = rehearsal.secrets()
    assert cluster.inject("master")[0].effect == "in-place"
    with sandbox.entered():
        compute = Compute(sandbox.project, sandbox.zone)
        release, digest = rehearsal.bundle_for("master").release_id, secrets.digest_for(spec, spec.masters[0])
        Waiter(compute, 300, SILENT).until_updated("master", release, digest)
        assert find_master(compute, spec).version == spec.kubernetes
    assert cluster.inject("master")[0].changed == ()

    cluster.wait()
    with cluster.kube() as kube:
        containers = [{"name": "pause", "image": image_for("pause", spec.kubernetes)}]
        kube.post(POD.rpartition("/")[0], {"metadata": {"name": "tenant"}, "spec": {"containers": containers}})
        until(lambda: kube.get(POD)["status"]["phase"] == "Running")
        drainer = Drainer(kube, spec.kubernetes, 120, SILENT)
        assert drainer.ready_nodes("default") == {"node"}
        drainer.drain({"node": "1"})
        assert (kube.find(POD), kube.get("/api/v1/nodes/node")["spec"]["unschedulable"]) == (None, True)
