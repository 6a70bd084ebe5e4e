"""The programs that will read the output accept it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trustygen
from tests.output import written_files

AWKWARD = """
files:
  - {path: /etc/motd, content: "Zürich \\t\\n\\n\\n\\n", mode: "0600"}
  - {path: "/opt/a b/c", content: "trailing \\n"}
"""


def program(name):
    found = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    return found or pytest.skip(f"{name} is not installed")


def accepts(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(params=["trusty", "noble"])
def master(request, project):
    """The master's cloud-config, with its files unpacked under root/."""
    project.spec(f"os: {request.param}{AWKWARD}")
    trustygen.write(trustygen.build(role="master"))
    path = project.folder / "dist/master/cloud-config.yaml"
    for name, (content, mode) in written_files(path.read_bytes()).items():
        project.write(f"root{name}", content).chmod(mode)
    return path


def test_cloud_inits_schema(master):
    assert "Valid" in accepts(program("cloud-init"), "schema", "--config-file", master)


def test_yamllint(master):
    accepts(program("yamllint"), "--config-data", "default", master)


def test_dash_and_shellcheck(master):
    scripts = [*Path("root/opt/trustygen").glob("*.sh"), *Path("root/etc/trustygen").glob("*.command")]
    assert len(scripts) > 5
    for script in scripts:
        accepts(program("dash"), "-n", script)
    accepts(program("shellcheck"), "--shell", "sh", *Path("root/etc/trustygen").glob("*.command"))


@pytest.mark.parametrize("master", ["noble"], indirect=True)
def test_systemd_analyze(master):
    units = sorted(Path("root/etc/systemd/system").absolute().iterdir())
    for unit in units:  # it checks that the program exists
        unit.write_text(unit.read_text().replace("=/opt/", f"={Path('root/opt').absolute()}/"))
    said = accepts(program("systemd-analyze"), "verify", "--man=no", *units)
    assert not [line for line in said.splitlines() if "root/etc/systemd" in line]


WRITE_FILES = """
import logging, sys
from cloudinit import util
from cloudinit.config import cc_write_files
util.chownbyname = lambda *arguments: None
files = util.load_yaml(open(sys.argv[1]).read())["write_files"]
cc_write_files.write_files("write-files", [dict(f, path="old" + f["path"]) for f in files], logging.getLogger())
"""


@pytest.mark.parametrize("master", ["trusty"], indirect=True)
def test_cloud_init_0_7_5_writes_the_same_files(master):
    python = os.environ.get("TRUSTYGEN_TEST_CLOUD_INIT_PYTHON")
    if not python:
        pytest.skip("TRUSTYGEN_TEST_CLOUD_INIT_PYTHON names no Python 2 with cloud-init 0.7.5")
    accepts(python, "-c", WRITE_FILES, master)
    for name, (content, mode) in written_files(master.read_bytes()).items():
        assert (Path(f"old{name}").read_bytes(), Path(f"old{name}").stat().st_mode & 0o7777) == (content, mode)
