"""Stores kube-secrets, and unpacks it: the cluster's own into the PKI folder, the user's to their paths."""

import glob
import hashlib
import os

from ..base.machine import PKI, RUN, STATE, UPDATING, Machine
from ..base.releases import USER_SECRET_PREFIX, parse_secrets, replaced_secrets_path, secrets_path
from ..base.system import Failure, log, read_bytes, read_text, remove, remove_tree, write_file
from ..clients import metadata, secret_manager
from ..clients.web import Unreachable
from ..datastore import encryption
from .install import put

_HEADER = "trustygen-secrets 1\n"
_REFERENCE_HEADER = "trustygen-secrets-reference 1\n"


def fetch_offer(machine: Machine, seconds: int = 0) -> "str | None":
    """The secrets in the metadata, or behind the reference there. Raises Unreachable, or Failure for a reference."""
    offer = metadata.get(machine, "instance/attributes/kube-secrets", seconds)
    if not (offer and offer.startswith(_REFERENCE_HEADER)):
        return offer
    reference = {key: value for key, _, value in (line.partition(" ") for line in offer.splitlines())}
    stored = read_text(secrets_path(machine))
    # So a reboot needs no answer from the service, and watching for changes costs no call.
    if digest_of(stored) == reference["sha256"]:
        return stored
    return secret_manager.fetch(machine, reference["url"], reference["sha256"], max(seconds, 3))


def digest_of(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()


def check_offer(machine: Machine, offer: str) -> None:
    """Raises Failure if this machine must not take it."""
    if not offer.startswith(_HEADER):
        raise Failure("secrets-missing", "kube-secrets is not in a format that this release knows")
    try:
        names = set(parse_secrets(offer))
    except ValueError:
        raise Failure("secrets-missing", "kube-secrets is damaged") from None
    if not machine.is_master:
        return
    if "ca.key" not in names:
        raise Failure("secrets-missing", "kube-secrets holds a node's secrets, not a master's")
    if _has_new_ca(machine, offer):
        raise Failure("secrets-mismatch", "kube-secrets has another CA than the cluster on the master disk")
    if machine["ENCRYPT_SECRETS"] == "true" and encryption.CONFIGURATION not in names:
        raise Failure("secrets-missing", "kube-secrets lacks the key for encrypt_secrets")


def checked_offer(machine: Machine) -> "dict[str, bytes]":
    """The files on offer; none if no offer can be had. Raises Failure if this machine must not take them."""
    try:
        offer = fetch_offer(machine)
    except (Failure, Unreachable):
        return {}
    if offer is not None:
        check_offer(machine, offer)
    return parse_secrets(offer or "")


def _has_new_ca(machine: Machine, offer: str) -> bool:
    stored = read_text(secrets_path(machine))
    return bool(stored) and parse_secrets(offer).get("ca.crt") != parse_secrets(stored).get("ca.crt")


def adopt(machine: Machine) -> None:
    """Stored secrets outlast a missing or wrong offer, which kube-update reports."""
    path = secrets_path(machine)
    stored = read_text(path)
    try:
        offer = _require_offer(machine)
    except Failure as failure:
        if not stored:
            raise
        log("keeping the stored secrets: " + failure.message)
        return
    if offer == stored:
        return
    if _has_new_ca(machine, offer):
        _forget_former_cluster(machine)
    may_roll_back = os.path.exists(machine.path(UPDATING)) or os.path.exists(machine.path(STATE, "trial"))
    if stored and may_roll_back and not read_text(replaced_secrets_path(machine)):
        lines = [line for line in stored.splitlines(True) if line.startswith(USER_SECRET_PREFIX)]
        write_file(replaced_secrets_path(machine), "".join(lines), 0o600)
    write_file(path, offer, 0o600)


def _require_offer(machine: Machine) -> str:
    try:
        offer = fetch_offer(machine, metadata.patience(machine, secrets_path(machine)))
    except Unreachable:
        raise metadata.unreachable(machine) from None
    if offer is None:
        raise Failure("secrets-missing", "the metadata has no kube-secrets: run trustygen inject")
    check_offer(machine, offer)
    return offer


def _forget_former_cluster(machine: Machine) -> None:
    log("the CA has changed: joining afresh")
    folder = machine.path(machine["KUBELET_CERT_DIR"])
    for path in glob.glob(folder + "/kubelet*") + [folder + "/bootstrapping"]:
        remove_tree(path)
    remove(machine.path(machine["KUBELET_KUBECONFIG"]))
    os.sync()


def unpack(machine: Machine) -> None:
    stored, replaced = read_text(secrets_path(machine)), read_text(replaced_secrets_path(machine))
    own = {name: value for name, value in parse_secrets(stored).items() if _is_own(name)}
    os.makedirs(machine.path(PKI), exist_ok=True)
    os.chmod(machine.path(PKI), 0o700)
    for name in sorted(own):
        if name != encryption.CONFIGURATION or not encryption.is_held(machine):
            put(machine, PKI + "/" + name, own[name], 0o600)
    for path in glob.glob(machine.path(PKI, "*")):
        if os.path.basename(path) not in own:
            remove(path)

    # Only an update on its way forward tries the new ones: a rollback and a boot stay with those that have worked.
    proven = "" if read_bytes(machine.path(UPDATING)) == b"" else replaced
    values = parse_secrets("\n".join([replaced, stored, proven]))
    for name, mode, _, path in machine.table("secret-files", 4):
        if USER_SECRET_PREFIX + name not in values:
            message = "kube-secrets lacks {}, for {}: run trustygen secrets add, then up or inject"
            raise Failure("secrets-missing", message.format(name, path))
        put(machine, path, values[USER_SECRET_PREFIX + name], int(mode, 8))
    write_file(machine.path(RUN, "secrets-stored"), digest_of(proven + stored) + "\n")


def _is_own(name: str) -> bool:
    return not name.startswith((".", USER_SECRET_PREFIX)) and "/" not in name
