"""Guards etcd's data: against vanishing unnoticed, against a version that cannot read it, and across upgrades."""

import binascii
import glob
import hashlib
import json
import os
import re
import shutil

from ..base.machine import MANIFESTS, MASTER_DISK, PKI, RUN, SETTINGS, STATE, Machine, minor_of, numbers_of
from ..base.releases import Release
from ..base.system import Failure, lock, log, move_into_place, read_bytes, read_text, remove, to_text, write_file
from ..clients.kube import Api
from ..clients.web import Client, Unreachable, lines_of, tls_context
from . import seat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

MANIFEST = MANIFESTS + "/etcd.manifest"
HELD_MANIFEST = SETTINGS + "/etcd.manifest"  # with three masters, where the release has it
LOCK = RUN + "/locks/.etcd"
DATABASE = MASTER_DISK + "/etcd/member/snap/db"
_SNAPSHOTS = MASTER_DISK + "/snapshots"
_SNAPSHOTS_KEPT = 4
UNSENT_SNAPSHOT = MASTER_DISK + "/unsent-snapshot"
RESTORE_ASKED = RUN + "/restore-asked"
_KUBERNETES_VERSION = MASTER_DISK + "/kubernetes-version"  # the last to use the data
_NEWEST_IMAGE = MASTER_DISK + "/etcd-image"  # the newest etcd that may have used the data
_DATA_MINOR = MASTER_DISK + "/etcd-minor"  # what etcd last said of its data
_REFUSED_IMAGE = MASTER_DISK + "/etcd-refused"  # an etcd that found the data too new
# The boot disk has a copy, which notices when the whole master disk is swapped for a blank one.
CLUSTER_IDS = (MASTER_DISK + "/cluster-id", STATE + "/cluster-id")
_IMAGE_LINE = re.compile(r'(?m)^ *image: "(.*)"$')
_BLOB = re.compile(rb'"blob": ?"')


def client(machine: Machine, address: str = "127.0.0.1", port: int = 2379) -> Client:
    names = ("etcd-ca.crt", "apiserver-etcd-client.crt", "apiserver-etcd-client.key")
    return Client("https://{}:{}".format(address, port), tls_context(*[machine.path(PKI, name) for name in names]))


def locked(machine: Machine) -> "IO[str]":
    """Keeps updates, backups and restores apart, until it is closed."""
    return lock(machine.path(LOCK))


def prepare(machine: Machine) -> None:
    """Run before etcd may start, at boot and in an update."""
    seat.check_at_start(machine)
    check_data_exists(machine)
    if _is_lost(machine):  # the restore puts it back
        remove(machine.path(MANIFEST))
    if not os.path.exists(machine.path(STATE, "trial")):  # a trial may have to go back
        problem = version_skew(machine, machine["KUBERNETES_VERSION"])
        if problem:
            raise Failure("version-skew", "this release " + problem)
    snapshot_before(machine, machine["KUBERNETES_VERSION"])
    install_manifest(machine)


def _note(machine: Machine, path: str) -> str:
    return read_text(machine.path(path)).strip()


def _set_note(machine: Machine, path: str, value: str) -> None:
    if _note(machine, path) != value:
        write_file(machine.path(path), value + "\n")


def known_cluster_id(machine: Machine) -> str:
    return _note(machine, CLUSTER_IDS[0]) or _note(machine, CLUSTER_IDS[1])


def _data_lost(problem: str) -> Failure:
    cure = "run `trustygen backup restore latest`, or start an empty cluster on purpose by deleting " + " and ".join(
        CLUSTER_IDS
    )
    return Failure("etcd-data-lost", "{}: {}".format(problem, cure))


def _is_lost(machine: Machine) -> bool:
    if machine["MASTERS"]:  # the others may still have the data
        return False
    return bool(known_cluster_id(machine)) and not machine.is_legacy and not os.path.exists(machine.path(DATABASE))


def expect_data(machine: Machine) -> None:
    """From now on a missing database counts as lost, also on a blank disk."""
    if not (known_cluster_id(machine) or os.path.exists(machine.path(DATABASE))):
        _set_note(machine, CLUSTER_IDS[0], "to-be-restored")


def data_minor(machine: Machine) -> str:
    return _note(machine, _DATA_MINOR)


def check_data_exists(machine: Machine) -> None:
    if _is_lost(machine) and not os.path.exists(machine.path(RESTORE_ASKED)):
        raise _data_lost("this master has held a cluster, and etcd's database is gone")


def check_identity(machine: Machine, api: Api) -> None:
    """The namespace `default` cannot be deleted, so its UID names the cluster."""
    found = api.send("GET", "/api/v1/namespaces/default")["metadata"]["uid"]
    if known_cluster_id(machine) not in ("", found):
        raise _data_lost("etcd holds another cluster than this master had")
    for path in CLUSTER_IDS:
        _set_note(machine, path, found)


def version_skew(machine: Machine, version: str) -> str:
    """Why the data on the disk cannot take that version of Kubernetes; empty if it can."""
    last = _note(machine, _KUBERNETES_VERSION)
    if not last or minor_of(version) - minor_of(last) in (0, 1):
        return ""
    return "would take the master from {} to {}: go up one minor at a time, and never down".format(last, version)


def check_upgrade_rule(machine: Machine) -> None:
    """etcd's own rule for upgrades, held against the image that last used the data."""
    least, tag = machine["ETCD_UPGRADES_FROM"], _note(machine, _NEWEST_IMAGE).partition("@")[0]
    last = re.search(r":v?(\d+\.\d+\.\d+)[^/]*$", tag)
    if least and last and numbers_of(last.group(1)) < numbers_of(least):
        message = "etcd {} last used the data, and this release's may only follow {} or later: "
        message += "first apply the spec at Kubernetes {}"
        raise Failure("version-skew", message.format(last.group(1), least, _note(machine, _KUBERNETES_VERSION)))


