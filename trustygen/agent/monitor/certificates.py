"""Watches the ends of this machine's certificates."""

import glob
import os
import time

from ..base import x509
from ..base.machine import PKI, Machine
from ..base.records import starts
from ..base.system import file_version, read_bytes
from ..health.gate import Look
from ..health.verdicts import Part, failed

_COPIES = ("/admission.crt", "/signing-ca.crt", "/former.ca.crt")


class Certificates:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._expiries = {}  # type: dict[str, tuple[tuple[int, ...], int | None]]

    def judge(self, look: Look) -> "list[Part]":
        """Health probes verify no certificate, and open connections outlive one, so the gate would go on passing.

        A boot may be about to replace them.
        """
        expired = self._ending_within(0, self._issued())
        if not expired or look.installing or not starts(self._machine, "kubelet"):
            return []
        message = "expired on {}: {}".format(_day(expired[0][0]), ", ".join(name for _, name in expired))
        return [Part("certificates", failed("certificate-expired", message))]

    def warnings(self) -> "list[tuple[str, str]]":
        machine = self._machine
        paths, seconds = self._issued(), machine.number("MONITOR_CERTIFICATE_WARNING_DAYS") * 86400
        if not machine.has_external_master:  # then all but the CAs are renewed at half their lifetime
            leaves = [path for path in paths if not path.endswith("ca.crt")]
            soon = self._ending_within(min(seconds, machine.number("CERTIFICATE_LIFETIME") // 4), leaves)
            soon += self._ending_within(seconds, sorted(set(paths) - set(leaves)))
        else:
            paths.append(machine.path(machine["KUBELET_CERT_DIR"], "kubelet-client-current.pem"))
            soon = self._ending_within(seconds, paths)
        return [("certificate-expiring", "{} is valid until {}".format(name, _day(end))) for end, name in soon]

    def ends(self) -> "list[tuple[int, str]]":
        """The end and the name of every certificate."""
        machine, paths = self._machine, self._issued()
        if machine.has_external_master:
            paths.append(machine.path(machine["KUBELET_CERT_DIR"], "kubelet-client-current.pem"))
        return self._ending_within(float("inf"), paths)

    def _issued(self) -> "list[str]":
        return [path for path in glob.glob(self._machine.path(PKI, "*.crt")) if not path.endswith(_COPIES)]

    def _ending_within(self, seconds: float, paths: "list[str]") -> "list[tuple[int, str]]":
        """The end and the name of each, earliest first."""
        limit = self._machine.clock.time() + seconds
        ends = [(self._expiry(path), os.path.basename(path)) for path in paths]
        return sorted((end, name) for end, name in ends if end is not None and end < limit)

    def _expiry(self, path: str) -> "int | None":
        version = file_version(path)
        if path not in self._expiries or self._expiries[path][0] != version:
            try:
                self._expiries[path] = (version, x509.expiry(read_bytes(path) or b""))
            except ValueError:
                self._expiries[path] = (version, None)
        return self._expiries[path][1]


def _day(moment: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(moment))
