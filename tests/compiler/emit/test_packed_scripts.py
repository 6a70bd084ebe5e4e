"""A spec that overfills the user-data needs no bucket while packing our scripts makes room."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import trustygen
from tests.output import written_files
from trustygen.compiler.layout import MAX_USER_DATA_BYTES, SCRIPTS, STATE

BEYOND_THE_LIMIT = 20_000  # bytes, with the scripts as text


def filled(project, system, role):
    project.spec(f"os: {system}")
    room = MAX_USER_DATA_BYTES - len(trustygen.build(role=role).bundles[0].cloud_config)
    project.write("filler", b"a" * (room + BEYOND_THE_LIMIT))
    project.spec(f"os: {system}\nfiles: [{{path: /opt/filler, file: filler}}]")
    return trustygen.build(role=role).bundles[0]


@pytest.mark.parametrize("system", ["trusty", "noble"])
@pytest.mark.parametrize("role", ["master", "node"])
def test_it_still_fits(project, system, role):
    bundle = filled(project, system, role)
    assert bundle.release_only == ()
    assert len(bundle.cloud_config) <= MAX_USER_DATA_BYTES


@pytest.mark.parametrize("decompressor", ["bzip2", "python3"])
def test_the_user_data_delivers_every_file(project, decompressor):
    bundle = filled(project, "trusty", "master")
    Path("bin").mkdir()
    for name in ("mkdir", "base64", "tar", decompressor):
        program = sys.executable if name == "python3" else shutil.which(name) or pytest.skip(f"{name} is not installed")
        Path("bin", name).symlink_to(program)
    (command,) = [line for line in yaml.safe_load(bundle.cloud_config)["bootcmd"] if "base64" in line]
    command = command.replace(f" {SCRIPTS}", " scripts").replace(f" {STATE}", " state")
    subprocess.run(["/bin/sh", "-c", command], env={"PATH": str(Path("bin").absolute())}, check=True)
    delivered = written_files(bundle.cloud_config)
    for path in Path("scripts").iterdir():
        delivered[f"{SCRIPTS}/{path.name}"] = (path.read_bytes(), path.stat().st_mode & 0o7777)
    del delivered[f"{STATE}/delivered"]
    assert delivered == {file.path: (file.content, file.mode) for file in bundle.files}
