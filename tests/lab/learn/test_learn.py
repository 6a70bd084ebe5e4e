"""trustygen learn"""

import json

import pytest

from tests.compiler.flagtables.support import binary, findings_of
from trustygen.compiler.flagtables.catalog import Catalog, shipped_folder
from trustygen.compiler.flagtables.table import load_tables

# Answers as pflag would, for a build with one flag of its own and one that its help leaves out.
OWN_BUILD = """\
#!/bin/sh
for argument; do
  case $argument in
    --version) echo "Kubernetes {version}"; exit ;;
    --help) printf 'Flags:\\n      --turbo int32   How fast.\\n'; exit ;;
    --turbo=* | --secret=*) ;;
    *) echo "Error: unknown flag: ${{argument%%=*}}"; exit 1 ;;
  esac
done
touch "$0.started"
"""


def own_build(project, name="kubelet", version="v1.23.6-custom"):
    project.write(f"build/{name}", OWN_BUILD.format(version=version)).chmod(0o755)


@pytest.fixture
def no_history(monkeypatch):
    """A script has no constants to search, so each known name would cost a process."""
    with monkeypatch.context() as patch:
        patch.setattr(Catalog, "history", lambda self, component: {})
        yield patch


def test_a_real_binary_gives_the_shipped_table(project):
    real = binary(23, "kube-scheduler")
    (project.folder / "kube-scheduler").symlink_to(real.path)
    report = project.json("learn", ".")
    assert report["files"] == ["flag-tables/1.23.json"]
    learned = load_tables(project.folder / "flag-tables/1.23.json")["kube-scheduler"]
    shipped = Catalog(shipped_folder()).table("kube-scheduler", "1.23")
    if learned.source != shipped.source:
        pytest.skip(f"the shipped table is from {shipped.source}")
    assert vars(learned) == vars(shipped)


def test_later_builds_use_what_was_learned(project, no_history):
    project.spec("components: {kubelet: {flags: {turbo: fast, secret: 1}}}")
    own_build(project)
    assert project.run("learn", "build", "--probe", "secret").exit_code == 0
    no_history.undo()
    messages = [finding.message for finding in findings_of() if finding.origin]
    assert messages == ["kubelet's --turbo takes a whole number of 32 bits, not 'fast'"]
    assert not list(project.folder.glob("build/*.started"))


def test_tables_go_beside_the_spec_and_keep_other_components(project, no_history):
    project.write("prod/cluster.yaml", "name: prod")
    for name in ("kubelet", "kube-proxy"):
        own_build(project, name)
        assert project.run("learn", "build", "-c", "prod/cluster.yaml").exit_code == 0
        (project.folder / "build" / name).unlink()
    content = json.loads((project.folder / "prod/flag-tables/1.23.json").read_text())
    assert sorted(content["components"]) == ["kube-proxy", "kubelet"]


def test_a_build_with_no_version_needs_its_minor(project, no_history):
    own_build(project, version="v0.0.0-master")
    assert "--kubernetes" in project.json("learn", "build")["findings"][0]["hint"]
    assert project.json("learn", "build", "--kubernetes", "1.36")["files"] == ["flag-tables/1.36.json"]


@pytest.mark.parametrize(
    ("script", "mode", "says"),
    [
        (None, 0, "holds none of"),
        ("#!/bin/sh\n", 0o644, "not executable"),
        ("#!/bin/sh\necho hello\n", 0o755, "does not run here"),
        ("#!/bin/sh\necho Kubernetes v1.23.0\necho '      --a int   b'\n", 0o755, "does not refuse an unknown flag"),
    ],
)
def test_what_cannot_be_learned_is_one_error(project, script, mode, says):
    if script:
        project.write("kubelet", script).chmod(mode)
    report = project.json("learn", ".")
    assert (report["status"], [finding["code"] for finding in report["findings"]]) == (1, ["cannot-learn"])
    assert says in report["findings"][0]["message"]
    assert not (project.folder / "flag-tables").exists()
