"""Finds files that are written too late, or to no effect, where a key under `host` does the job."""

from __future__ import annotations

import re
from collections.abc import Iterator

from trustygen.compiler.plan.model import File
from trustygen.findings import Code, Finding

NOT_IN_FORCE = Code(
    "not-in-force",
    cause="An entry of `files` holds sysctls, kernel modules or a CA certificate. The system reads the first two "
    "before the file is written, and nothing adds the last to its trust store.",
    cure="Use host.sysctls, host.modules or host.ca_certificates, which are in force before the runtime starts.",
)

_READ_AT_BOOT = {
    r"/etc/sysctl\.conf|(/etc|/lib|/usr/lib|/usr/local/lib)/sysctl\.d/[^/]+": "host.sysctls",
    r"/etc/modules|(/etc|/lib|/usr/lib|/usr/local/lib)/modules-load\.d/[^/]+": "host.modules",
}
_TRUST_STORE = r"(/usr(/local)?/share/ca-certificates|/etc/ssl/certs|/etc/pki/ca-trust)/.+"


def check_host_setting(file: File, is_named: bool) -> Iterator[Finding]:
    """Warn of a sysctl, module or CA file that has no effect, unless another file names it (`is_named`)."""
    if is_named or not file.content:
        return
    for pattern, key in _READ_AT_BOOT.items():
        if re.fullmatch(pattern, file.path):
            message = f"{file.path} is written after the system has read it, so it takes effect only after a reboot"
            yield NOT_IN_FORCE.warning(message, file.origin, f"use {key} instead")
    if re.fullmatch(_TRUST_STORE, file.path) and file.path != "/etc/ssl/certs/ca-certificates.crt":
        message = f"nothing adds {file.path} to the certificates that the machine trusts"
        yield NOT_IN_FORCE.warning(message, file.origin, "list it under host.ca_certificates instead")
