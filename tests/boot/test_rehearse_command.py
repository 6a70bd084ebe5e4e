"""`trustygen rehearse` as a user runs it."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.boot.cluster import BOTH, BootedCluster, skip_unless_host_can, trustygen_command
from tests.boot.test_clusters import RECALL, REMEMBER, survives_a_power_cut
from trustygen.lab.rehearse.sandbox import end_sandbox
from trustygen.lab.rehearse.state import state_folder

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]
BINARIES = ["--binaries", folder] if (folder := os.environ.get("TRUSTYGEN_TEST_BINARIES")) else []


@pytest.fixture
def command(project):
    skip_unless_host_can()
    yield lambda *arguments: subprocess.run(trustygen_command("rehearse", *arguments), capture_output=True, text=True)
    end_sandbox(project.folder)


def test_a_kept_cluster_is_updated_restarted_and_ended(project, command):
    base = "os: bookworm\nkubernetes: 1.34\n"
    project.spec(base)
    done = command("--keep", "--format", "json", *BINARIES)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert report["ok"], (report["findings"], report.get("logs"))
    milestones = report["milestones"]
    assert milestones["staged"] < milestones["master/kube-release"] < milestones["node/ready"] < milestones["verified"]
    assert any("loop device" in difference for difference in report["differences"])
    assert [path.name for path in project.folder.iterdir()] == ["cluster.yaml"]
    assert "rehearsal-running" in command(*BINARIES).stderr

    project.spec(base + "files: [{path: /etc/greeting, content: hello}]\n")
    done = command("inject", "node")
    assert done.returncode == 0, done.stdout + done.stderr
    assert command("exec", "node", "--", "cat", "/etc/greeting").stdout == "hello"
    assert command("exec", "master", "--", *REMEMBER.split()).returncode == 0
    with ThreadPoolExecutor() as pool:
        said = pool.map(lambda machine: command("reboot", machine).stdout, BOTH)
    assert list(said) == [f"{machine} is ready again\n" for machine in BOTH]
    assert command("exec", "master", "--", *RECALL.split()).stdout == "kept"
    survives_a_power_cut(BootedCluster.kept_in(project.folder))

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
