"""The scenario's report: plain text that a person can read, and then give to strangers."""

from __future__ import annotations

import platform
import re
import tarfile
from collections.abc import Iterable, Iterator
from ipaddress import ip_address
from pathlib import Path

from trustygen.agent.base.redact import redact
from trustygen.redaction import MASK, mask_credentials
from trustygen.version import __version__

_LINES_OF_A_LOG = 200
# E-mail addresses, which include those of service accounts, and the numbers of projects.
_IDENTIFIERS = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+|\b\d{11,13}\b")
_ADDRESS = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)")


def report_of(outcome: str, transcript: Iterable[str], evidence: Path, private: Iterable[str]) -> str:
    """`private` are the words to mask beside credentials, accounts, public addresses and the home folder."""
    head = f"trustygen {__version__} on Python {platform.python_version()}, {platform.system()}: {outcome}"
    text = "\n".join([head, "", *transcript, *_logs(evidence), ""])
    text = _IDENTIFIERS.sub(MASK, mask_credentials(redact(text), prose=True))
    for word in sorted({*private, str(Path.home())} - {"/"}, key=len, reverse=True):
        text = text.replace(word, MASK)
    return _ADDRESS.sub(lambda match: MASK if _is_public(match[0]) else match[0], text)


def _logs(evidence: Path) -> Iterator[str]:
    if not evidence.exists():
        return
    with tarfile.open(evidence) as archive:
        for member in archive:
            if stream := archive.extractfile(member):
                yield f"== The end of {member.name}"
                yield from stream.read().decode().splitlines()[-_LINES_OF_A_LOG:]


def _is_public(text: str) -> bool:
    try:
        return ip_address(text).is_global
    except ValueError:
        return False
