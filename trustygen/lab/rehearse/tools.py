"""The host's programs, and the folder in which rehearsals keep what they make."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from trustygen.errors import OperationError
from trustygen.findings import Code

SANDBOX_FAILED = Code(
    "sandbox-failed",
    cause="The rehearsal's sandbox could not be set up, or stopped answering.",
    cure="The message gives the step that failed. Run `trustygen rehearse down`, mend that, and try again.",
)
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trustygen"


def find_tool(name: str) -> str | None:
    """`su` and some CI runners leave the sbin folders out of PATH."""
    return shutil.which(name) or shutil.which(name, path=SYSTEM_PATH)


def tool(name: str) -> str:
    return find_tool(name) or name


def run_tool(name: str, *arguments: str | Path, stdin: str = "") -> str:
    done = subprocess.run([tool(name), *arguments], input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise OperationError(SANDBOX_FAILED.error(f"{name} failed: {done.stderr.strip()}"))
    return done.stdout


def module_command(module: str) -> list[str]:
    """Runs `main` of a module of this very copy of trustygen, wherever it was imported from."""
    home = os.fspath(Path(__file__).parents[3])
    return [sys.executable, "-c", f"import sys; sys.path[0] = {home!r}; from {module} import main; main()"]
