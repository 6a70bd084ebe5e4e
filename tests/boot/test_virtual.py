"""A virtual node beside a namespace master. The tests share them, and run in order."""

import json

import pytest

from tests.boot.cluster import until

pytestmark = pytest.mark.boot
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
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
    return rehearse_for_module("os: bookworm", virtual=["node"])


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
