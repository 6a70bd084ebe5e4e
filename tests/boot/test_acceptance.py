"""`acceptance`, in a rehearsal."""

import subprocess

import pytest

from tests.boot.cluster import load_spec, skip_unless_host_can, trustygen_command
from tests.boot.systems import SPECS, binaries_for, both, rootfs_for

pytestmark = pytest.mark.boot


@pytest.mark.parametrize("system", both("bookworm"))
def test_the_scenario_passes_and_leaves_only_its_report(tmp_path, system):
    skip_unless_host_can()
    cluster, folder = load_spec(tmp_path, SPECS[system]), tmp_path / "empty"
    folder.mkdir()
    paths = {"rootfs": rootfs_for(cluster), "binaries": binaries_for(cluster)}
    options = [f"--{name}={path}" for name, path in paths.items() if path]
    options += [f"--set={key}={value!r}" for key, value in (SPECS[system] | {"pools.default.size": 1}).items()]
    assert subprocess.run(trustygen_command("acceptance", *options), cwd=folder).returncode == 0
    (report,) = folder.iterdir()
    head, *lines = report.read_text().splitlines()
    assert head.endswith(": passed")
    assert "  The rehearsal is gone" in lines
