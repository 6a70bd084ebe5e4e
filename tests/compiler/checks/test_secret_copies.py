"""Nothing of a secrets folder reaches a build, by any way."""

import base64
import os
import shutil
from pathlib import Path

import pytest

import trustygen

PASSWORD = b"correct horse battery staple\n"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    (folder / "cluster.yaml").write_text("encrypt_secrets: true")
    build = trustygen.build(folder / "cluster.yaml")
    trustygen.init_secrets(build)
    trustygen.add_secret(build, "phrase", PASSWORD)
    trustygen.add_secret(build, "short", b"hunter2")
    return folder / "secrets"


@pytest.fixture
def secrets(project, made):
    return Path(shutil.copytree(made, project.folder / "secrets")).relative_to(project.folder)


def refused_lines(project, *options):
    report = project.json("build", *options)
    assert not Path("dist").exists()
    assert PASSWORD.strip().decode() not in str(report)
    return [finding["line"] for finding in report["findings"] if finding["code"] == "secret-in-build"]


def test_of_the_folder_only_certificates_and_bookkeeping_may_be_built_in(project, secrets):
    built = set()
    for path in secrets.iterdir():
        project.spec(f"files: [{{path: /srv/a, file: {path}}}]")
        if not any(finding.severity == "error" for finding in trustygen.check()):
            built.add(path.name)
    assert {name for name in built if not name.endswith(".crt")} == {"sa.pub", "index.json", "revisions", ".gitignore"}
    assert "ca.crt" in built


@pytest.mark.parametrize("place", [os.symlink, os.link, shutil.copy])
@pytest.mark.parametrize("name", ["encryption.json", "user.short"])
def test_a_link_or_a_copy_is_refused(project, secrets, place, name):
    place(secrets / name, "innocent")
    project.spec("files:\n  - {path: /srv/a, file: innocent}")
    assert refused_lines(project) == [2]


@pytest.mark.parametrize(
    "spec",
    [
        "addons:\n  - map.yaml",
        "addons:\n  - {file: encoded.yaml, template: false}",
        f"jobs:\n  - {{name: a, run: a, env: {{WORDS: {PASSWORD.decode().strip()}}}}}",
    ],
)
def test_so_is_an_add_on_or_a_setting_that_holds_one(project, secrets, spec):
    text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {a: %s}"
    project.write("map.yaml", text % PASSWORD.decode().strip())
    project.write("encoded.yaml", text % base64.b64encode(PASSWORD).decode())
    project.spec(spec)
    assert refused_lines(project) == [2]


def test_another_folder_is_known_by_the_option_or_by_its_index(project, secrets):
    secrets.rename("vault")
    Path("link").symlink_to("vault/user.phrase")
    project.spec("files:\n  - {path: /srv/a, file: link}")
    assert refused_lines(project) == [2]
    project.write("copy", PASSWORD)
    project.spec("files:\n  - {path: /srv/a, file: copy}")
    assert refused_lines(project, "--secrets=vault") == [2]


def test_a_short_secret_is_not_found_within_other_text(project, secrets):
    project.spec("files: [{path: /srv/a, content: the hunter2 joke}]")
    assert trustygen.check() == []
