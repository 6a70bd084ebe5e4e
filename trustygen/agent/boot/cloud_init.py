"""Erases the copies of kube-secrets that cloud-init makes along with all other metadata."""

import glob
import os
import re

from ..base.machine import Machine
from ..base.system import flush, read_bytes

_COPIES = ("/run/cloud-init/*.json", "/var/lib/cloud/instances/*/*.pkl", "/var/lib/cloud/instances/*/*.json")
_NEWLINE = rb"(?:\n|\\+n|\\+u000a|\\u005cn)"  # as it is, in JSON, in JSON within JSON, and in Python 2's pickles
_SECRETS = re.compile(
    rb"(trustygen-secrets \d+)((?:" + _NEWLINE + rb"[\w.-]{2,} [A-Za-z0-9+/=]*(?=" + _NEWLINE + b"))+)"
)


def erase_secrets(machine: Machine) -> None:
    """They are overwritten in place and keep their length, so that cloud-init can still read its cache."""
    for path in (path for pattern in _COPIES for path in glob.glob(machine.path(pattern))):
        spans = [match.span(2) for match in _SECRETS.finditer(read_bytes(path) or b"")]
        if spans:
            descriptor = os.open(path, os.O_WRONLY)
            try:
                for start, end in spans:
                    os.pwrite(descriptor, b"-" * (end - start), start)
            finally:
                os.close(descriptor)
            flush(path)
