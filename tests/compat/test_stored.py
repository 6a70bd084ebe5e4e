"""What users stored with the release opens whole."""

import re
import shutil
from pathlib import Path

import pytest
import yaml

import trustygen
from tests.cluster.fleet.cloud import SPEC, outcome
from trustygen.lab.rehearse.settings import Settings

SPECS = {
    "trusty": ("examples/trusty", "cluster.yaml"),
    "pools": ("examples/pools", "cluster.yaml"),
    "layered": ("examples/layered", "cluster.yaml", "production.yaml"),
    "customised": ("tests/compiler/golden/noble-customised", "cluster.yaml"),
    "oldest": ("tests/compiler/golden/trusty-oldest", "cluster.yaml"),
}
WRITES_SETTINGS = """
from pathlib import Path
from trustygen.lab.rehearse.settings import Settings
Settings("/home", "demo", "upstart", "/root", None, "web", ["kubelet"], "10.0.0.0/20", "10.64.0.0/14", 24,
         "10.0.0.10", "10.0.0.1", "192.0.2.254", "192.0.2.80").write(Path())
"""


def contents(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def machine_files(folder):
    """The manifests and the user's files of each group."""
    return {
        (path.parent.name, file["path"])
        for path in Path(folder).glob("*/cloud-config.yaml")
        for file in yaml.load(path.read_bytes(), yaml.CSafeLoader)["write_files"]
        if not re.match(r"/(opt|etc|var/lib)/trustygen/", file["path"])
    }


@pytest.mark.parametrize("name", SPECS)
def test_its_specs_build_with_every_file_and_no_new_finding(release, project, name):
    folder, *layers = SPECS[name]
    shutil.copytree(release.source / folder, project.folder, dirs_exist_ok=True)
    options = [f"--config={layer}" for layer in layers]
    (then,) = release.run(" ".join(["build", "-o", "then", *options]))
    assert outcome(project.json("build", "-o", "now", *options)) == outcome(then)
    assert set() < machine_files("then") <= machine_files("now")


def test_the_spec_that_init_wrote_builds(release, project):
    release.run("init --set name=demo --set os=noble")
    assert outcome(project.json("check", "--strict")) == (0,)


def test_every_key_of_the_spec_is_still_known(release, project):
    keys = re.findall(r"(?m)^\| `([a-z][\w.-]*)` \|", (release.source / "docs/spec.md").read_text())
    assert len(keys) > 50
    assert [key for key in keys if project.run("explain", key.replace("NAME", "kubelet")).exit_code] == []


def test_its_secrets_open_and_nothing_is_reissued(release, project):
    project.spec(SPEC)
    release.run("secrets init", "secrets renew", "export metadata --role master -o then")
    before = contents("secrets") | {"fingerprint": Path("demo.ca-fingerprint").read_bytes()}
    assert outcome(project.json("secrets", "status", "--strict")) == (0,)
    assert outcome(project.json("secrets", "init")) == (0,)
    assert contents("secrets") | {"fingerprint": Path("demo.ca-fingerprint").read_bytes()} == before

    assert outcome(project.json("export", "metadata", "--role", "master", "-o", "now")) == (0,)
    assert Path("now/kube-secrets").read_bytes() == Path("then/kube-secrets").read_bytes()
    assert outcome(project.json("secrets", "renew")) == (0,)
    assert Path("demo.ca-fingerprint").read_bytes() == before["fingerprint"]


def test_its_dist_is_compared_staged_and_built_over(release, project, cloud):
    project.spec(SPEC)
    release.run("build", "stage")
    staged = dict(cloud.bucket.objects)
    assert project.json("diff", "dist", "dist")["changed"] is False
    assert project.json("diff", "dist")["changed"] is True
    assert project.json("stage", "--from", "dist")["changed"] is False

    cloud.bucket.objects.clear()
    assert outcome(project.json("stage", "--from", "dist")) == (0,)
    assert cloud.bucket.objects.keys() == staged.keys()

    assert outcome(project.json("build")) == (0,)
    assert project.json("diff", "dist")["changed"] is False
    assert len(trustygen.stage(trustygen.build())) == 2
    assert cloud.bucket.objects.keys() > staged.keys()


def test_its_kept_rehearsals_settings_open(release, project):
    """tests/boot/test_released.py works with a live one."""
    release.python(WRITES_SETTINGS)
    settings = Settings.read(project.folder)
    assert (settings.init, settings.pool, settings.master_address) == ("upstart", "web", "10.0.0.10")
