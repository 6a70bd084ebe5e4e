"""`acceptance --project` in the local cloud. Its machines have no API server, so the scenario ends at `verify`."""

import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from tests.cluster.fleet.cloud import PROJECT, Cloud, outcome
from trustygen.lab.acceptance.report import report_of
from trustygen.lab.acceptance.sites import ProjectSite

ADDRESS = "203.0.113.7/32"
COMMAND = ("acceptance", "--project", PROJECT, "--api-network", ADDRESS)
REPORT = Path("trustygen-acceptance.txt")


@pytest.fixture
def cloud(monkeypatch, tmp_path):
    (tmp_path / "kubectl").symlink_to("/bin/false")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    prepare = ProjectSite.prepare

    def prepare_with_the_api_on_loopback(site):
        prepare(site)
        path = site.console.folder / "secrets/admin.kubeconfig"
        path.write_text(re.sub(r"https://[\d.]+:6443", "https://127.0.0.1:9", path.read_text()))

    monkeypatch.setattr(ProjectSite, "prepare", prepare_with_the_api_on_loopback)
    cloud = Cloud()
    with cloud.storage, cloud.compute, cloud.secret_manager:
        monkeypatch.setenv("TRUSTYGEN_SECRET_MANAGER_ENDPOINT", cloud.secret_manager.url)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", cloud.storage.url)
        monkeypatch.setenv("TRUSTYGEN_COMPUTE_ENDPOINT", cloud.compute.url)
        yield cloud


def leftovers(cloud):
    return [*cloud.resource_names(), *(m.name for m in cloud.machines), *(cloud.storage.buckets.keys() - {"bucket"})]


def test_it_says_what_it_will_make_and_needs_consent(project, cloud):
    before = leftovers(cloud)
    result = project.run(*COMMAND)
    assert result.exit_code == 1 and "not-confirmed" in result.output
    assert re.search(r"create instance accept-\w+-master", result.output)
    assert (cloud.compute.writes, leftovers(cloud)) == ([], before)


def test_a_failure_leaves_only_a_redacted_report(project, cloud):
    before = leftovers(cloud)
    assert outcome(project.json(*COMMAND, "--yes")) == (3, "acceptance-failed")
    assert len(cloud.seen("boot")) == 3
    assert (leftovers(cloud), list(Path().iterdir())) == (before, [REPORT])
    text = REPORT.read_text()
    assert "failed: `trustygen verify` ended with status 3" in text.splitlines()[0]
    assert "-master/report.json" in text
    assert [word for word in (PROJECT, ADDRESS, "gserviceaccount") if word in text] == []


def test_signals_end_the_scenario_but_not_the_cleaning_up(project, cloud):
    before, handle = leftovers(cloud), cloud.compute.handle

    def interrupting(request):
        if cloud.seen("boot"):
            os.kill(os.getpid(), signal.SIGTERM)
        return handle(request)

    cloud.compute.handle = interrupting
    assert project.run(*COMMAND, "--yes").exit_code == 130
    assert cloud.seen("boot") and leftovers(cloud) == before
    assert REPORT.read_text().splitlines()[0].endswith(": interrupted")


def test_what_cannot_be_deleted_is_named_with_a_command_that_needs_no_folder(project, cloud):
    before, boot = leftovers(cloud), cloud.compute.instances.on_boot

    def refusing_deletion(machine):
        boot(machine)
        if machine.name.endswith("-master"):
            cloud.compute.fail_operation(f"networks/{machine.name[:-7]}$", 403, "forbidden", "not you")

    cloud.compute.instances.on_boot = refusing_deletion
    report = project.json(*COMMAND, "--yes")
    assert report["status"] == 3
    (hint,) = [finding["hint"] for finding in report["findings"] if finding["code"] == "left-behind"]
    down, _, remove_bucket = hint.partition(" && ")
    assert project.run(*shlex.split(down)[1:]).exit_code == 0
    assert leftovers(cloud) == [*before, remove_bucket.rpartition("gs://")[2]]


@pytest.mark.parametrize(
    "options",
    [COMMAND[1:3], COMMAND[3:], (*COMMAND[1:], "--set=gce.bucket=gs://ours"), ("--set=name=prod",), ("-c", "a.yaml")],
)
def test_it_cannot_be_aimed_at_a_cluster_that_exists_or_at_half_a_place(project, options):
    assert project.run("acceptance", *options).exit_code == 2


def test_the_report_names_no_account_key_or_public_address(tmp_path):
    lines = ["ann@example.com of 123456789012 at 34.1.2.3:6443.", "10.0.0.10 runs v1.34.3", "token=abcdefgh12345678"]
    assert report_of("passed", lines, tmp_path / "none", ()).splitlines()[2:] == [
        "[redacted] of [redacted] at [redacted]:6443.",
        "10.0.0.10 runs v1.34.3",
        "token=[redacted]",
    ]
