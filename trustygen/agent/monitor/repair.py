"""Puts back manifests, settings and certificates that were deleted or damaged."""

import hashlib
import os

from ..base.keyring import USER_PREFIX, parse_secrets
from ..base.machine import PKI, SCRIPTS, SETTINGS, STATE, Machine
from ..base.records import Record
from ..base.releases import Release, replaced_secrets_path, secrets_path
from ..base.system import file_version, log, read_bytes, read_text, run, write_file
from ..boot import kube_proxy, pki
from ..boot.network import cni_config
from ..clients.init_system import JOB_FOLDERS, InitSystem
from ..datastore import etcd, seat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

# Elsewhere only a file that a job or a pod reads is put back: other programs may rewrite the rest, as with /etc/hosts.
_OUR_FOLDERS = ("/etc/kubernetes/", SETTINGS + "/", SCRIPTS + "/")
_HELD_KUBE_PROXY = SETTINGS + "/kube-proxy.manifest"


class _Expected:
    def __init__(self, path: str, mode: int, sha256: str, content: "Callable[[], bytes | None]") -> None:
        self.path, self.mode, self.sha256, self.content = path, mode, sha256, content
        self.checked_version = None  # type: tuple[int, ...] | None

    @classmethod
    def holding(cls, path: str, mode: int, content: bytes) -> "_Expected":
        return cls(path, mode, _digest(content), lambda: content)


class Repairer:
    def __init__(self, machine: Machine, init: InitSystem) -> None:
        self._machine, self._init = machine, init
        self._sources = []  # type: list[object]
        self._expected = []  # type: list[_Expected]

    def repair(self) -> "list[str]":
        """What it put back. A file is read only when the kernel says that it has changed."""
        sources = self._source_versions()
        if sources != self._sources:
            self._sources, self._expected = sources, list(self._expect())
        repaired = [file.path for file in self._expected if self._is_damaged(file) and self._restore(file)]
        if etcd.MANIFEST in repaired and seat.Seat.read(self._machine).state == seat.STARTING:
            repaired.remove(etcd.MANIFEST)  # a joining master was about to write it
        if any(path.startswith(JOB_FOLDERS) for path in repaired):
            self._init.reload()
        if self._restore_pod_route():
            repaired.append("the route to " + self._machine["POD_CIDR"])
        return repaired

    def _source_versions(self) -> "list[object]":
        machine = self._machine
        paths = [machine.path(STATE, "current"), machine.path(STATE, "facts.env")]
        paths += [secrets_path(machine), replaced_secrets_path(machine), machine.path(pki.INSTALLED)]
        return [[file_version(path) for path in paths], Record(machine, "kube-proxy").state]

    def _expect(self) -> "Iterator[_Expected]":
        release = Release.named_in(self._machine, "current")
        installed = release.as_machine()
        for file in release.files():
            content = _reader(release, file.path)
            if file.path in (etcd.MANIFEST, etcd.HELD_MANIFEST):
                yield _Expected(etcd.MANIFEST, file.mode, "", lambda: etcd.guarded_manifest(self._machine, release))
            if file.path != etcd.MANIFEST and (file.readers or file.path.startswith(_OUR_FOLDERS)):
                yield _Expected(file.path, file.mode, file.sha256, content)
            if file.path == _HELD_KUBE_PROXY and Record(self._machine, "kube-proxy").state in ("done", "failed"):
                yield _Expected(kube_proxy.MANIFEST, 0o644, file.sha256, content)

        if cni_config(installed):
            yield _Expected.holding(installed["CNI_CONFIG"], 0o644, cni_config(installed).encode())

        secrets = parse_secrets(read_text(secrets_path(self._machine)))
        secrets.update(parse_secrets(read_text(replaced_secrets_path(self._machine))))
        for name, value in sorted(parse_secrets(read_text(self._machine.path(pki.INSTALLED))).items()):
            yield _Expected.holding(PKI + "/" + name, 0o600, value)
        for name, mode, _, path in installed.table("secret-files", 4):
            if USER_PREFIX + name in secrets:
                yield _Expected.holding(path, int(mode, 8), secrets[USER_PREFIX + name])

    def _is_damaged(self, file: _Expected) -> bool:
        path = self._machine.path(file.path)
        version = file_version(path)
        if version == file.checked_version:
            return False
        live = read_bytes(path)
        if live is None or os.stat(path).st_mode & 0o7777 != file.mode:
            return True
        if _digest(live) != (file.sha256 or _digest(file.content() or b"")):
            return True
        file.checked_version = version
        return False

    def _restore(self, file: _Expected) -> bool:
        content, machine = file.content(), self._machine
        if content is None or file.sha256 not in ("", _digest(content)):
            return False  # the kept copy is damaged too
        if machine.is_updating or self._source_versions() != self._sources:
            return False
        if file.path.startswith(PKI) and (pki.is_changing(machine) or not self._is_damaged(file)):
            return False  # a node that has just been admitted is writing it
        try:
            write_file(machine.path(file.path), content, file.mode)
        except OSError as error:
            log("cannot put back {}: {}".format(file.path, error.strerror))
            return False
        return True

    def _restore_pod_route(self) -> bool:
        """A network manager that restarts may remove routes that it did not make."""
        machine, pod_range = self._machine, self._machine["POD_CIDR"]
        routes = [row.split() for row in read_text(machine.path("/proc/net/route")).splitlines()[1:]]
        if not (routes and pod_range and os.path.exists(machine.settings_file("cni.json"))):
            return False
        # The kernel writes an address as a number in the processor's byte order, and `*` for no device.
        network = "".join("{:02X}".format(int(part)) for part in reversed(pod_range.split("/")[0].split(".")))
        if any(route[:2] == ["*", network] for route in routes):
            return False
        return run(["ip", "route", "replace", "unreachable", pod_range], 10).ok


def _reader(release: Release, path: str) -> "Callable[[], bytes | None]":
    return lambda: release.content(path)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
