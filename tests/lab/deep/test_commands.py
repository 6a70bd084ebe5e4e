"""The deep check as commands and the library offer it."""

import signal
from pathlib import Path

import pytest

import trustygen
from tests.cluster.fleet.conftest import cloud, demo, made_secrets, new_cloud, no_pauses  # noqa: F401
from tests.lab.deep.real import deep, interrupted, names_of
from trustygen.lab.deep import sandbox

SPEC = 'os: noble\nkubernetes: "1.34"\n'
BAD_ETCD = "--set=components.etcd.flags.auto-compaction-retention=1d"
AT_HAND = "--set=kubernetes=1.34"  # CI has no binaries of the minor in the spec of `demo`


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TRUSTYGEN_BINARIES", raising=False)


@pytest.fixture
def automatic(monkeypatch):
    monkeypatch.delenv("TRUSTYGEN_DEEP")


def test_a_pass_is_remembered_by_what_was_judged(project, binaries):
    project.spec(SPEC)
    first = trustygen.deep_check(trustygen.build(), binaries)
    assert (first.ok, first.remembered) == (True, False)
    assert [finding.code for finding in first.findings] == ["other-version"]
    assert first.versions["kubernetes"].startswith("1.34.")
    project.spec(f"# A comment changes nothing.\n{SPEC}")
    assert project.json("build", "--deep")["deep"] == {**first.as_json(), "remembered": True}
    project.spec(SPEC + "components: {etcd: {flags: {auto-compaction-retention: 1d}}}")
    assert project.json("build", "--deep", "-o", "refused")["status"] == 1
    assert not Path("refused").exists()


def test_up_changes_nothing_when_a_component_refuses(demo, cloud, binaries, automatic):  # noqa: F811
    report = demo.json("up", "--yes", AT_HAND, BAD_ETCD)
    assert (report["status"], [finding["code"] for finding in report["findings"]]) == (1, ["component-refuses"])
    assert cloud.compute.writes == []
    assert demo.json("up", "--dry-run", "--no-deep", BAD_ETCD)["status"] == 0


@pytest.mark.lengthy
def test_inject_judges_one_pool_and_a_mistake_can_be_waived(demo, cloud, binaries, automatic):  # noqa: F811
    cloud.add("worker", address="10.0.0.20", disks=("boot",))
    bad = "--set=components.kubelet.config.registryBurst=-1"
    assert demo.json("inject", "--role", "node", "--instance", "worker", AT_HAND, bad)["status"] == 1
    assert cloud.compute.writes == []
    assert deep(demo, AT_HAND, bad, "--set=waive=[{code: component-refuses, match: registryBurst}]")["status"] == 0


def test_without_binaries_up_says_so_in_one_line_and_goes_on(demo, cloud, empty_cache, automatic):  # noqa: F811
    result = demo.run("up", "--dry-run")
    assert result.exit_code == 0
    assert len([line for line in result.stdout.splitlines() if line.startswith("The deep check did not run: ")]) == 1


def test_a_folder_without_the_binaries_is_one_sentence(project, binaries):
    [finding] = project.json("check", "--deep", "--binaries", ".")["findings"]
    assert (finding["code"], "kube-apiserver" in finding["hint"]) == ("no-binaries", True)


def test_another_system_is_one_sentence(project, monkeypatch):
    build = trustygen.build()
    monkeypatch.setattr(sandbox.sys, "platform", "darwin")
    with pytest.raises(trustygen.OperationError, match="needs Linux user namespaces"):
        trustygen.deep_check(build, fetch=False)


def test_an_interrupt_leaves_no_process_and_no_file(project, binaries, tmp_path):
    project.spec(SPEC)
    (scratch := tmp_path / "scratch").mkdir()
    done, family = interrupted(["-m", "trustygen", "check", "--deep"], scratch, signal.SIGINT)
    assert b"Traceback" not in done.stderr
    assert (done.returncode, names_of(family)) == (130, set())
    assert not [*scratch.iterdir(), *tmp_path.glob("cache/**/passes")]
