"""init, explain, and the examples."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from trustygen.compiler.spec.explain import find_key
from trustygen.compiler.spec.load import read_spec
from trustygen.compiler.spec.model import Backup
from trustygen.compiler.spec.schema import keys

EXAMPLES = Path(__file__).parents[3] / "examples"


def assert_builds_clean(project, *options):
    report = project.json("build", "--role", "all", "--strict", *options)
    assert (report["status"], report["findings"]) == (0, [])


def test_what_init_writes_builds_clean_and_is_the_default(project):
    default, _ = read_spec()
    assert project.run("init").exit_code == 0
    written, findings = read_spec()
    gce = replace(default.gce, bucket=written.gce.bucket)
    assert (written, findings) == (replace(default, prune_addons=True, encrypt_secrets=True, gce=gce), [])
    assert (default.backup, bool(gce.bucket)) == (Backup(every=3600, keep=48), True)
    assert_builds_clean(project)


def test_init_says_what_up_still_needs_and_encrypts_only_where_that_works(project):
    assert "set gce.project, gce.zone, gce.image in it" in project.run("init").stdout
    for setting in ("master.external=https://elsewhere", "encrypt_secrets=false"):
        assert project.run("init", "--force", "--set", setting).exit_code == 0
        assert read_spec()[0].encrypt_secrets is False


def test_the_commented_lines_build_too(project):
    project.run("init")
    project.spec(re.sub(r"(?m)^# (?=[a-z]+:$| )", "", Path("cluster.yaml").read_text()))
    assert read_spec()[0].gce.project == "my-project"
    assert_builds_clean(project)


def test_init_overwrites_only_with_force(project):
    path = project.spec("mine")
    report = project.json("init")
    assert (report["status"], report["findings"][0]["code"], path.read_text()) == (1, "spec-exists", "mine")
    assert project.run("init", "--force").exit_code == 0
    assert "os: trusty" in path.read_text()


@pytest.mark.parametrize("name", ["cluster.yaml", "new/other.yaml"])
def test_init_writes_what_is_set(project, name):
    project.write("agent.yaml", "")
    overrides = [
        "os=noble",
        "pools.web.labels.ssd=on",
        "gce.bucket=b-b",
        "pillar.a=1.20",
        "pillar.b=x: 'y'",
        "pods.0=agent.yaml",
    ]
    wanted, _ = read_spec([], overrides)
    assert project.run("init", "-c", name, *(f"--set={override}" for override in overrides)).exit_code == 0
    written, findings = read_spec([name])
    assert findings == []
    for part in ("os", "kubernetes", "pools", "gce", "pillar"):
        assert getattr(written, part) == getattr(wanted, part)


@pytest.mark.parametrize("override", ["os=nobel", "network.pods=10.96.0.0/16"])
def test_init_writes_nothing_that_is_wrong(project, override):
    assert project.run("init", "--set", override).exit_code == 1
    assert list(project.folder.iterdir()) == []


@pytest.mark.parametrize(
    ("typed", "path"),
    [
        ("pools.web.size", "pools.NAME.size"),
        ("pools.size", "pools.NAME.size"),
        ("files[0].mode", "files.N.mode"),
        ("files.mode", "files.N.mode"),
        ("components.kubelet.flags.max-pods", "components.kubelet.flags"),
        ("pillar.a.b", "pillar"),
        ("Zone", "gce.zone"),
    ],
)
def test_explain_finds_a_key(typed, path):
    assert find_key(typed).path == path


def test_explain_finds_every_key_by_its_own_path():
    assert [key.path for key in keys() if find_key(key.path) != key] == []


def test_explain_shows_meaning_type_and_default(project):
    project.spec("not even: [a spec")
    text = project.run("explain", "network.pod_prefix").stdout
    assert all(words in text for words in ("prefix length", "a whole number", "default:  24"))
    assert "cpurequest" in project.run("explain", "components.kube-proxy").stdout
    assert {"name", "waive"} <= {key["path"] for key in project.json("explain")["keys"]}
    assert project.json("explain", "os")["key"]["default"] == "trusty"
    assert "$defs" in project.json("explain", "--schema")["schema"]


def test_explain_suggests(project):
    report = project.json("explain", "gce.zoen")
    assert (report["status"], report["findings"][0]["hint"]) == (1, "did you mean gce.zone?")


@pytest.mark.parametrize(
    "files", [*([path] for path in sorted(EXAMPLES.glob("*/cluster.yaml"))), sorted(EXAMPLES.glob("layered/*.yaml"))]
)
def test_the_examples_build_clean(project, files):
    assert_builds_clean(project, *(f"--config={path}" for path in files))


def test_explain_lists_a_trees_variables(project):
    project.spec("pillar: {team: web}")
    project.write("tree/top.sls", "base:\n  '*': [agent]\n")
    project.write(
        "tree/agent/init.sls",
        """
        /etc/kubernetes/manifests/agent.manifest:
          file.managed: [{source: "salt://agent/agent.manifest"}, {template: jinja}]
        """,
    )
    project.write("tree/agent/agent.manifest", "{{ pillar.team }} {{ pillar['share'] }}")
    variables = {entry["name"]: entry for entry in project.json("explain", "--manifests", "tree")["variables"]}
    assert variables["pillar.team"]["source"]
    assert not variables["pillar.share"]["source"]
    assert re.search(
        r"pillar.share +not set\n +read by \S*agent.manifest", project.run("explain", "--manifests", "tree").stdout
    )
