"""`trustygen rehearse` as a user runs it."""

import json
import os
import subprocess

import pytest

from tests.boot.cluster import skip_unless_host_can, trustygen_command
from trustygen.rehearse import kept
from trustygen.rehearse.state import state_folder

pytestmark = pytest.mark.boot
BINARIES = ["--binaries", folder] if (folder := os.environ.get("TRUSTYGEN_TEST_BINARIES")) else []


@pytest.fixture
def command(project):
    skip_unless_host_can()
    yield lambda *arguments: subprocess.run(trustygen_command("rehearse", *arguments), capture_output=True, text=True)
    kept.end(project.folder)


def test_a_kept_cluster_is_updated_restarted_and_ended(project, command):
    project.spec("os: bookworm\n")
    done = command("--keep", "--format", "json", *BINARIES)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert report["ok"], (report["findings"], report.get("logs"))
    milestones = report["milestones"]
    assert milestones["staged"] < milestones["master/kube-release"] < milestones["node/ready"] < milestones["verified"]
    assert any("loop device" in difference for difference in report["differences"])
    assert [path.name for path in project.folder.iterdir()] == ["cluster.yaml"]
    assert "rehearsal-running" in command(*BINARIES).stderr

    project.spec("os: bookworm\nfiles: [{path: /etc/greeting, content: hello}]\n")
    done = command("inject", "node")
    assert done.returncode == 0, done.stdout + done.stderr
    assert command("exec", "node", "--", "cat", "/etc/greeting").stdout == "hello"
    assert command("reboot", "node").stdout == "node is ready again\n"
    assert command("exec", "master", "--", "kubectl", "get", "node", "node").returncode == 0

    assert command("down").returncode == 0
    assert not state_folder(project.folder).exists()


def test_a_failure_names_the_job_and_shows_its_log(project, command):
    project.write("cni.tar.gz", b"not an archive")
    project.spec("os: bookworm\nartifacts: {cni: {path: cni.tar.gz}}\n")
    done = command(*BINARIES)
    assert done.returncode == 4, done.stdout + done.stderr
    assert "got as far as kube-download. The end of /var/log/kube-download.log:" in done.stdout
    assert "kube-download: failed [" in done.stdout
    assert not state_folder(project.folder).exists()
