import hashlib
import os
from pathlib import Path

import pytest

from tests.compiler.saltbase.trees import folders_in, managed, write_tree

TREE = {
    "salt/top.sls": "base:\n  'roles:kubernetes-pool':\n    - match: grain\n    - proxy\n",
    "salt/proxy.sls": managed("/etc/kubernetes/manifests/proxy.manifest", "proxy.manifest"),
    "salt/proxy.manifest": "{{ pillar.tag }} on {{ grains.oscodename }}\n",
}
RENDER = ("render", "--role", "node", "--saltbase", "tree")


@pytest.fixture
def tree(project):
    project.write("pillar.yaml", "tag: v1\n")
    return write_tree(project.folder / "tree", TREE)


def test_writes_prints_or_reports_the_manifests(project, tree):
    assert project.run(*RENDER, "--pillar", "pillar.yaml", "--out", "out").exit_code == 0
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"proxy.manifest": "v1 on trusty\n"}
    assert "v1 on trusty" in project.run(*RENDER, "--pillar", "pillar.yaml").stdout
    assert project.json(*RENDER, "--pillar", "pillar.yaml")["manifests"][0]["content"] == "v1 on trusty\n"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [((), "unset-variable"), (("--pillar", "absent"), "bad-variables-file"), (("--grains", "g"), "bad-variables-file")],
)
def test_nothing_is_written_after_an_error(project, tree, arguments, code):
    project.write("g", "grains:\n  roles: [kubernetes-master]\n")
    report = project.json(*RENDER, *arguments, "--out", "out")
    assert (report["status"], report["findings"][0]["code"]) == (1, code)
    assert not Path("out").exists()


def test_options_that_do_not_go_together(project):
    assert project.run("render", "--role", "node", "--pillar", "p").exit_code == 2


@pytest.mark.parametrize("role", ["master", "node"])
@pytest.mark.parametrize("case", folders_in("TRUSTYGEN_TEST_SALT_DIGESTS", "v1.*-*"))
def test_outside_trees_give_salts_bytes(project, case, role):
    """A case is a folder VERSION-NAME with pillar.yaml, grains-ROLE.yaml, and ROLE.sha256 or ROLE.refused."""
    tree = Path(os.environ["TRUSTYGEN_TEST_TREES"], case.name.partition("-")[0], "cluster/saltbase")
    inputs = ("--saltbase", tree, "--pillar", case / "pillar.yaml", "--grains", case / f"grains-{role}.yaml")
    result = project.run("render", "--role", role, *inputs, "--out", "out")
    if (case / f"{role}.refused").exists():
        assert result.exit_code == 1
        assert (case / f"{role}.refused").read_text().strip() in result.stderr
    else:
        digests = {f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}" for path in Path("out").iterdir()}
        assert digests == set((case / f"{role}.sha256").read_text().splitlines())
