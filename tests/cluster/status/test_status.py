"""`status`, `logs` and the wait behind them, against the local Compute API."""

import json
import tarfile
import textwrap
import time

import pytest

from tests.cluster.status.reports import BOOT, NEXT_BOOT, report_text
from trustygen.cluster.gce.compute import GUEST_READ_SECONDS, Compute
from trustygen.cluster.status.display import ChangePrinter
from trustygen.cluster.status.machine import look_at
from trustygen.cluster.status.wait import wait_for_machines
from trustygen.errors import DeadlineError, MachineError, OperationError
from trustygen.lab.localcloud.messages import json_response

READY = "ready gate -"
CRASHING = (
    "failed pod/kube-apiserver pod-crash-loop kube-apiserver exits with status 1: unknown flag: --x",
    "pod kube-system kube-apiserver Running failed",
    "container kube-apiserver exited 2 1",
    "log unknown flag: --x --token=hunter2",
    "pod kube-system agent Failed failed",
    "refusal " + "a long reason " * 50 + "and its end",
)


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def test_a_ready_cluster(demo, cloud):
    cloud.add("demo-pool-default-1", READY, "warning swap-on swap is on")
    cloud.add("demo-master", READY, "step kube-download done 3 9 -")
    report = demo.json("status", "--wait")
    assert (report["status"], codes(report)) == (0, ["swap-on"])
    assert [machine["name"] for machine in report["machines"]] == ["demo-master", "demo-pool-default-1"]
    assert "kube-download  0s     6s    done" in demo.run("status", "--timeline").stdout
    assert demo.run("status", "--strict").exit_code == 1


@pytest.mark.parametrize("options", [(), ("--wait",)])
def test_a_failure_is_shown_with_its_pods(demo, cloud, options):
    cloud.add("demo-master", *CRASHING)
    cloud.add("other", "booting kubelet -")
    result = demo.run("status", *options)
    assert result.exit_code == 4
    assert "error[pod-crash-loop]: demo-master: pod/kube-apiserver: " in result.stderr
    assert "kube-apiserver: Running, not healthy; kube-apiserver exited, 2 restarts, last exit code 1" in result.stdout
    assert "and its end" in result.stdout
    assert "hunter2" not in result.output


def test_a_timeout_is_not_success(demo, cloud):
    cloud.add("demo-master", "booting kube-download -")
    assert demo.json("status")["status"] == 0
    report = demo.json("status", "--wait", "--timeout", "0")
    assert (report["status"], codes(report)) == (5, ["wait-timed-out"])
    assert report["machines"][0]["step"] == "kube-download"


def test_missing_machines_are_errors(demo):
    assert codes(demo.json("status")) == ["no-machines"]
    assert demo.json("status", "--wait", "--instance", "typo")["status"] == 3


def test_a_pool_that_cannot_create_its_machines_says_why(demo, cloud):
    cloud.add("demo-master", READY)
    group = "projects/local-project/zones/us-central1-b/instanceGroupManagers/demo-pool-default"
    attempt = {"errors": {"errors": [{"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": "none left"}]}}
    members = [{"name": f"n{n}", "currentAction": "CREATING", "lastAttempt": attempt} for n in range(3)]
    listing = json_response({"managedInstances": members})
    handle = cloud.server.handle
    cloud.server.handle = lambda request: listing if group in request.path else handle(request)
    report = demo.json("status", "--wait", "--timeout=0.05")
    assert (report["status"], codes(report)) == (4, ["zone-exhausted"])
    assert [machine["state"] for machine in report["machines"]] == ["ready", *["absent"] * 3]


def test_a_large_pool_is_summed_up(demo, cloud):
    cloud.add("demo-master", READY)
    for number in range(14):
        cloud.add(f"n{number:02}", "failed kube-download digest-mismatch wrong bytes")
    result = demo.run("status")
    assert "n00 and 13 more  failed" in result.stdout
    assert result.stderr.count("wrong bytes") == 5
    assert "and 9 more of this kind" in result.stderr


@pytest.mark.parametrize(
    ("state", "options", "expected"),
    [
        (READY, {"age": 200}, ("failed", "silent", "heartbeat-stopped")),
        (READY, {"age": 30, "started": 10}, ("pending", "rebooting", None)),
        ("failed kubelet kubelet-down x", {"age": 30, "started": 10}, ("pending", "rebooting", None)),
        ("stopping - -", {}, ("pending", "rebooting", None)),
        ("stopping - -", {"age": 700}, ("failed", "silent", "no-report")),
        (None, {"started": 10}, ("pending", "starting", None)),
        (None, {}, ("failed", "silent", "no-report")),
        (READY, {"release": "r0"}, ("pending", "updating", None)),
        ("failed kubelet kubelet-down x", {"release": "r0"}, ("pending", "updating", None)),
        ("healing kubelet -", {}, ("pending", "healing", None)),
    ],
)
def test_outcomes(cloud, state, options, expected):
    cloud.add("m", *filter(None, [state]), **options)
    status = look_at(cloud.compute, "m", "r1")
    assert (status.outcome, status.state, status.code) == expected


def test_a_reset_is_seen_on_the_console(cloud):
    cloud.add("m", READY).write_serial(f"trustygen {BOOT}: ready\nLinux version 6.1\n".encode())
    assert look_at(cloud.compute, "m").state == "rebooting"
    cloud.publish("m", READY, boot=NEXT_BOOT)
    assert look_at(cloud.compute, "m").outcome == "ready"
    assert look_at(cloud.compute, "m", earlier_boots=[NEXT_BOOT]).outcome == "pending"