def note_version(machine: Machine, version: str) -> None:
    _set_note(machine, _KUBERNETES_VERSION, version)


def snapshot_before(machine: Machine, version: str) -> None:
    """A second try at an upgrade does not replace the snapshot of the first."""
    last, folder = _note(machine, _KUBERNETES_VERSION), machine.path(_SNAPSHOTS)
    if last != version and os.path.exists(machine.path(DATABASE)):
        os.makedirs(folder, 0o700, exist_ok=True)
        name = os.path.join(folder, last or "unknown")
        name += "-again.db" if os.path.exists(name + ".db") else ".db"
        save_snapshot(machine, name)
        if machine["BACKUP_EVERY"]:
            _set_note(
                machine, UNSENT_SNAPSHOT, json.dumps({"path": name, "kubernetes": last, "etcd": data_minor(machine)})
            )
        for path in sorted(set(glob.glob(folder + "/*.db")) - {name}, key=_version_in)[: 1 - _SNAPSHOTS_KEPT]:
            remove(path)
    note_version(machine, version)


def _version_in(path: str) -> "tuple[list[int], bool]":
    """Orders snapshots by their names, as their times depend on a clock that may have jumped."""
    return [int(number) for number in re.findall(r"\d+", os.path.basename(path))], not path.endswith("-again.db")


def save_snapshot(machine: Machine, path: str) -> None:
    draft = os.path.join(os.path.dirname(path), ".draft")
    try:
        if _is_listening():
            _stream_snapshot(machine, draft)
        else:
            shutil.copyfile(machine.path(DATABASE), draft)
        move_into_place(draft, path)
    except (OSError, Unreachable, ValueError) as error:
        raise Failure("master-disk-failed", "cannot save a copy of etcd's database: {}".format(error)) from error
    finally:
        remove(draft)


def _is_listening() -> bool:
    try:
        Client("https://127.0.0.1:2379").request("GET", "/version", timeout=5)
    except Unreachable as error:
        return not isinstance(error.__cause__, ConnectionRefusedError)
    return True


def _stream_snapshot(machine: Machine, path: str) -> None:
    """The reply is a line of JSON for each piece of the database. The last piece is its SHA-256."""
    digest, piece = hashlib.sha256(), b""
    with client(machine).stream("POST", "/v3/maintenance/snapshot", b"{}", 60) as reply, open(path, "wb") as stream:
        for line in lines_of(reply):
            digest.update(piece)
            blob = _BLOB.search(line)  # parsing the JSON would take as long as all the rest
            if not blob:
                raise ValueError("etcd answers: " + to_text(line[:200]))
            piece = binascii.a2b_base64(line[blob.end() : line.index(b'"', blob.end())])
            stream.write(piece)
    if piece != digest.digest():
        raise ValueError("the snapshot does not match its checksum")


def image_minor(image: str) -> "int | None":
    """5 for registry.k8s.io/etcd:3.5.4-0, with or without a digest. None if the tag does not tell."""
    match = re.search(r":v?3\.(\d+)[^/]*$", image.partition("@")[0])
    return int(match.group(1)) if match else None


def image_in(manifest: "bytes | None") -> str:
    match = _IMAGE_LINE.search(to_text(manifest or b""))
    return match.group(1) if match else ""


def guarded_manifest(machine: Machine, release: Release) -> "bytes | None":
    """None while the data is lost: etcd would found an empty cluster."""
    manifest = None if _is_lost(machine) else manifest_for_data(machine, release)
    return seat.manifest_for(machine, manifest) if release.content(HELD_MANIFEST) else manifest


def manifest_for_data(machine: Machine, release: Release) -> "bytes | None":
    """The release's manifest; but with the newer etcd, if that has marked the data as its own."""
    manifest = release.content(MANIFEST) or release.content(HELD_MANIFEST)
    wanted, newest, marked = image_in(manifest), _note(machine, _NEWEST_IMAGE), data_minor(machine)
    minor = image_minor(wanted)
    is_too_old = wanted == _note(machine, _REFUSED_IMAGE) or (minor is not None and minor < int(marked or 0))
    if manifest and wanted and newest and is_too_old:
        return manifest.replace(json.dumps(wanted).encode(), json.dumps(newest).encode())
    return manifest


def install_manifest(machine: Machine) -> None:
    manifest = guarded_manifest(machine, Release.named_in(machine, "current"))
    image, newest = image_in(manifest), _note(machine, _NEWEST_IMAGE)
    if image and (not newest or (image_minor(image) or -1) >= (image_minor(newest) or 999)):
        _set_note(machine, _NEWEST_IMAGE, image)
    if manifest and manifest != read_bytes(machine.path(MANIFEST)):
        log("etcd's data calls for another manifest, with " + image)
        write_file(machine.path(MANIFEST), manifest)
    elif not manifest and machine["MASTERS"]:
        remove(machine.path(MANIFEST))


def note_refusal(machine: Machine, image: str) -> None:
    """That etcd has found the data too new, so the newer one runs again."""
    _set_note(machine, _REFUSED_IMAGE, image)
    install_manifest(machine)


def note_data_version(machine: Machine, image: str) -> bool:
    """True once the data is of the running etcd's own minor, which takes it a moment after an upgrade."""
    try:
        versions = json.loads(to_text(client(machine).request("GET", "/version")[1]))
        data, server = minor_of(versions["etcdcluster"]), minor_of(versions["etcdserver"])
    except (Unreachable, IndexError, KeyError, ValueError):
        return False
    _set_note(machine, _DATA_MINOR, str(data))
    if data == server:
        _set_note(machine, _NEWEST_IMAGE, image)
    return data == server
