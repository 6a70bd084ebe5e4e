"""Small trees for tests, and the way to trees from outside the project."""

import os
import textwrap
from pathlib import Path

import pytest


def write_tree(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(textwrap.dedent(text).lstrip("\n").encode())
    return folder


def managed(destination, source, *arguments):
    """A state file's entry for one template."""
    lines = [f"source: salt://{source}", "template: jinja", *arguments]
    return f"{destination}:\n  file.managed:\n" + "".join(f"    - {line}\n" for line in lines)


def folders_in(variable, pattern):
    """Test parameters: what matches in the folder that an environment variable names, or one that skips."""
    found = sorted(Path(os.environ[variable]).glob(pattern)) if os.environ.get(variable) else []
    skip = pytest.mark.skip(reason=f"{variable} names no folder with {pattern}")
    return [pytest.param(path, id=path.name) for path in found] or [pytest.param(None, marks=skip)]


def outside_trees(pattern="v1.*"):
    """TRUSTYGEN_TEST_TREES holds Kubernetes checkouts, named v1.2.4 and so on."""
    return folders_in("TRUSTYGEN_TEST_TREES", pattern)