def test_a_stopped_instance_has_failed(cloud):
    cloud.add("m", READY)
    cloud.server.set_fields("m", status="TERMINATED")
    assert look_at(cloud.compute, "m").code == "machine-stopped"


def test_without_guest_attributes_the_console_serves(cloud):
    machine = cloud.add("m")
    del machine.metadata["enable-guest-attributes"]
    machine.write_serial("".join(f"trustygen| {line}\n" for line in report_text().splitlines()).encode())
    assert look_at(cloud.compute, "m").outcome == "ready"


def test_a_boot_without_the_metadata_server_is_read_from_the_console(cloud):
    text = report_text(boot=NEXT_BOOT)
    cloud.add("m", "stopping - -", age=20).write_serial(textwrap.indent(text, "trustygen| ").encode())
    assert look_at(cloud.compute, "m").report.boot_id == NEXT_BOOT


def test_only_the_wanted_releases_rollback_is_a_failure(cloud):
    cloud.add("m", READY, "step kube-update failed 5 9 update-rolled-back r2 failed, and r1 is back", wants="r2")
    with pytest.raises(MachineError, match="r2 failed, and r1 is back"):
        wait_for_machines(cloud.compute, ["m"], timeout=60)
    with pytest.raises(DeadlineError, match="from release r1 to r3"):
        wait_for_machines(cloud.compute, ["m"], timeout=0, releases={"m": "r3"})
    assert wait_for_machines(cloud.compute, ["m"], timeout=0, releases={"m": "r1"})["m"].outcome == "ready"


def test_a_wait_prints_changes_and_no_repeats(cloud):
    cloud.add("m", "booting kube-download -")
    coming = [("booting kube-download -", "step x done 1 2 -"), ("failed kubelet kubelet-down slow",), (READY,)]
    lines = []
    printer = ChangePrinter(lines.append)

    def advance(status):
        printer(status)
        if coming:
            cloud.publish("m", *coming.pop(0))

    wait_for_machines(cloud.compute, ["m"], timeout=60, interval=0, on_change=advance, fail_fast=False)
    assert lines == ["m: booting: kube-download", "m: failed: kubelet: slow", "m: ready"]


def test_a_machine_that_fails_after_it_was_ready_is_noticed(cloud):
    cloud.add("a", READY)
    cloud.add("b", "booting kubelet -")

    def swap(status):
        cloud.publish("a", "failed kubelet kubelet-down gone")
        cloud.publish("b", READY)

    with pytest.raises(MachineError, match="a: kubelet: gone"):
        wait_for_machines(cloud.compute, ["a", "b"], timeout=60, interval=0, on_change=swap)


def test_logs_without_an_api_server(demo, cloud):
    machine = cloud.add("demo-master", *CRASHING)
    machine.metadata["kube-secrets"] = "trustygen-secrets 1\nanything hunter2\n"
    machine.write_serial(b"cloud-init: done\npassword=hunter2\n")
    report = demo.json("logs", "-o", "out/evidence.tar.gz")
    assert (report["status"], codes(report)) == (0, ["evidence-missing"])
    with tarfile.open(demo.folder / "out/evidence.tar.gz") as archive:
        files = {member.name.removeprefix("trustygen-logs/"): archive.extractfile(member).read() for member in archive}
    assert b"cloud-init: done" in files["demo-master/serial-console.log"]
    assert json.loads(files["demo-master/report.json"])["code"] == "pod-crash-loop"
    assert "kube-secrets" in json.loads(files["demo-master/instance.json"])["metadata"]
    assert b"hunter2" not in b"".join(files.values())


def test_a_wait_leaves_a_machine_room_for_its_own_writes(cloud, monkeypatch):
    machine, now, refused = cloud.add("m", "booting kubelet -"), [0.0], []
    cloud.server.instances.limits_guest_reads, cloud.compute.guest_read_seconds = True, GUEST_READ_SECONDS

    def sleep(seconds):
        """The machine writes five times a minute, and something else in the command looks every second."""
        for _ in range(round(seconds * 2)):
            now[0] += 0.5
            if now[0] % 12 == 0 and not machine.admit_guest_query(now[0], 9):
                refused.append(now[0])
            cloud.compute.guest_attributes("m", "trustygen")

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", sleep)
    with pytest.raises(DeadlineError):
        wait_for_machines(cloud.compute, ["m"], timeout=300, interval=3)
    assert (refused, machine.guest_attribute_reads) == ([], 20)


def test_reads_are_paced_at_google_and_limited_on_demand_at_the_stand_in(cloud, monkeypatch):
    monkeypatch.setattr("trustygen.cluster.gce.compute.authorized_session", lambda endpoint: cloud.compute.session)
    assert Compute("p", "z", "https://compute.googleapis.com").guest_read_seconds > 12
    cloud.add("m", READY)
    assert all(cloud.compute.guest_attributes("m", "trustygen") for _ in range(11))
    cloud.server.instances.limits_guest_reads = True
    assert all(cloud.compute.guest_attributes("m", "trustygen") for _ in range(10))
    with pytest.raises(OperationError, match="Too many queries"):
        cloud.compute.guest_attributes("m", "trustygen")
