"""The monitor's work after a change of keys. Until it is done, the machine is not ready."""

from ..base.keyring import PHASES
from ..base.machine import Machine
from ..base.releases import keyring_of
from ..base.system import Failure
from ..boot import pki
from ..clients.kube import Api
from ..clients.web import Unreachable
from ..datastore import encryption, peers
from ..identity import rotation


def settle(machine: Machine) -> "Failure | None":
    """Do what is due, and say what is left."""
    try:
        if machine.is_master:
            if pki.is_outdated(machine):
                return _unsettled("it has yet to take up its new certificates or key")
            encryption.rewrite_secrets(machine, Api.as_admin(machine))
            rotation.sweep(machine, Api.as_admin(machine))
        rotation.restart_pods_with_tokens(machine, Api.as_kubelet(machine))
    except (Unreachable, rotation.NotPublished) as error:
        return _unsettled("cannot bring the cluster's Secrets and pods under the present keys: {}".format(error))
    if machine["ENCRYPT_SECRETS"] == "true" and peers.any_about_to_encrypt(machine):
        return _unsettled("a master has yet to begin encrypting")
    return None


def is_settled(machine: Machine) -> bool:
    """A quick look, without the API or other masters."""
    is_swept = not machine.is_master or (rotation.is_swept(machine) and encryption.is_rewritten(machine))
    return is_swept and rotation.pods_are_current(machine)


def warnings(machine: Machine) -> "list[tuple[str, str]]":
    phase = keyring_of(machine).phase if machine.is_master else ""
    found = [("keys-rotating", "the keys are being replaced: " + PHASES[phase])] if phase in PHASES else []
    if encryption.is_held(machine):
        found.append(("keys-rotating", "it encrypts Secrets once every master has the key"))
    return found


def _unsettled(message: str) -> Failure:
    return Failure("keys-unsettled", message)
