"""The sandbox itself: what guests can reach, and what is left afterwards."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.boot.cluster import skip_unless_host_can, trustygen_command, until
from trustygen.errors import TrustygenError
from trustygen.lab.rehearse import cgroups
from trustygen.lab.rehearse.sandbox import end_sandbox, require_sandbox
from trustygen.lab.rehearse.state import is_alive, state_folder

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]


@pytest.fixture(scope="module")
def blank(rehearse_for_module):
    cluster = rehearse_for_module(machines=())
    for machine in ("master", "node"):
        cluster.boot(machine, blank=True)
    for machine in ("master", "node"):
        cluster.wait_for_cloud_init(machine)
    return cluster


def test_exec_passes_on_output_and_status(blank):
    done = blank.trustygen("rehearse", "exec", "node", "--", "sh", "-c", "hostname; echo oops >&2; exit 7")
    assert (done.returncode, done.stdout, done.stderr) == (7, "node\n", "oops\n")
    assert blank.trustygen("rehearse", "exec", "node", "--", "no-such-program").returncode == 127
    done = blank.trustygen("rehearse", "exec", "nod", "--", "true")
    assert (done.returncode, "its machines are master, node" in done.stderr) == (1, True)


def test_a_blank_machine_is_clean_and_runs_no_runtime(blank):
    assert json.loads(blank.sh("master", "cat /run/cloud-init/result.json"))["v1"]["errors"] == []
    assert blank.sh("master", "systemctl --failed --no-legend") == ""
    assert blank.run("master", "pgrep 'dockerd|containerd'").returncode == 1


def test_the_network_is_like_compute_engines(blank):
    (link,) = json.loads(blank.sh("master", "ip -json -4 address show eth0"))
    assert (link["mtu"], link["addr_info"][0]["prefixlen"]) == (1460, 32)
    ask = "curl -sf -H Metadata-Flavor:Google metadata.google.internal/computeMetadata/v1/instance/name"
    assert blank.sh("node", ask) == "node"
    assert blank.sh("node", "getent hosts master").split()[0] == blank.sandbox.look("master").address


def test_the_hub_has_no_way_out(blank):
    """Its only links lead to the guests, and its only routes to their addresses."""
    with blank.sandbox.entered():
        links, routes = (json.loads(subprocess.check_output(["ip", "-json", what])) for what in ("link", "route"))
    guests = [blank.sandbox.look(machine) for machine in ("master", "node")]
    assert {link["ifname"] for link in links if "UP" in link["flags"]} == {"lo", *(f"to{g.pid}" for g in guests)}
    assert {route["dst"] for route in routes} == {place for g in guests for place in (g.address, g.pod_range)}


def test_the_hosts_settings_are_out_of_a_guests_reach(blank):
    for path in ("/proc/sys/vm/swappiness", "/proc/sys/kernel/core_pattern", "/sys/module"):
        assert blank.sh("node", f"findmnt -n -o OPTIONS -T {path} | tail -n 1").startswith("ro,")
    for path in ("/proc/sys/kernel/panic", "/proc/sys/vm/overcommit_memory", "/proc/swaps"):
        assert blank.sh("node", f"stat -f -c %T {path}") != "proc"
    assert "GCE_METADATA_HOST=metadata.google.internal" in blank.sh("node", "systemd-run -q --pipe env")


def test_a_partition_parts_machines_but_not_from_the_cloud(blank):
    refused, dropped = 7, 28
    knock = f"curl -s -m 2 {blank.sandbox.look('master').address}:9"
    blank.sandbox.partition(["master"], ["node"])
    assert blank.run("node", knock).returncode == dropped
    blank.sh("node", "curl -sf metadata.google.internal/")
    blank.sandbox.partition()
    assert blank.run("node", knock).returncode == refused


def test_servers_go_down_and_come_back(blank):
    probe = "curl -sf -m 5 metadata.google.internal/"
    with blank.cloud_down():
        assert blank.run("node", probe).returncode == 7
    blank.sandbox.fail("metadata", "unavailable", machine="node")
    assert [blank.run(machine, probe).returncode for machine in ("master", "node", "node")] == [0, 22, 0]


@pytest.mark.parametrize("options", [[], ["--power-cut"]])
def test_a_restart_is_a_new_boot_with_the_old_disks(blank, options):
    boot_id = "cat /proc/sys/kernel/random/boot_id"
    before = blank.sh("master", boot_id)
    blank.sh("master", f"echo {before} | tee /root/mark /run/mark /dev/ttyS0 > /dev/disk/by-id/google-master-pd")
    assert blank.trustygen("rehearse", "reboot", "master", *options).returncode == 0
    blank.wait_for_cloud_init("master")
    assert blank.sh("master", boot_id) != before
    assert blank.sh("master", "head -qn 1 /root/mark /dev/disk/by-id/google-master-pd").split() == [before, before]
    assert blank.run("master", "test -e /run/mark").returncode == 1
    since = blank.sandbox.console("master").partition(before)[2]
    assert ("reboot.target" in since) == (not options)


def test_a_frozen_container_does_not_hold_up_a_power_cut(blank):
    if cgroups.is_v2(cgroups.hierarchies()):
        pytest.skip("under cgroup v2, SIGKILL ends a frozen process")
    freeze = """
        cd /sys/fs/cgroup/freezer && mkdir container || exit
        exec >/dev/null 2>&1
        sleep 999 &
        echo $! >container/tasks && echo FROZEN >container/freezer.state
    """
    blank.sh("node", freeze)
    blank.sandbox.power_off("node")
    assert blank.sandbox.look("node").pid is None


@pytest.fixture
def running(tmp_path):
    """A `rehearse` command whose machines have just started, and a function that lists what it has on the host."""
    skip_unless_host_can()
    binaries = os.environ.get("TRUSTYGEN_TEST_BINARIES")
    command = trustygen_command("rehearse", "--set", "os=bookworm", *(["--binaries", binaries] if binaries else []))
    state = state_folder(tmp_path)

    def node_pid():
        assert process.poll() is None
        try:
            return require_sandbox(tmp_path).look("node").pid
        except TrustygenError:
            return None

    def traces():
        loops = [path for path in Path("/sys/block").glob("loop*/loop/backing_file") if state.name in path.read_text()]
        places = cgroups.places(f"trustygen-{state.name}-node")
        return [path for path in (state, Path(f"/proc/{init}/ns/net"), *places, *loops) if path.exists()]

    def heed_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it

    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, preexec_fn=heed_ctrl_c) as process:
        try:
            init = until(node_pid, timeout=900)
            assert len(traces()) >= 4
            yield process, traces
        finally:
            process.kill()
            end_sandbox(tmp_path)


def test_ctrl_c_leaves_nothing(running):
    process, traces = running
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130
    until(lambda: not traces(), timeout=10)


def test_a_killed_command_takes_its_sandbox_with_it(running):
    process, traces = running
    process.kill()
    until(lambda: not traces())


def test_down_cleans_up_after_a_killed_hub(running, tmp_path):
    process, traces = running
    (hub,) = subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(process.pid)]).split()
    process.send_signal(signal.SIGSTOP)
    os.kill(int(hub), signal.SIGKILL)
    process.kill()
    until(lambda: not is_alive(state_folder(tmp_path)))
    assert state_folder(tmp_path) in traces()
    assert subprocess.run(trustygen_command("rehearse", "down"), cwd=tmp_path).returncode == 0
    until(lambda: not traces(), timeout=10)
