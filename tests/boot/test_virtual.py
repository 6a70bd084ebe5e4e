"""A virtual node beside a namespace master. The tests share them, and run in order."""

import json

import pytest

from tests.boot import registry
from tests.boot.cluster import until
from tests.boot.faults import starts
from trustygen.compiler.downloads import image_for
from trustygen.compiler.spec.formats import parse_quantity

pytestmark = pytest.mark.boot
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
# Each dd fills a buffer, and keeps it while it waits for its reader. Together they want more than the machine has.
EAT = "for n in 1 2 3 4 5 6 7 8; do dd if=/dev/zero bs=512M count=1 | sleep 3600 & done; wait"
# It prints the file system's megabytes before and after.
GROW = """
    set -e
    truncate -s 64M /root/disk && mkfs.ext4 -q /root/disk && mkdir -p /mnt/master-pd
    device=$(losetup --find --show /root/disk)
    mount "$device" /mnt/master-pd
    trap 'umount /mnt/master-pd && losetup --detach "$device" && rm /root/disk' EXIT
    megabytes() { df -m --output=size /mnt/master-pd | tail -n 1; }
    truncate -s 256M /root/disk && losetup --set-capacity "$device"
    megabytes
    cd /run/trustygen/agent/*/
    python3 -c 'from agent.base.machine import Machine; from agent.boot.disk import grow; grow(Machine(), "")'
    megabytes
"""


@pytest.fixture(scope="module")
def cluster(rehearse_for_module):
    # The spec's machine type reserves more memory than the virtual machine has.
    spec = {"os": "bookworm", "pools": {"default": {"machine_type": "n2-standard-64"}}}
    return rehearse_for_module(spec | {"components": registry.TRUSTING["containerd"]}, virtual=["node"])


def fetch(cluster, name):
    return json.loads(cluster.sh("master", f"kubectl get {name} -o json"))


def test_pods_on_both_kinds_of_machine_reach_each_other(cluster):
    cluster.verify()


def test_the_node_is_a_machine_of_its_own_that_looks_like_compute_engines(cluster):
    facts = """
        uname -r
        stat -f -c %T /sys/fs/cgroup
        cat /sys/class/dmi/id/product_name /run/cloud-init/cloud-id
        ip -json -4 address show ens4
    """
    kernel, cgroups, product, cloud, links = cluster.sh("node", facts).splitlines()
    assert kernel.endswith("-cloud-amd64")
    assert (cgroups, product, cloud) == ("cgroup2fs", "Google Compute Engine", "gce")
    (link,) = json.loads(links)
    assert (link["mtu"], link["addr_info"][0]["prefixlen"], link["addr_info"][0]["dynamic"]) == (1460, 32, True)


def test_cloud_init_and_runc_are_as_their_packages_have_them(cluster):
    sums = (
        "grep -h -e DataSourceGCE.py -e sbin/runc var/lib/dpkg/info/cloud-init.md5sums var/lib/dpkg/info/runc.md5sums"
    )
    assert cluster.sh("node", f"{sums} | md5sum --check").count(": OK") == 2


def test_exec_passes_on_output_and_status_and_only_the_host_may_use_it(cluster):
    done = cluster.trustygen("rehearse", "exec", "node", "--", "sh", "-c", "hostname -s; echo oops >&2; exit 7")
    assert (done.returncode, done.stdout, done.stderr) == (7, "node\n", "oops\n")
    hung_up = (52, 55, 56)
    assert cluster.run("master", f"curl -s -m 60 {cluster.sandbox.look('node').address}:1022").returncode in hung_up


def test_a_mounted_file_system_grows_with_its_device(cluster):
    """Growing online takes a privilege that only a virtual machine has. The node stands in for a master."""
    before, after = map(int, cluster.sh("node", GROW, timeout=120 * cluster.slowdown).split())
    assert before < 64 < 128 < after


def test_the_node_pulls_from_artifact_registry_with_its_own_account(cluster):
    registry.pulls_with_its_own_account(cluster)


def test_the_node_reserves_a_share_of_its_real_size(cluster):
    status = fetch(cluster, "node/node")["status"]
    capacity, allocatable = (parse_quantity(status[side]["memory"]) / 2**20 for side in ("capacity", "allocatable"))
    assert capacity - allocatable == int(capacity) * 15 // 100 + 100
    assert status["allocatable"]["cpu"] == "1930m"


@pytest.mark.lengthy
def test_a_pod_that_eats_all_memory_is_ended_and_the_node_stays_ready(cluster):
    def ready():
        (condition,) = (c for c in fetch(cluster, "node/node")["status"]["conditions"] if c["type"] == "Ready")
        return condition["status"], condition["lastTransitionTime"]

    before = ready(), starts(cluster, "node", "kubelet"), starts(cluster, "node", "containerd")
    image = image_for("busybox", cluster.rehearsal.cluster.kubernetes)
    container = {"name": "c", "image": image, "command": ["sh", "-c", EAT]}
    spec = {"nodeName": "node", "restartPolicy": "Never", "containers": [container]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "greedy"}, "spec": spec}
    cluster.sh("master", "kubectl create -f -", stdin=json.dumps(pod))
    until(lambda: fetch(cluster, "pod/greedy")["status"]["phase"] == "Failed", 120 * cluster.slowdown, "the pod's end")

    status = fetch(cluster, "pod/greedy")["status"]
    reason = status.get("reason") or status["containerStatuses"][0]["state"]["terminated"]["reason"]
    assert reason in ("Evicted", "OOMKilled"), status
    # It was the limit of all pods that ran out, and never the machine's memory.
    assert "CONSTRAINT_NONE" not in cluster.sh("node", "dmesg")
    assert (ready(), starts(cluster, "node", "kubelet"), starts(cluster, "node", "containerd")) == before
    assert before[0][0] == "True"
    cluster.wait("node")


@pytest.mark.lengthy
def test_a_power_cut_loses_what_was_not_written_out(cluster):
    before = cluster.sh("node", f"{BOOT_ID} | tee /root/synced && sync && echo cached >/root/cached")
    cluster.reboot("node", power_cut=True)
    assert cluster.wait("node")["node"].report.boot_id != before
    assert cluster.run("node", "cat /root/synced /root/cached").stdout.strip() == before
    cluster.verify()


@pytest.mark.lengthy
def test_a_reboot_shuts_down_first_and_a_power_off_stays_off(cluster):
    before = cluster.sh("node", f"{BOOT_ID} | tee /root/cached")
    assert cluster.trustygen("rehearse", "reboot", "node").stdout == "node is ready again\n"
    assert cluster.sandbox.look("node").boot_ids[-2:] == [before, cluster.sh("node", BOOT_ID)]
    assert cluster.sh("node", "cat /root/cached") == before
    cluster.run("node", "poweroff --force")
    until(lambda: cluster.sandbox.look("node").pid is None, 300)
    assert "node is off" in cluster.trustygen("rehearse", "exec", "node", "--", "true").stderr
