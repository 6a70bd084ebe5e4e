"""Kubernetes 1.21 to 1.22 takes etcd from 3.4 to 3.5. conda-forge has the first, and Debian's forky the second."""

import pytest

from tests.boot.cluster import until
from tests.boot.faults import etcd_versions
from tests.boot.systems import with_forkys_etcd
from tests.boot.test_clusters import RECALL, REMEMBER
from trustygen.compiler.pipeline import load_cluster
from trustygen.errors import MachineError
from trustygen.lab.rehearse.rehearsal import Rehearsal

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]

# It passes every check, and the API server exits on it.
BROKEN = "components.kube-apiserver.flags.audit-policy-file=/etc/kubernetes/absent.yaml"


def etcd_minors(cluster):
    """Of the server and of its data."""
    versions = etcd_versions(cluster, "master")
    return [versions.get(key, "")[:3] for key in ("etcdserver", "etcdcluster")]


def test_etcd_is_upgraded_with_its_data_and_outlives_a_rollback(rehearse, tmp_path):
    cluster = rehearse("os: bookworm\nkubernetes: '1.21'", machines=["master"])
    cluster.sh("master", REMEMBER)
    assert etcd_minors(cluster) == ["3.4", "3.4"]

    def upgrade(*overrides):
        spec, _ = load_cluster([cluster.folder / "cluster.yaml"], ["kubernetes=1.22", *overrides])
        binaries = tmp_path / "binaries"
        if not binaries.exists():
            with_forkys_etcd(binaries, spec)
        cluster.rehearsal = Rehearsal.of(cluster.sandbox, spec, binaries)
        cluster.inject("master")
        cluster.wait("master")

    with pytest.raises(MachineError) as caught:
        upgrade(BROKEN)
    (error,) = (finding for finding in caught.value.findings if finding.severity == "error")
    assert error.code == "update-rolled-back"
    assert until(lambda: cluster.run("master", RECALL).stdout) == "kept"
    assert cluster.sh("master", "/opt/kubernetes/bin/kubelet --version").startswith("Kubernetes v1.21.")
    # 3.4 would refuse the data that 3.5 has marked as its own.
    assert etcd_minors(cluster) == ["3.5", "3.5"]

    upgrade()
    assert "v1.21." in cluster.sh("master", "ls /mnt/master-pd/snapshots")
    cluster.reboot("master", power_cut=True)
    cluster.wait("master")
    assert (etcd_minors(cluster), cluster.sh("master", RECALL)) == (["3.5", "3.5"], "kept")
