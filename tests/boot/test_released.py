"""A rehearsal that the release made and kept, taken over by this version. The tests share it, and run in order."""

import json
import os

import pytest

from tests.boot.cluster import BOTH, BootedCluster, skip_unless_host_can, until
from tests.boot.test_clusters import RECALL, REMEMBER
from tests.compat.release import Release
from trustygen.compiler.targets import OPERATING_SYSTEMS
from trustygen.errors import MachineError
from trustygen.lab.rehearse import kept
from trustygen.lab.rehearse.rootfs import UPSTART_VARIABLE, choose_rootfs, make_rootfs

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]

COMMAND_LINE = "from trustygen.cli.main import main; main()"
# They pass every check. The API server exits on the first, and kubelet on the second.
BROKEN = {
    "master": "components: {kube-apiserver: {flags: {audit-policy-file: /etc/kubernetes/absent.yaml}}}",
    "node": "components: {kubelet: {flags: {tls-cert-file: /absent.crt, tls-private-key-file: /absent.key}}}",
}
# What a fresh start would change.
IDENTITY = (
    "kubectl --request-timeout 5s get nodes,namespaces -o jsonpath='{.items[*].metadata.uid}'"
    " && sha256sum /etc/kubernetes/pki/ca.crt"
)
AGENT_MONITORS = "pgrep -f '^[^ ]*python.* monitor$'"
PROXY_LINKS_OF_THIS_BOOT = "find /var/log/containers -name 'kube-proxy-*' -cnewer /run/trustygen/steps/kube-release"


@pytest.fixture(scope="module", params=["bookworm", "trusty"])
def cluster(request, tmp_path_factory):
    skip_unless_host_can()
    if request.param == "trusty" and not os.environ.get(UPSTART_VARIABLE):
        pytest.skip(f"{UPSTART_VARIABLE} names no root filesystem with upstart")
    release, folder = Release.extract(tmp_path_factory.mktemp("release")), tmp_path_factory.mktemp("rehearsal")
    spec = f"os: {request.param}\n"
    (folder / "cluster.yaml").write_text(spec)
    binaries = os.environ.get("TRUSTYGEN_TEST_BINARIES")
    rootfs = choose_rootfs(OPERATING_SYSTEMS[request.param])  # the release would take minutes to make another
    make_rootfs(rootfs)
    try:
        options = ["--keep", "--rootfs", rootfs.path, *(["--binaries", binaries] if binaries else [])]
        release.python(COMMAND_LINE, "rehearse", *options, cwd=folder)
        cluster = BootedCluster.kept_in(folder)
        cluster.release = release
        cluster.sh("master", REMEMBER)
        cluster.spec, cluster.identity, cluster.released = spec, cluster.sh("master", IDENTITY), releases(cluster)
        yield cluster
    finally:
        kept.end(folder)


def releases(cluster):
    return [cluster.sh(machine, "cat /var/lib/trustygen/current") for machine in BOTH]


def assert_data_is_kept(cluster):
    assert until(lambda: cluster.run("master", RECALL).stdout, what="the API") == "kept"
    assert cluster.sh("master", IDENTITY) == cluster.identity


def await_rollback(cluster, machine):
    """Whether the release's gate found the machine well again."""
    with pytest.raises(MachineError) as caught:
        cluster.wait(machine)
    (error,) = (finding for finding in caught.value.findings if finding.severity == "error")
    assert error.code == "update-rolled-back"
    assert "absent" in error.message
    return "not well either" not in error.message


def test_the_kept_rehearsal_opens(cluster):
    status = json.loads(cluster.trustygen("status", "--format=json").stdout)
    assert [(machine["name"], machine["state"]) for machine in status["machines"]] == [(m, "ready") for m in BOTH]
    assert cluster.trustygen("rehearse", "exec", "node", "--", "hostname").stdout == "node\n"


def test_a_failing_release_rolls_back_to_the_released_one(cluster):
    for machine in BOTH:
        cluster.inject(machine, spec=cluster.spec + BROKEN[machine])
    for machine in BOTH:
        assert await_rollback(cluster, machine)
    assert releases(cluster) == cluster.released
    assert [cluster.run(machine, "sh /opt/trustygen/gate.sh").returncode for machine in BOTH] == [0, 0]
    assert_data_is_kept(cluster)


def test_a_machine_that_rolled_back_survives_a_reboot(cluster):
    """Its metadata still names the failing release, which it tries once more."""
    cluster.reboot("node")
    if not await_rollback(cluster, "node"):
        # That gate knows a container only by its log's link, which a kubelet that ends while starting it never makes.
        assert cluster.sh("node", PROXY_LINKS_OF_THIS_BOOT) == ""
        cluster.sh("node", "curl --fail http://127.0.0.1:10256/healthz && pkill -x kube-proxy")
    assert releases(cluster) == cluster.released
    assert cluster.run("node", "sh /opt/trustygen/gate.sh").returncode == 0


def test_machines_update_in_place_with_their_data(cluster):
    (cluster.folder / "cluster.yaml").write_text(cluster.spec)
    boots = [cluster.sandbox.look(machine).boot_ids for machine in BOTH]
    done = cluster.trustygen("rehearse", "inject", *BOTH, "--format=json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert releases(cluster) == list(json.loads(done.stdout)["release_ids"].values())
    assert not set(releases(cluster)) & set(cluster.released)
    assert [cluster.sandbox.look(machine).boot_ids for machine in BOTH] == boots
    assert_data_is_kept(cluster)
    for machine in BOTH:
        until(lambda name=machine: cluster.run(name, AGENT_MONITORS).returncode == 0, 30, "the agent's monitor")
    unbalanced = "kubectl get nodes -o name -l node.kubernetes.io/exclude-from-external-load-balancers"
    assert until(lambda: cluster.run("master", unbalanced).stdout, what="the master's label").split() == ["node/master"]


def test_updated_machines_survive_a_reboot(cluster):
    updated = releases(cluster)
    cluster.reboot(*BOTH)
    cluster.wait()
    assert releases(cluster) == updated
    assert_data_is_kept(cluster)
    cluster.verify()


def test_the_release_can_take_its_machines_back(cluster):
    cluster.release.python(COMMAND_LINE, "rehearse", "inject", *BOTH, cwd=cluster.folder)
    assert releases(cluster) == cluster.released
    assert_data_is_kept(cluster)
    cluster.verify()
