"""Runs the host's programs for a rehearsal."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from trustygen.artifacts.system_programs import find_tool
from trustygen.errors import OperationError
from trustygen.findings import Code

SANDBOX_FAILED = Code(
    "sandbox-failed",
    cause="The rehearsal's sandbox could not be set up, or stopped answering.",
    cure="The message gives the step that failed. Run `trustygen rehearse down`, mend that, and try again.",
)


def tool(name: str) -> str:
    return find_tool(name) or name


def tied_to_thread(*command: str) -> list[str]:
    """The command, run so that the kernel kills it when the thread that started it ends."""
    return [tool("setpriv"), "--pdeathsig", "KILL", *command]


def run_tool(name: str, *arguments: str | Path, stdin: str = "") -> str:
    done = subprocess.run([tool(name), *arguments], input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise OperationError(SANDBOX_FAILED.error(f"{name} failed: {done.stderr.strip()}"))
    return done.stdout


def module_command(module: str) -> list[str]:
    """A command that runs `main` of a module of this copy of trustygen, wherever it was imported from."""
    home = os.fspath(Path(__file__).parents[3])
    return [sys.executable, "-c", f"import sys; sys.path[0] = {home!r}; from {module} import main; main()"]
