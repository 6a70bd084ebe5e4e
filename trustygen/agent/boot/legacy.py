"""The static credentials and files of Kubernetes 1.9 and older, and of nodes whose master is not ours."""

import base64
import glob
import json
import os

from ..base.machine import MASTER_DISK, PKI, Machine
from ..base.records import starts
from ..base.system import Failure, log, read_bytes, read_text, remove, to_text, write_file
from ..clients.init_system import init_system

_KUBECONFIG, _STATIC_KUBECONFIG = "/var/lib/kubelet/kubeconfig", "/var/lib/kubelet/static-kubeconfig"
_SERVER_FOLDER = "/srv/kubernetes"
_SERVER_FILES = {
    "ca.crt": "ca.crt",
    "server.cert": "apiserver.crt",
    "server.key": "apiserver.key",
    "sa.key": "sa.key",
    "sa.pub": "sa.pub",
    "kubeapiserver.cert": "apiserver-kubelet-client.crt",
    "kubeapiserver.key": "apiserver-kubelet-client.key",
}


def write_credentials(machine: Machine) -> None:
    _write_kubeconfigs(machine)
    if machine.is_master:
        _write_server_files(machine)


def _write_kubeconfigs(machine: Machine) -> None:
    """With the certificate from our master, or the credentials of an imported kube-env."""
    kubelet = _certificate(machine, "kubelet") or _token(machine, "kubelet")
    if not kubelet:
        raise Failure("secrets-missing", "kube-secrets has no credentials for kubelet: run trustygen import kube-env")
    _write_kubeconfig(machine, "/var/lib/kube-proxy/kubeconfig", _token(machine, "kube-proxy") or kubelet)
    has_changed = _write_kubeconfig(machine, _STATIC_KUBECONFIG, kubelet)
    if not os.path.exists(_bootstrap_mark(machine)):
        _write_kubeconfig(machine, _KUBECONFIG, kubelet)
    if has_changed and starts(machine, "kubelet"):  # which reads it only when it starts
        init_system(machine).restart("kubelet")


def _token(machine: Machine, name: str) -> "dict[str, str]":
    token = read_text(machine.path(PKI, name + "-token"))
    return {"token": token.strip()} if token else {}


def _certificate(machine: Machine, name: str) -> "dict[str, str]":
    certificate, key = _encoded(machine, name + ".crt"), _encoded(machine, name + ".key")
    return {"client-certificate-data": certificate, "client-key-data": key} if certificate else {}


def _encoded(machine: Machine, name: str) -> str:
    return to_text(base64.b64encode(read_bytes(machine.path(PKI, name)) or b""))


def _write_kubeconfig(machine: Machine, path: str, user: "dict[str, str]") -> bool:
    """Whether it has changed. All is inline and rewritten in place, because a running pod has mounted this one file."""
    cluster = {"server": machine["API_SERVER"], "certificate-authority-data": _encoded(machine, "ca.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "local",
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": "local", "user": user}],
    }
    path, text = machine.path(path), json.dumps(config, sort_keys=True) + "\n"
    if read_text(path) == text:
        return False
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as stream:
        stream.write(text.encode())
    return True


def _write_server_files(machine: Machine) -> None:
    """The files that the pods of an old saltbase tree's master mount."""
    for folder in map(machine.path, (_SERVER_FOLDER, MASTER_DISK + "/var/etcd")):
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o700)
    files = {name: read_text(machine.path(PKI, source)) for name, source in _SERVER_FILES.items()}
    # For nodes of trustygen 0.2, until they are replaced. The trees' policy lets the user kubelet do anything.
    paths = sorted(glob.glob(machine.path(PKI, "join-token*")))
    tokens = (token for path in paths for token in read_text(path).split())
    files["known_tokens.csv"] = "".join(token + ",kubelet,kubelet\n" for token in tokens)
    # The API server wants the file. Nobody gets a password, unless the spec's own files say so.
    if not os.path.exists(machine.path(_SERVER_FOLDER, "basic_auth.csv")):
        files["basic_auth.csv"] = ""
    for name, content in files.items():
        write_file(machine.path(_SERVER_FOLDER, name), content, 0o600)


def create_mounted_files(machine: Machine) -> None:
    """Docker would make a folder in place of each."""
    for path in map(machine.path, machine["MOUNTED_LOGS"].split() + ["/run/xtables.lock"]):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        open(path, "ab").close()


def bootstrap(machine: Machine) -> None:
    """From 1.7 on, kube-up's masters let the static identity only ask for a certificate."""
    if not os.path.exists(_bootstrap_mark(machine)):
        log("the master wants a certificate for this node: kubelet will ask for one")
        remove(machine.path(_KUBECONFIG))
        write_file(_bootstrap_mark(machine), "")
        init_system(machine).restart("kubelet")


def _bootstrap_mark(machine: Machine) -> str:
    return machine.path(machine["KUBELET_CERT_DIR"], "bootstrapping")
