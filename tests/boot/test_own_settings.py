"""A cluster with its own network, moved folders and a large file. The tests share it, and run in order."""

import pytest

from tests.boot.cluster import BOTH, BootedCluster, until
from tests.boot.faults import failure, recovered
from tests.boot.systems import DEFAULT, SPECS, both
from tests.boot.test_production import FILES, STORED, addons_of, inject, kubectl
from trustygen.cluster.status.addons import addon_failures

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]

MOVED = {
    "bookworm": {"containerd": {"config": {"root": "/var/lib/containerd/moved"}}},
    DEFAULT: {"docker": {"config": {"data-root": "/var/lib/docker/moved"}}},
}
# Only the API server knows that this type does not exist.
REFUSED = "apiVersion: v1\nkind: Service\nmetadata: {name: bad}\nspec: {type: Odd, ports: [{port: 80}]}\n"
FILLER = ("x" * 99 + "\n") * 3000  # more than any user-data may hold
LATER = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: later}\n"


@pytest.fixture(scope="module", params=both(DEFAULT))
def cluster(request, tmp_path_factory):
    spec = {
        **SPECS[request.param],
        "network": {"cni": "none"},
        "components": {"kubelet": {"flags": {"cert-dir": "/var/lib/kubelet/moved"}}, **MOVED[request.param]},
        "files": [{"path": "/etc/filler", "file": "filler"}, {"path": "/etc/issue", "content": "ours"}],
        "addons": ["refused.yaml", {"file": "files/network.yaml", "template": False}, "later.yaml"],
    }
    files = FILES | {"filler": FILLER, "refused.yaml": REFUSED, "later.yaml": LATER}
    with BootedCluster.open(tmp_path_factory.mktemp("own"), spec, files) as cluster:
        cluster.spec = spec
        for machine in BOTH:
            cluster.boot(machine)
        yield cluster


def test_an_addon_that_is_refused_holds_no_other(cluster):
    until(lambda: addon_failures([cluster.status("master")]), 420)
    addons = addons_of(cluster)
    assert [addons[name].state for name in ("refused.yaml", "network.yaml", "later.yaml")] == [
        "failed",
        *["applied"] * 2,
    ]
    assert "Odd" in addons["refused.yaml"].message


def test_a_file_that_does_not_fit_the_user_data_arrives(cluster):
    assert cluster.sh("master", "cat /etc/filler") == FILLER.strip()


def test_an_addon_provides_the_pod_network(cluster):
    cluster.spec["addons"].remove("refused.yaml")
    inject(cluster, "master")
    recovered(cluster)
    cluster.verify()
    ranges = kubectl(cluster, "get nodes -o jsonpath={.items[*].spec.podCIDR}").split()
    assert ranges == [cluster.sandbox.look(machine).pod_range for machine in BOTH]
    assert cluster.sh("node", "ls /etc/cni/net.d") == "10-pod-network.conflist"


def test_secrets_that_exist_are_encrypted_and_a_replaced_file_comes_back(cluster):
    kubectl(cluster, "create secret generic earlier --from-literal=word=kept")
    assert cluster.sh("master", STORED.format("k8s:enc:")) == "0"
    cluster.spec |= {"encrypt_secrets": True, "files": []}
    inject(cluster, "master")
    cluster.wait("master")
    until(lambda: cluster.run("master", "test -e /mnt/master-pd/secrets-encrypted").returncode == 0)
    assert cluster.sh("master", STORED.format("secrets/default/earlier.*k8s:enc:")) == "1"
    assert kubectl(cluster, "get secret earlier -o jsonpath={.data.word} | base64 -d") == "kept"
    assert "Debian" in cluster.sh("master", "cat /etc/issue")


def test_a_kubelet_that_listens_on_loopback_is_reported(cluster):
    cluster.spec["components"]["kubelet"]["config"] = {"address": "127.0.0.1"}
    inject(cluster, "node")
    failure(cluster, "node", "kubelet-unreachable")


def test_a_cri_plugin_that_does_not_load_is_named_in_containerds_words(cluster):
    if cluster.rehearsal.cluster.runtime == "docker":
        pytest.skip("Docker has no CRI plugin")
    plugin = {"io.containerd.grpc.v1.cri": {"containerd": {"snapshotter": "absent"}}}
    cluster.spec["components"] = {
        "containerd": {"config": MOVED["bookworm"]["containerd"]["config"] | {"plugins": plugin}}
    }
    inject(cluster, "node")
    failure(cluster, "node", "update-rolled-back", 'snapshotter "absent"')


@pytest.mark.any_system
def test_a_master_whose_data_has_vanished_founds_no_new_cluster(cluster):
    cluster.sh("master", "rm -r /mnt/master-pd/etcd")
    cluster.reboot("master", power_cut=True)
    assert failure(cluster, "master", "etcd-data-lost").step == "kube-prepare"
    assert cluster.sh("master", "ls /mnt/master-pd/etcd") == ""
