"""Runs commands as a user would, and keeps a transcript."""

from __future__ import annotations

import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trustygen.errors import DeadlineError, InputError, MachineError, OperationError
from trustygen.findings import Code
from trustygen.lab.rehearse.tools import module_command
from trustygen.progress import Progress

ACCEPTANCE_FAILED = Code(
    "acceptance-failed",
    cause="A command of the acceptance scenario failed, or the cluster was not as the scenario expects.",
    cure="The report has each command's output. Read it, and then send it to trustygen's maintainers.",
)
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_BY_STATUS = {error.exit_status: error for error in (InputError, OperationError, DeadlineError)}


class Console:
    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder, self._progress = folder, progress
        self.transcript: list[str] = []
        self._child: subprocess.Popen[str] | None = None
        self._is_interrupted = self._is_shielded = False

    def note(self, line: str) -> None:
        self.transcript.append(line)
        with suppress(OSError):  # a terminal that has closed must not stop the cleaning up
            self._progress.note(line)

    def run(self, program: str, *arguments: str) -> str:
        """Return the command's output. Raises the error of its exit status, or KeyboardInterrupt after a signal."""
        self._stop_if_interrupted()
        typed, began = shlex.join([program, *arguments]), time.monotonic()
        self.note(f"$ {typed}")
        start = module_command("trustygen.cli.main") if program == "trustygen" else [program]
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as stdout:
            status = self._wait_for([*start, *arguments], stdout.fileno())
            stdout.seek(0)
            output = stdout.read()
        for line in output.splitlines():
            self.note(f"  {line}")
        self.transcript.append(f"  (status {status} after {time.monotonic() - began:.0f} s)")
        self._stop_if_interrupted()
        if status:
            error = _BY_STATUS.get(status, MachineError) if program == "trustygen" else MachineError
            raise error(ACCEPTANCE_FAILED.error(f"`{typed}` ended with status {status}", hint="its output says why"))
        return output.strip()

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Pass a signal on as Ctrl-C, and let the command end by itself, so that it gives up the cluster's lock."""

        def interrupt(number: int, frame: object) -> None:
            if self._child and not (self._is_shielded or self._is_interrupted):
                self._child.send_signal(signal.SIGINT)
            self._is_interrupted = True

        before = {number: signal.signal(number, interrupt) for number in _STOPPING}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def shield(self) -> None:
        """From now on no signal stops a command."""
        self._is_shielded = True

    def _stop_if_interrupted(self) -> None:
        if self._is_interrupted and not self._is_shielded:
            raise KeyboardInterrupt

    def _wait_for(self, command: list[str], stdout: int) -> int:
        with subprocess.Popen(
            command,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # so that the terminal's signals reach only this process
        ) as self._child:
            for line in self._child.stderr or ():
                self.note(f"  {line.rstrip()}")
        return self._child.returncode
