from pathlib import Path

from trustygen.lab.rehearse.cgroups import is_v2, parse_hierarchies

HYBRID = """\
22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw
30 23 0:26 / /sys/fs/cgroup ro,nosuid shared:9 - tmpfs tmpfs ro,mode=755
31 30 0:27 / /sys/fs/cgroup/unified rw shared:10 - cgroup2 cgroup2 rw,nsdelegate
32 30 0:28 / /sys/fs/cgroup/systemd rw shared:11 - cgroup cgroup rw,xattr,release_agent=/lib/agent,name=systemd
33 30 0:29 /docker/abc /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
34 22 0:29 / /srv/guest/sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct
"""
UNIFIED = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate,memory_recursiveprot\n"


def test_a_hybrid_host_has_a_hierarchy_per_mount():
    found = parse_hierarchies(HYBRID)
    assert [(h.mount_point.name, h.controllers) for h in found] == [
        ("unified", ()),
        ("systemd", ("name=systemd",)),
        ("cpu,cpuacct", ("cpu", "cpuacct")),
    ]
    assert not is_v2(found)


def test_a_unified_host_has_one():
    assert is_v2(parse_hierarchies(UNIFIED))


def test_a_process_is_found_below_the_cgroup_that_is_mounted():
    membership = "4:cpuacct,cpu:/docker/abc/job:1\n1:name=systemd:/user.slice\n0::/../outside\n"
    assert [hierarchy.folder_of(membership) for hierarchy in parse_hierarchies(HYBRID)] == [
        Path("/sys/fs/cgroup/unified"),
        Path("/sys/fs/cgroup/systemd/user.slice"),
        Path("/sys/fs/cgroup/cpu,cpuacct/job:1"),
    ]
