"""The PKI folder of a machine in the sandbox, made by the code that makes a real one's."""

from __future__ import annotations

import time

from trustygen.agent.base.keyring import ENCRYPTION
from trustygen.agent.base.system import Failure
from trustygen.agent.identity import issuing
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.status.machine_codes import OPENSSL_FAILED
from trustygen.compiler.plan.model import Plan
from trustygen.errors import OperationError
from trustygen.lab.deep.launches import Identity

_SECONDS = 86400


def pki_files(secrets: Secrets, plan: Plan, identity: Identity) -> dict[str, bytes]:
    keyring, profiles = secrets.keyring, issuing.machine_profiles(identity.name, identity.address)
    if plan.group.is_master:
        profiles |= issuing.control_plane_profiles({name: str(value) for name, value in plan.settings.items()})
    try:
        issued = issuing.issue(keyring, profiles, time.time(), _SECONDS)
    except Failure as failure:
        raise OperationError(OPENSSL_FAILED.error(failure.message, hint=OPENSSL_FAILED.cure)) from failure
    if not plan.group.is_master:
        return issued | {"ca.crt": keyring.trusted("ca.crt")}
    encryption = {ENCRYPTION: secrets.files[ENCRYPTION]} if plan.settings["ENCRYPT_SECRETS"] else {}
    return issuing.master_files(keyring, issued) | encryption
