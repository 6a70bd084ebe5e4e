"""Runs the Salt whose salt-call is on PATH, in a network namespace of its own: it looks up names as it starts."""

import json
import shutil
import subprocess
from pathlib import Path

ISOLATED = ("unshare", "--map-root-user", "--net")


def why_not():
    if not shutil.which("salt-call"):
        return "salt-call is not on PATH"
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        return "Salt needs a network namespace, and unshare cannot make one"
    return None


def salt_command(folder, states, pillar, grains, prefixes, tree_pillar=None):
    """A command that writes the files below `folder`/out."""
    own = folder / "pillar"
    if tree_pillar:
        shutil.copytree(tree_pillar, own)
    own.mkdir(exist_ok=True)
    top = (own / "top.sls").read_text() if tree_pillar else "base:\n  '*':\n"
    (own / "top.sls").write_text(f"{top}    - given\n")
    (own / "given.sls").write_text("#!json\n" + json.dumps(pillar))
    minion = {
        "id": grains.get("id", "test"),
        "file_client": "local",
        "root_dir": str(folder / "root"),
        "file_roots": {"base": [str(states)]},
        "pillar_roots": {"base": [str(own)]},
        "grains": grains,
        "enable_fqdns_grains": False,
    }
    (folder / "minion").write_text(json.dumps(minion))
    python = Path(shutil.which("salt-call")).read_text().partition("\n")[0].removeprefix("#!").split()
    return [
        *ISOLATED,
        *python,
        str(Path(__file__).with_name("salt_side.py")),
        str(folder),
        str(folder / "out"),
        *prefixes,
    ]


def written(folder):
    out = folder / "out"
    return {f"/{path.relative_to(out)}": path.read_text() for path in out.rglob("*") if path.is_file()}
