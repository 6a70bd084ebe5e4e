"""The manual stays true."""

import re
import runpy
import tarfile
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

import trustygen
from tests.compiler.legacy.old_tree import FILES as OLD_TREE
from tests.compiler.saltbase.trees import write_tree
from tools.reference import pages
from trustygen.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run python tools/reference.py"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")], ids=lambda page: page.name)
def test_every_example_spec_builds(project, page):
    for spec in specs_of(project, page):
        project.spec(spec)
        assert [finding for finding in trustygen.check() if finding.severity == "error"] == []


def specs_of(project, page):
    """A block that starts with a file's name is that file, which is written here; any other is a spec."""
    with tarfile.open("kubernetes-salt.tar.gz", "w:gz") as archive:
        archive.add(write_tree(project.folder / "tree", OLD_TREE), "kubernetes/saltbase")
    specs = []
    for block in blocks(page, "yaml"):
        if named := re.match(r"# (\S+\.yaml)\n", block):
            project.write(named[1], block)
        else:
            specs.append(block)
    return specs


def test_the_python_example_runs(project, capsys):
    (example,) = blocks(ROOT / "docs/reference/python-api.md", "python")
    runpy.run_path(str(project.write("example.py", example)))
    assert capsys.readouterr().out.startswith("master ")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_pages_that_the_source_names_exist():
    files = [
        path for pattern in ("trustygen/**/*.py", "schemas/*.json", "examples/**/*.yaml") for path in ROOT.glob(pattern)
    ]
    named = {
        name for path in files for name in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", path.read_text(encoding="utf-8"))
    }
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize(
    ("words", "typed", "offered"),
    [([], "reh", ["rehearse"]), (["build", "--role"], "m", ["master"]), (["secrets"], "re", ["remove", "renew"])],
)
def test_the_shell_completes(words, typed, offered):
    completions = ShellComplete(main, {}, "trustygen", "_TRUSTYGEN_COMPLETE").get_completions(words, typed)
    assert [item.value for item in completions] == offered
