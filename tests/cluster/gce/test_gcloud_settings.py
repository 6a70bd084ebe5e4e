"""What `init` takes from gcloud's settings."""

import os

import pytest

from trustygen.compiler.spec.load import read_spec

FILES = {
    "sdk/properties": "[core]\nproject = installed\n[compute]\nzone = asia-east1-a\n",
    "gcloud/configurations/config_default": "[core]\nproject = first\n\n[compute]\nzone = us-central1-b\n",
    "gcloud/configurations/config_work": "[core]\naccount = 100%@example.com\nproject = example.com:work\n",
    "gcloud/configurations/config_broken": "project = nowhere",
}


@pytest.fixture
def init(project, monkeypatch):
    for name, text in FILES.items():
        project.write(name, text)
    project.write("sdk/bin/gcloud", "").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.folder / 'sdk/bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(project.folder / "gcloud"))
    for name in ("CORE_PROJECT", "COMPUTE_ZONE", "ACTIVE_CONFIG_NAME"):
        monkeypatch.delenv(f"CLOUDSDK_{name}", raising=False)

    def run(*options):
        assert project.run("init", "--force", *options).exit_code == 0
        return read_spec()[0].gce

    return run


@pytest.mark.parametrize(
    ("active", "variables", "expected"),
    [
        ("", {}, ("first", "us-central1-b")),
        ("work", {}, ("example.com:work", "asia-east1-a")),
        ("work", {"ACTIVE_CONFIG_NAME": "default"}, ("first", "us-central1-b")),
        ("NONE", {}, ("installed", "asia-east1-a")),
        ("broken", {}, ("installed", "asia-east1-a")),
        ("", {"CORE_PROJECT": "other", "COMPUTE_ZONE": ""}, ("other", None)),
        ("", {"CORE_PROJECT": "123456789012", "COMPUTE_ZONE": "{a: b}"}, (None, None)),
    ],
)
def test_the_order_is_gclouds(project, init, monkeypatch, active, variables, expected):
    project.write("gcloud/active_config", active)
    for name, value in variables.items():
        monkeypatch.setenv(f"CLOUDSDK_{name}", value)
    gce = init()
    assert (gce.project, gce.zone) == expected


def test_what_is_set_wins(init):
    gce = init("--set=gce.project=mine", "--set=gce.zones=[europe-west1-c]", "--set=gce.bucket=gs://mine")
    assert (gce.project, gce.zone, gce.bucket) == ("mine", "europe-west1-c", "gs://mine")


def test_each_spec_gets_a_bucket_of_its_own_with_a_name_that_google_allows(init):
    buckets = [init(f"--set=name={name}").bucket for name in ("demo", "demo", "my-google")]
    assert (len(set(buckets)), buckets[0].startswith("gs://demo-"), "goog" in buckets[2]) == (3, True, False)
