"""Makes a data folder of a snapshot with etcd's own tool. It runs as a static pod, so kubelet finds the image."""

import binascii
import glob
import json
import os
import re

from ..base.machine import MANIFESTS, Machine
from ..base.releases import Release
from ..base.system import Failure, remove, to_text, write_file
from ..clients.runtime import Container, Runtime  # noqa: F401 (a type comment uses it)
from ..clients.web import Unreachable
from ..datastore import etcd, seat
from ..health import logs

_MANIFEST = MANIFESTS + "/{}.manifest"
_NAME = "etcd-restore-"
_MEMBER_FLAG = re.compile(r'"(--(?:name|initial-cluster|initial-cluster-token|initial-advertise-peer-urls)=[^"]*)"')
_FIRST_MINOR_WITH_ETCDUTL = 5
_RUN_SECONDS = 1800


def etcd_manifest(machine: Machine) -> bytes:
    return etcd.manifest_for_data(machine, Release.named_in(machine, "current")) or b""


def remove_pods(machine: Machine) -> None:
    for path in glob.glob(machine.path(_MANIFEST.format(_NAME + "*"))):
        remove(path)


def make_data_folder(machine: Machine, runtime: Runtime, folder: str, snapshot: str) -> str:
    """`snapshot` is a name in `folder`. Returns the new data folder, which is in there too."""
    manifest, problems = etcd_manifest(machine), []
    image = etcd.image_in(manifest)
    # Some images of 3.5 lack etcdutl, and from 3.6 on etcdctl cannot restore.
    has_etcdutl = (etcd.image_minor(image) or _FIRST_MINOR_WITH_ETCDUTL) >= _FIRST_MINOR_WITH_ETCDUTL
    for program in ("etcdutl", "etcdctl") if has_etcdutl else ("etcdctl",):
        name = _NAME + binascii.hexlify(os.urandom(4)).decode()
        # The backup's HMAC has vouched for the snapshot, and raising its revision has outdated its own checksum.
        command = ["/usr/local/bin/" + program, "snapshot", "restore", "/restore/" + snapshot, "--skip-hash-check"]
        command += ["--data-dir=/restore/" + name] + _MEMBER_FLAG.findall(to_text(manifest))
        command += ["--initial-cluster-token=" + seat.new_token()] if machine["MASTERS"] else []  # the last one counts
        try:
            write_file(machine.path(_MANIFEST.format(name)), _pod(name, image, command, folder))
            problem = _await_pod(machine, runtime, name, image)
        finally:
            remove_pods(machine)
        if not problem:
            return folder + "/" + name
        problems.append("{}: {}".format(program, problem))
    raise Failure("restore-failed", "cannot unpack the snapshot: " + "; ".join(problems))


def _pod(name: str, image: str, command: "list[str]", folder: str) -> str:
    container = {
        "name": "restore",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "env": [{"name": "ETCDCTL_API", "value": "3"}],
        "volumeMounts": [{"name": "work", "mountPath": "/restore"}],
    }
    spec = {
        "hostNetwork": True,
        "restartPolicy": "Never",
        "priorityClassName": "system-node-critical",
        "priority": 2000001000,
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [{"name": "work", "hostPath": {"path": folder, "type": "Directory"}}],
    }
    metadata = {"name": name, "namespace": "kube-system"}
    return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def _await_pod(machine: Machine, runtime: Runtime, name: str, image: str) -> str:
    """Why it failed; empty if it did not."""
    runs = []  # type: list[Container]

    def has_reached(*states: str) -> bool:
        try:
            if not any(run.state == "exited" for run in runs):  # kubelet may remove it later
                runs[:] = runtime.containers("kube-system", "{}-{}".format(name, machine["NODE_NAME"]))
        except Unreachable:
            return False
        return any(run.state in states for run in runs)

    if not machine.clock.wait_until(machine.number("DEADLINE_PODS"), lambda: has_reached("running", "exited")):
        raise Failure("restore-failed", "kubelet has not started a pod of {}: see `trustygen logs`".format(image))
    if not machine.clock.wait_until(_RUN_SECONDS, lambda: has_reached("exited")):
        raise Failure("restore-failed", "unpacking the snapshot has not ended in {} s".format(_RUN_SECONDS))
    ended = next(run for run in runs if run.state == "exited")
    if not ended.exit_code:
        return ""
    return "status {}: {}".format(ended.exit_code, logs.cause_of_exit(runtime.log(ended) or ended.error))
