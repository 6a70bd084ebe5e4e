"""The wheel works away from the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import trustygen

CHECKOUT = Path(__file__).parent.parent


def test_a_wheel_made_from_the_source_archive_builds_the_same_bytes(project, tmp_path):
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "out", CHECKOUT]
    subprocess.run(command, check=True, capture_output=True)
    (wheel,) = (tmp_path / "out").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        archive.extractall(tmp_path / "site")
    for folder in ("machine", "manifests", "schemas", "systemd", "upstart"):
        files = [path.relative_to(CHECKOUT) for path in (CHECKOUT / folder).rglob("*") if path.is_file()]
        assert {f"trustygen/data/{path.as_posix()}" for path in files} <= names
    assert "trustygen/py.typed" in names

    script = "import sys, trustygen; print(trustygen.__file__); trustygen.write(trustygen.build())"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, check=True, capture_output=True, text=True)
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert Path("dist/master/release.tar.gz").read_bytes() == trustygen.build().bundles[0].release
