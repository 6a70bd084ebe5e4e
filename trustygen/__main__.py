"""The `trustygen` process: the handling of its standard streams, which a library must not touch."""

import contextlib
import os
import sys

from trustygen.cli.main import main
from trustygen.errors import OperationError


def run() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the shell, as with >&-
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    try:
        try:
            main()
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
    except OSError as error:
        _abandon_output(error)
        sys.exit(OperationError.exit_status)


def _abandon_output(error: OSError) -> None:
    """Report a failed write of stdout, and discard its buffer so that Python does not fail again at exit."""
    with contextlib.suppress(OSError):
        if not isinstance(error, BrokenPipeError):
            reason = error if error.filename else f"cannot write the output: {error.strerror or error}"
            print(f"error[system-error]: {reason}", file=sys.stderr, flush=True)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


if __name__ == "__main__":
    run()
