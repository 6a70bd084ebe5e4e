"""Puts the spec's `host.ca_certificates` into the system's store."""

import glob
import os
import re

from ..base.machine import STATE, Machine
from ..base.system import read_bytes, remove, require, require_tools, write_file

_LOCAL = "/usr/local/share/ca-certificates/trustygen-{}.crt"
_TRUSTED = STATE + "/trusted-cas"  # what the system's store was last made with


def trust_certificates(machine: Machine) -> None:
    wanted, note = read_bytes(machine.settings_file("ca-certificates.pem")), machine.path(_TRUSTED)
    if wanted == read_bytes(note):
        return
    require_tools("update-ca-certificates")
    write_file(note, "unfinished\n")
    for path in glob.glob(machine.path(_LOCAL.format("*"))):
        remove(path)
    # A file for each, as OpenSSL's folder of certificates needs it.
    blocks = re.findall(rb"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", wanted or b"")
    for number, block in enumerate(blocks, 1):
        write_file(machine.path(_LOCAL.format(number)), block + b"\n")
    require(["update-ca-certificates", "--fresh"], "host-setup-failed", "host.ca_certificates")
    os.sync()
    if wanted:
        write_file(note, wanted)
    else:
        remove(note)
