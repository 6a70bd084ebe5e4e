"""What all commands have in common."""

import json
import random
import shlex
from pathlib import Path

import pytest

from tests.cluster.fleet.cloud import SPEC, Cloud, outcome


@pytest.mark.parametrize(
    "line", ["build --role nod", "biuld", "secrets init extra", "render --role node --pillar a", "-c a.yaml build"]
)
def test_a_usage_error_is_one_json_object_too(project, line):
    report = project.json(*line.split())
    assert (report["ok"], *outcome(report)) == (False, 2, "usage")
    assert project.run(*line.split()).stdout == ""


def test_usage_errors_say_what_was_meant(project):
    assert "Did you mean 'build'?" in project.run("biuld").stderr
    assert "--set goes after the command" in project.run("--set=name=a", "build").stderr


def test_build_takes_out_as_the_other_commands_do(project):
    for option in ("-o", "--out", "--output"):
        assert project.run("build", "--role", "node", option, f"to{option}").exit_code == 0
        assert Path(f"to{option}/node/metadata.json").is_file()


def test_render_names_a_wrong_pool_as_inject_does(project):
    assert outcome(project.json("render", "--role", "node", "--pool", "defualt")) == (1, "which-pool")


def test_explain_knows_the_codes(project):
    assert "cure:" in project.run("explain", "unknown-flag").stdout
    assert project.json("explain", "no-bucket")["code"]["name"] == "no-bucket"
    assert outcome(project.json("explain", "no-such-thing")) == (1, "unknown-key")


def test_an_annotation_names_no_file_for_a_set(project):
    assert project.run("check", "--set", "os=x", "--format", "github").stdout.startswith("::error title=bad-value::")


def test_the_command_that_stage_suggests_finds_what_it_staged(project, monkeypatch):
    project.write("my spec.yaml", SPEC)
    options = ("-c", "my spec.yaml", "--set", "pools.db.size=1", "--set", "log_level=3", "--secrets", "keys")
    cloud = Cloud()
    with cloud.storage, cloud.compute:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", cloud.storage.url)
        monkeypatch.setenv("TRUSTYGEN_COMPUTE_ENDPOINT", cloud.compute.url)
        machine = cloud.add("worker", address="10.0.0.20", disks=("boot",))
        project.run("secrets", "init", *options)
        suggested = project.run("stage", "--role", "node", *options).stdout.rpartition("Next: trustygen ")[2]
        assert project.run(*shlex.split(suggested.replace("NAME", "worker"))).exit_code == 0
    assert "user-data" in machine.metadata


def test_secrets_are_not_exported_into_dist(project):
    project.run("secrets", "init")
    project.run("build")
    export = ("export", "metadata", "--role", "node", "--set=gce.bucket=gs://bucket", "-o")
    for folder in ("dist", "dist/node", "dist/metadata"):
        assert outcome(project.json(*export, folder)) == (1, "secrets-in-dist")
    assert not list(Path("dist").rglob("kube-secrets"))
    assert outcome(project.json(*export, "metadata")) == (0,)


def test_without_a_bucket_build_works_and_says_that_machines_need_one(project):
    def notes(*options):
        result = project.run("build", "--role=node", *options)
        assert (result.exit_code, result.stderr) == (0, "")
        return [line for line in result.stdout.splitlines() if line.startswith("note:") and "gce.bucket" in line]

    assert len(notes()) == 1
    assert notes("--set=gce.bucket=gs://bucket") == []


def test_build_names_only_the_users_files_that_do_not_fit(project):
    project.write("large", random.Random(0).randbytes(300_000).hex())
    project.spec("files: [{path: /opt/large, file: large}]")
    said = [line for line in project.run("build", "--role=node").stdout.splitlines() if "too large" in line]
    assert said == ["    too large for the user-data, so in the release alone: /opt/large"]


def test_without_a_bucket_no_metadata_is_exported(project):
    project.run("secrets", "init")
    report = project.json("export", "metadata", "--role=node", "-o", "out")
    assert outcome(report) == (1, "no-bucket")
    assert "set gce.bucket" in report["findings"][0]["hint"]
    assert not Path("out").exists()


def test_import_never_writes_over_its_input(project):
    path = project.write("kube-env", "ZONE: 'us-central1-b'\n")
    assert project.run("import", "kube-env", "kube-env", "-c", "./kube-env", "--force").exit_code == 2
    assert path.read_text() == "ZONE: 'us-central1-b'\n"


@pytest.mark.parametrize("style", ["text", "json", "github"])
def test_a_secret_given_in_the_wrong_place_is_not_shown(project, style):
    project.run("secrets", "init")
    project.run("secrets", "add", "pin", "-", stdin=b"very-private-3\n")
    project.write("kube-env", "KUBE_PROXY_TOKEN: 'very-private-1'\nKUBE_PASSWORD: very-private-2\n")
    mistakes = {
        "--config=kube-env": "very-private",
        "--config=secrets/user.pin": "very-private",
        "--set=pods=[secrets/ca.key]": Path("secrets/ca.key").read_text().splitlines()[1][:30],
    }
    for option, secret in mistakes.items():
        result = project.run("check", option, "--format", style)
        assert result.exit_code == 1
        assert secret not in result.output
        assert style != "json" or json.loads(result.stdout)["findings"]


@pytest.mark.parametrize("line", ["up", "status", "verify", "rehearse", "inject --role node --instance a"])
def test_a_timeout_must_be_able_to_run_out(project, line):
    assert outcome(project.json(*line.split(), "--timeout", "nan")) == (2, "usage")
