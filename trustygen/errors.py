"""The errors that the library raises. Each carries findings, and the command line's exit status."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from trustygen.findings import Code, Finding, Origin

NEWER_FORMAT = Code(
    "newer-format",
    cause="A spec, or something that a newer trustygen stored, is in a format that this one cannot read.",
    cure="Upgrade trustygen.",
)


class TrustygenError(Exception):
    """The base of every error that trustygen raises on purpose."""

    exit_status = 1

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = findings

    def __str__(self) -> str:
        errors = [finding for finding in self.findings if finding.severity == "error"] or self.findings
        return "\n".join(f"{f.origin}: {f.message}" if f.origin else f.message for f in errors)


class InputError(TrustygenError):
    """The spec, a template or another input is wrong."""


class OperationError(TrustygenError):
    """A disk, network or cloud operation failed."""

    exit_status = 3


class MachineError(TrustygenError):
    """A machine or the cluster reported failure."""

    exit_status = 4


class DeadlineError(TrustygenError):
    """The error for an operation whose time ran out before its outcome was known."""

    exit_status = 5


@contextmanager
def collecting(findings: list[Finding]) -> Iterator[None]:
    """Add the findings of an InputError to `findings` and go on, so that one run reports every problem."""
    try:
        yield
    except InputError as error:
        findings += error.findings


def require_format(what: object, found: int, known: int, origin: Origin | None = None) -> None:
    """Raise InputError if stored data has a newer format version than `known`."""
    if found > known:
        message = f"{what} has format {found}, which takes a newer trustygen: this one reads up to format {known}"
        raise InputError(NEWER_FORMAT.error(message, origin, "upgrade trustygen"))
