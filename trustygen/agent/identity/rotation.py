"""Once the cluster has other keys: what the API has stored from the old ones, and the pods that still hold that."""

import base64
import glob
import hashlib
import os
from urllib.parse import urlencode

from ..base.keyring import FORMER, ISSUE, RETIRED, Keyring, der_of, digest_of, pem_blocks
from ..base.machine import MASTER_DISK, RUN, STATE, Machine
from ..base.releases import keyring_of
from ..base.steps import for_each
from ..base.system import log, read_text, to_text, write_file
from ..clients.containers import runtime_of
from ..clients.kube import Api
from . import credentials
from .admission import STALE_ACCOUNT_KEYS
from .google_tokens import key_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SWEPT = MASTER_DISK + "/swept"  # the keys for which etcd's data has been swept. A restore removes it
_PODS_CA = RUN + "/pods-ca"  # the CA under which this boot's pods were started
_CLIENT_CAS = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
_BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/trustygen:"
_VOLUME_SECONDS = 150  # kubelet refreshes a pod's volumes every 60 to 90 s


class NotPublished(Exception):
    """The controller manager has yet to give a namespace the new CA."""


def is_swept(machine: Machine) -> bool:
    """During the trial of a release nothing is swept, as the earlier one may come back."""
    return read_text(machine.path(SWEPT)) == _state_of_keys(machine) or os.path.exists(machine.path(STATE, "trial"))


def _state_of_keys(machine: Machine) -> str:
    keyring = keyring_of(machine)
    return digest_of(keyring.phase + to_text(b"".join(keyring.ever("sa.pub"))))


def sweep(machine: Machine, api: Api) -> None:
    """Take out of the API whatever an earlier key, or the join token of trustygen 0.2, would still open."""
    if is_swept(machine):
        return
    keyring, state = keyring_of(machine), _state_of_keys(machine)
    api.send(
        "DELETE", "/api/v1/namespaces/kube-system/secrets?" + urlencode({"labelSelector": "trustygen.io/join-token"})
    )
    for name in ("approve-first-certificate", "approve-renewal", "request-certificate"):
        api.attempt("DELETE", _BINDINGS + name)
    stale = _key_ids(b"".join(keyring.versions("sa.pub", FORMER, RETIRED)))
    if stale and keyring.phase != ISSUE:  # in that phase another master may still sign with the old key
        for secret in api.items("/api/v1/secrets", fieldSelector="type=kubernetes.io/service-account-token"):
            if key_id(to_text(base64.b64decode(secret.get("data", {}).get("token", "")))) in stale:
                path = "/api/v1/namespaces/{namespace}/secrets/{name}".format(**secret["metadata"])
                api.attempt("PATCH", path, {"data": {"token": None}})  # the controller manager signs another
    if keyring.phase == ISSUE:  # the pods of the next phase's new nodes get the CA from there
        require_published(api, keyring)
    if stale:  # the API server makes it again. Left alone, it would keep every CA that has not expired
        api.attempt("DELETE", _CLIENT_CAS)
    write_file(machine.path(SWEPT), state)


def require_published(api: Api, keyring: Keyring) -> None:
    """A bundle without the former CA is the user's own, through --root-ca-file."""
    former, present = keyring.files[FORMER + "ca.crt"], keyring.files["ca.crt"]
    for found in api.items("/api/v1/configmaps", fieldSelector="metadata.name=kube-root-ca.crt"):
        bundle = found.get("data", {}).get("ca.crt", "")
        if _holds(bundle, former) and not _holds(bundle, present):
            raise NotPublished("the ConfigMap {namespace}/{name} lacks the new CA".format(**found["metadata"]))


def _holds(bundle: str, ca: bytes) -> bool:
    """It decodes nothing, as a user's Secret may hold anything."""
    return base64.b64encode(der_of(ca)) in b"".join(bundle.encode().split())


def note_pods_ca(machine: Machine) -> None:
    if not os.path.exists(machine.path(_PODS_CA)):
        write_file(machine.path(_PODS_CA), _nodes_ca(machine))


def pods_are_current(machine: Machine) -> bool:
    return read_text(machine.path(_PODS_CA)) == _nodes_ca(machine)


def _nodes_ca(machine: Machine) -> str:
    return digest_of(to_text(keyring_of(machine).of_nodes("ca.crt")))


def restart_pods_with_tokens(machine: Machine, api: Api) -> None:
    """A program may read its token and the CA only when it starts. The pods stay, and only their containers restart.

    A Job's pod is left alone, as it would take the stop for its end.
    """
    ca = _nodes_ca(machine)
    if pods_are_current(machine):
        return
    own = b"".join(keyring_of(machine).versions("sa.pub", FORMER, RETIRED))
    stale = _key_ids(own + credentials.issued(machine).get(STALE_ACCOUNT_KEYS, b""))
    pods = [
        pod
        for pod in api.items("/api/v1/pods", fieldSelector="status.phase=Running,spec.nodeName=" + machine["NODE_NAME"])
        if pod["spec"]["restartPolicy"] == "Always" and _tokens(machine, pod)
    ]
    machine.clock.wait_until(_VOLUME_SECONDS, lambda: all(has_new_volumes(machine, pod, stale) for pod in pods), 2)
    for pod in (pod for pod in pods if not has_new_volumes(machine, pod, stale)):  # say, a copy in a user's Secret
        log("{namespace}/{name} has a volume with a token or CA that was not renewed".format(**pod["metadata"]))
    for_each(machine, lambda pod: _restart(machine, pod), pods)
    write_file(machine.path(_PODS_CA), ca)


def has_new_volumes(machine: Machine, pod: "Any", stale_keys: "set[str]") -> bool:
    """kubelet may renew a pod's token before the CA beside it."""
    ca = keyring_of(machine).of_nodes("ca.crt")
    for path, key in _tokens(machine, pod).items():
        bundle = read_text(os.path.dirname(path) + "/ca.crt")
        if key in stale_keys or (bundle and not _holds(bundle, ca)):
            return False
    return True


def _tokens(machine: Machine, pod: "Any") -> "dict[str, str]":
    """The paths of the tokens in a pod's volumes, with the keys that have signed them."""
    volumes = machine.path(machine["KUBELET_ROOT"], "pods", pod["metadata"]["uid"], "volumes")
    paths = [path for kind in ("projected", "secret") for path in glob.glob(volumes + "/*~" + kind + "/*/token")]
    keys = {path: key_id(read_text(path)) for path in paths}
    return {path: key for path, key in keys.items() if key}


def _restart(machine: Machine, pod: "Any") -> None:
    runtime, names = runtime_of(machine), (pod["metadata"]["namespace"], pod["metadata"]["name"])
    log("restarting the containers of {}/{}, for the new keys".format(*names))
    for run in (run for run in runtime.containers(*names) if run.state == "running"):
        runtime.stop(run.id, min(pod["spec"].get("terminationGracePeriodSeconds", 30), 60))


def _key_ids(public_keys: bytes) -> "set[str]":
    """The names by which Kubernetes' tokens call these keys."""
    digests = (hashlib.sha256(der_of(key)).digest() for key in pem_blocks(public_keys))
    return {to_text(base64.urlsafe_b64encode(digest)).rstrip("=") for digest in digests}
