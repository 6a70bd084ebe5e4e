"""Each folder holds a spec, and what it builds under expected/. UPDATE_GOLDEN=1 rewrites those."""

import os
import shutil
from pathlib import Path

import pytest

import trustygen

CASES = sorted(path.parent for path in Path(__file__).parent.glob("*/cluster.yaml"))


def as_text(bundle):
    """One readable file for a bundle. The scripts and the agent are copies of their sources, so they are only named."""
    parts = []
    for file in bundle.files:
        is_script = file.path.startswith("/opt/trustygen/")
        parts.append(f"==> {file.path} {file.mode:04o}\n{'' if is_script else file.content.decode()}")
    return "".join(parts)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_golden(case):
    build = trustygen.build(case / "cluster.yaml")
    assert not build.warnings
    found = {f"{bundle.name}.txt": as_text(bundle) for bundle in build.bundles}
    if os.environ.get("UPDATE_GOLDEN"):
        shutil.rmtree(case / "expected", ignore_errors=True)
        (case / "expected").mkdir()
        for name, text in found.items():
            (case / "expected" / name).write_text(text, encoding="utf-8")
    assert found == {path.name: path.read_text(encoding="utf-8") for path in (case / "expected").iterdir()}
