"""Starts a rehearsal's hub, and ends it."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trustygen.errors import OperationError
from trustygen.lab.rehearse.kept import SandboxClient
from trustygen.lab.rehearse.settings import Settings
from trustygen.lab.rehearse.state import claim, state_folder, sweep
from trustygen.lab.rehearse.tools import SANDBOX_FAILED, module_command

HUB_MODULE = "trustygen.lab.rehearse.hub"
READY = "ready"


@contextmanager
def open_sandbox(settings: Settings) -> Iterator[SandboxClient]:
    """A network and a local cloud, with no machines yet. Unless told to stay, it ends with the block."""
    folder = Path(settings.folder)
    state, log = state_folder(folder), state_folder(folder) / "hub.log"
    lock = claim(folder)
    try:
        settings.write(state)
        sandbox = SandboxClient(state)
        sandbox.secrets.parent.mkdir()
        with log.open("wb") as errors:
            hub = subprocess.Popen(
                [*module_command(HUB_MODULE), str(state)],
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                pass_fds=[lock],
                start_new_session=True,  # Ctrl-C is ours to handle
                text=True,
            )
    finally:
        os.close(lock)
    assert hub.stdin and hub.stdout
    try:
        with hub.stdout:
            if (answer := hub.stdout.readline().strip()) != READY:
                with suppress(OSError):
                    answer = answer or log.read_text().strip()
                raise OperationError(SANDBOX_FAILED.error(f"cannot start the sandbox: {answer}"))
        yield sandbox
    finally:
        hub.stdin.close()
        if not sandbox.staying:
            hub.wait()
            sweep()
