"""Puts a backup in place of etcd's data. Each step can be repeated, and the data is untouched until `swap`."""

import os
import shutil

from ..base.machine import MASTER_DISK, Machine, minor_of
from ..base.records import plan_restart
from ..base.system import Failure, flush, remove, run
from ..clients.containers import stop_pods
from ..clients.init_system import InitSystem
from ..clients.kube import Api
from ..clients.runtime import Runtime
from ..clients.web import Unreachable
from ..datastore import encryption, etcd, seat, snapshots
from ..datastore.fence import fence_others, give_way
from ..identity import rotation
from . import archive, revision, saving, tool
from .archive import BackupId
from .bucket import Bucket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WORK = MASTER_DISK + "/restore"
_SNAPSHOT = "snapshot.db"
_GRACE_SECONDS = 2  # what they could still write is about to be replaced


def check_usable(header: "dict[str, Any]", kubernetes: str, etcd_minor: "int | None", keys: "list[str]") -> None:
    """Raises Failure unless a master of those versions, with those keys for encrypt_secrets, can read the backup."""
    if header["kubernetes"] and minor_of(header["kubernetes"]) > minor_of(kubernetes):
        message = "the backup is of Kubernetes {}, and the master has {}"
        raise Failure("backup-too-new", message.format(header["kubernetes"], kubernetes))
    if header["etcd"] and etcd_minor is not None and minor_of(header["etcd"]) > etcd_minor:
        message = "the backup is of etcd {}, and the master has 3.{}"
        raise Failure("backup-too-new", message.format(header["etcd"], etcd_minor))
    if header["encryption"] not in [""] + keys:
        message = "the backup's Secrets need encrypt_secrets, with the key that it was made with"
        raise Failure("backup-foreign", message)


class Restore:
    def __init__(self, machine: Machine, init: InitSystem, runtime: Runtime) -> None:
        self._machine, self._init, self._runtime = machine, init, runtime
        self._data, self._others_era = "", 0
        self.has_raised_revision = False

    def clean_up(self) -> None:
        tool.remove_pods(self._machine)
        shutil.rmtree(self._machine.path(_WORK), ignore_errors=True)

    def prepare(self, backup: BackupId, project: "str | None") -> None:
        machine, bucket, keys = self._machine, Bucket(self._machine), saving.keys_of(self._machine)
        sealed, snapshot = machine.path(_WORK, "sealed"), machine.path(_WORK, _SNAPSHOT)
        name = bucket.name_of(backup, project)
        self.clean_up()
        snapshots.require_room(machine, 2 * bucket.size(name))
        os.mkdir(machine.path(_WORK), 0o700)
        bucket.download(name, sealed)
        header = archive.verify(keys, sealed, backup.text)
        etcd_minor = etcd.image_minor(etcd.image_in(tool.etcd_manifest(machine)))
        check_usable(header, machine["KUBERNETES_VERSION"], etcd_minor, encryption.fingerprints(machine))
        with open(snapshot, "wb") as stream:
            stream.writelines(archive.unseal(keys, header, sealed))
        remove(sealed)
        self.has_raised_revision = revision.bump(snapshot, bucket.listing().next_time())
        self._data = machine.path(tool.make_data_folder(machine, self._runtime, _WORK, _SNAPSHOT))
        remove(snapshot)
        for parent, _, names in os.walk(self._data):
            for part in names + ["."]:
                flush(os.path.join(parent, part))

    def fence(self) -> None:
        """After this, no write is acknowledged without this master's etcd, which `swap` stops."""
        if self._machine["MASTERS"]:
            self._others_era = fence_others(self._machine)

    def swap(self) -> None:
        """Stop the control plane, and exchange the data. It leaves kubelet stopped."""
        machine, member = self._machine, self._machine.path(seat.MEMBER)
        self._init.stop("kubelet")  # or it would start etcd again half way
        if not machine.clock.wait_until(machine.number("DEADLINE_PODS"), self._stop_control_plane):
            raise Failure("restore-failed", "the control plane does not stop; etcd's data is as it was")
        seat.set_data_aside(machine)
        seat.begin_era(machine, self._others_era)
        os.rename(self._data + "/member", member)
        flush(os.path.dirname(member))
        # The backup may be of another lineage, and from before its Secrets were encrypted or its keys replaced.
        for path in etcd.CLUSTER_IDS + (encryption.REWRITTEN, rotation.SWEPT):
            remove(machine.path(path))
            flush(os.path.dirname(machine.path(path)))

    def _stop_control_plane(self) -> bool:
        """True if none of it was running. etcd goes last, as the others would wait for it."""
        ours = [pod for pod in self._machine.pods if pod.component]
        turns = [pod for pod in ours if pod.component != "etcd"], [pod for pod in ours if pod.component == "etcd"]
        try:
            return sum(stop_pods(self._machine, self._runtime, pods, _GRACE_SECONDS) for pods in turns) == 0
        except Unreachable:
            return False

    def finish(self) -> None:
        """Start the control plane, and give the restored cluster the present add-ons."""
        machine, seconds = self._machine, self._machine.number("DEADLINE_PODS")
        etcd.install_manifest(machine)
        plan_restart(machine, "kubelet")
        self._init.start("kubelet")
        if not machine.clock.wait_until(2 * seconds, self._knows_identity):
            if machine["MASTERS"] and give_way(machine):
                raise Failure("restore-failed", "the restored etcd does not start; the former data serves again")
            raise Failure("restore-failed", "the backup is in place, but the API is not ready: see `trustygen status`")
        run(machine.script("job.sh", "once", "kube-addons"), 2 * seconds, capture=False)  # it reports its own failure

    def _knows_identity(self) -> bool:
        api = Api.as_admin(self._machine)
        try:
            if not api.answers("/readyz"):
                return False
            etcd.check_identity(self._machine, api)
        except Unreachable:
            return False
        return True
