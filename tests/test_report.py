"""How findings are shown, waived and turned into exit statuses."""

import pytest

from trustygen.cli.main import SUMMARIES

WARNED = "components:\n  kubelet:\n    flags:\n      cert-dir: /var/run/kubernetes\n"


def test_text_looks_like_a_compilers(project):
    project.spec("name: demo\nlog_levle: 3\n")
    result = project.run("check")
    head, excerpt, carets, hint = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (1, "")
    assert head.startswith("cluster.yaml:2:1: error[")
    assert (excerpt, carets) == ("  2 | log_levle: 3", "    | ^^^^^^^^^")
    assert hint.startswith("  hint: ")


def test_carets_stay_under_their_text_when_the_line_is_masked(project):
    project.spec("addons:\n  - {secret: s, keys: [a]}\n")
    _, excerpt, carets, _ = project.run("check").stderr.splitlines()
    assert excerpt == "  2 |   - {secret: [redacted], keys: [a]}"
    assert excerpt[carets.index("^") : len(carets)] == "keys"


def test_json_is_one_object_with_every_field(project):
    project.spec(WARNED)
    report = project.json("check")
    assert (report["ok"], report["status"]) == (True, 0)
    assert set(report["findings"][0]) == {"severity", "code", "message", "hint", "file", "line", "column"}


def test_github_annotations(project):
    project.write("a,b.yaml", WARNED)
    line = project.run("check", "-c", "a,b.yaml", "--format", "github").stdout.splitlines()[-1]
    assert line.startswith("::warning file=a%2Cb.yaml,line=4,col=7,title=")
    assert "%0Ahint: " in line


def test_strict_fails_on_a_warning_and_writes_nothing(project):
    project.spec(WARNED)
    assert project.json("build", "--strict")["status"] == 1
    assert not (project.folder / "dist").exists()


def test_a_waiver_silences_its_code_and_text_alone(project):
    project.spec(WARNED)
    code = project.json("check")["findings"][0]["code"]
    project.spec(f"{WARNED}waive: [{{code: {code}, match: something else}}]")
    assert project.json("check", "--strict")["status"] == 1
    project.spec(f"{WARNED}waive: [{code}]")
    assert project.json("check", "--strict")["findings"] == []


@pytest.mark.parametrize("arguments", [["build", "--role", "worker"], ["bild"], ["check", "--dry-run"]])
def test_misuse_exits_with_2(project, arguments):
    assert project.run(*arguments).exit_code == 2


@pytest.mark.parametrize("name", SUMMARIES)
def test_every_command_has_help(project, name):
    result = project.run(name, "--help")
    assert result.exit_code == 0
    assert f"trustygen {name}" in result.stdout


def test_a_misspelt_waiver_is_named(project):
    project.spec("waive: [unknown-flg, no-digest]\nkubernetes: 1.23.99")
    misspelt, useless, error = project.json("check")["findings"]
    assert (misspelt["code"], misspelt["hint"]) == ("idle-waiver", "did you mean unknown-flag?")
    assert (useless["code"], error["code"]) == ("idle-waiver", "no-digest")
