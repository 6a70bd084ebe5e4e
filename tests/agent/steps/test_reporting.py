"""The scripts that people and the init system call, with the agent behind them or with no Python at all."""

import io
import re
import subprocess
import tarfile
from pathlib import Path

import pytest

import trustygen.agent
from tests.loopback import until
from trustygen.agent.clients import download
from trustygen.cluster.status.machine import report_on_console
from trustygen.cluster.status.machine_codes import BY_NAME
from trustygen.cluster.status.report import parse_report
from trustygen.data_folders import data_folder

NO_PYTHON = b"#!/bin/sh\nexit 127\n"


@pytest.fixture
def booted(box):
    box.bundle = box.install()
    box.put("/dev/ttyS0", b"")
    box.machine.metadata["enable-guest-attributes"] = "TRUE"
    return box


def published(box):
    text = box.machine.guest_attributes.get("trustygen/report")
    return text and parse_report(text)


def test_the_service_publishes_and_says_goodbye(booted):
    booted.step("kube-release")
    booted.put("/run/trustygen/secrets-stored", b"f" * 64 + b"\n")
    service = ["sh", booted.path("/opt/trustygen/job.sh"), "service", "kube-health-monitor"]
    with subprocess.Popen(service, env=booted.environment) as job:
        try:
            report = until(lambda: published(booted))
        finally:
            job.terminate()
    assert (report.state, report.release_id, report.secrets_sha256) == ("booting", booted.bundle.release_id, "f" * 64)
    assert published(booted).state == "stopping"
    assert f"trustygen {report.boot_id}: booting" in booted.path("/dev/ttyS0").read_text()


def test_a_step_that_fails_before_the_monitor_is_reported_once(booted):
    booted.put("/run/trustygen/steps/kube-release", b"failed 3 release-corrupt from https://me:hunter2@mirror/x\n")
    booted.script("report.sh")
    booted.script("report.sh")
    assert (published(booted).step, published(booted).code) == ("kube-release", "release-corrupt")
    assert len(booted.metadata.requests) == 1
    assert b"hunter2" not in booted.metadata.requests[0].body + booted.path("/dev/ttyS0").read_bytes()


@pytest.mark.parametrize("carrier", ["attribute", "console"])
def test_an_image_without_python_says_so(booted, carrier):
    booted.put("/opt/kubernetes/bin/python3", NO_PYTHON, 0o755)
    assert booted.step("kube-release").startswith("failed python-missing ")
    if carrier == "console":
        booted.metadata.fail("unavailable", times=None)
    booted.script("report.sh")
    report = published(booted) if carrier == "attribute" else report_on_console(booted.path("/dev/ttyS0").read_text())
    assert (report.state, report.code) == ("failed", "python-missing")
    assert booted.script("gate.sh").stdout.startswith(b"python-missing ")


def test_a_machine_without_python_refuses_the_release_before_it_downloads(booted):
    booted.put("/opt/kubernetes/bin/python3", NO_PYTHON, 0o755)
    assert booted.step("preload").startswith("failed python-missing ")
    assert not booted.path("/var/lib/trustygen/artifacts").exists()


def test_the_gate_prints_its_failure(booted):
    settings = booted.path("/etc/trustygen/release.env")
    settings.write_text(settings.read_text() + "DEADLINE_RUNTIME=0\n")
    done = booted.script("gate.sh")
    assert (done.returncode, done.stdout) == (1, b"runtime-down after 0 s, docker has not started\n")


def test_pause(booted):
    assert booted.script("pause.sh", "10m").returncode == 0
    uptime = float(Path("/proc/uptime").read_text().split()[0])
    assert 0 < int(booted.path("/run/trustygen/paused").read_text()) - uptime <= 600
    assert booted.script("pause.sh", "off").returncode == 0
    assert not booted.path("/run/trustygen/paused").exists()
    for arguments in [(), ("soon",), ("0",), ("-5",), ("5d",), ("08",), ("1", "2")]:
        assert booted.script("pause.sh", *arguments).returncode == 2


def test_collect_takes_logs_and_no_secret(booted):
    for name in ("ps", "ip", "iptables-save", "dmesg", "docker"):
        booted.put(f"/opt/kubernetes/bin/{name}", b"#!/bin/sh\n", 0o755)
    key = b"-----BEGIN EC PRIVATE KEY-----\nc2VjcmV0\n-----END EC PRIVATE KEY-----\n"
    booted.put("/var/log/kubelet.log", b"before\n" + key + b"after\n")
    booted.put("/etc/kubernetes/pki/ca.key", key)
    booted.put("/etc/kubernetes/manifests/agent.manifest", b"env:\n- name: DB_PASSWORD\n  value: c2VjcmV0\n")
    booted.install("jobs=[{name: ship, kind: service, run: x}]")
    booted.put("/var/log/ship.log", b"shipping")
    booted.put("/run/trustygen/steps/kube-release", b"")
    with tarfile.open(fileobj=io.BytesIO(booted.script("collect.sh").stdout)) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    assert re.fullmatch(rb"(?s)before\n.*after\n", files["./var/log/kubelet.log"])
    assert {"./etc/kubernetes/manifests/agent.manifest", "./var/log/ship.log"} <= files.keys()
    assert b"c2VjcmV0" not in b"".join(files.values())


def test_every_code_that_a_machine_reports_is_declared():
    scripts = "".join(re.sub(r"(?m)^\s*#.*", "", path.read_text()) for path in data_folder("machine").glob("*.sh"))
    agent = "".join(path.read_text() for path in Path(trustygen.agent.__file__).parent.rglob("*.py"))
    code = "([a-z]+(?:-[a-z]+)+)"
    used = set(re.findall(rf"""(?:\bfail |record failed |code='?|echo ["']|printf '){code}[ ';\n]""", scripts))
    used |= set(re.findall(rf'(?:Failure|failed|_failure|_rejection|append\()\(\s*"{code}"', agent))
    used |= set(re.findall(rf'require\(.*\], "{code}"', agent))
    used |= {download.MISMATCH, download.UNTRUSTED, download.DENIED, download.PASSING}
    assert {"release-denied", "etcd-data-lost", "pod-refused", "master-disk-foreign"} <= used
    assert used - set(BY_NAME) == set()
