"""The service kube-update: it watches the metadata for another release, new secrets, or a request to try again."""

import os
import traceback

from ..base.machine import RUN, UPDATING, Machine
from ..base.records import UPDATE_JOB, Record, forget_record, record, record_failure
from ..base.releases import Release, replaced_secrets_path, secrets_path
from ..base.system import Failure, log, read_text, remove, write_file
from ..boot import secrets
from ..clients import metadata
from ..clients.init_system import init_system
from ..clients.web import Unreachable
from ..datastore import etcd
from .switch import REJECTED, Update

_LAST_RETRY = RUN + "/retry"
_SECONDS, _UNSETTLED_SECONDS, _SECONDS_WITHOUT_SERVER = 300, 30, 5


def watch(machine: Machine) -> None:
    etag, has_seen_secrets = "", False
    while True:
        is_settled = has_seen_secrets and Record(machine, UPDATE_JOB).state != "failed"
        try:
            etag = metadata.await_change(etag, _SECONDS if is_settled else _UNSETTLED_SECONDS)
            has_seen_secrets = Record(machine, "kube-prepare").state == "done"
            if reconcile(Machine(machine.root, machine.clock)):
                os.execvp("sh", machine.script("kube-update.sh"))  # as the new release has it
        except Unreachable:
            etag = ""
            machine.clock.sleep(_SECONDS_WITHOUT_SERVER)
        machine.clock.sleep(1)


def reconcile(machine: Machine) -> bool:
    """Whether it has updated the machine. Raises Unreachable if the metadata server does not answer."""
    metadata.refresh_kube_env(machine)
    _heed_retry(machine)
    current = Release.named_in(machine, "current").id
    wanted = metadata.kube_env(machine, "RELEASE_ID") or current
    try:
        offer = (wanted + " " + _untried_secrets(machine)).strip()
    except Failure as failure:
        record(machine, UPDATE_JOB, "failed", "update-refused", "{} waits: {}".format(wanted, failure.message))
        return False
    if offer == current and not os.path.exists(machine.path(UPDATING)):
        remove(machine.path(REJECTED))
        if Record(machine, UPDATE_JOB).state == "failed":
            record(machine, UPDATE_JOB, "done")
        return False
    return offer != read_text(machine.path(REJECTED)).strip() and _update(machine, wanted, offer)


def _update(machine: Machine, release_id: str, offer: str) -> bool:
    try:
        with etcd.locked(machine):
            Update(machine, init_system(machine), release_id, offer).run()
    except Failure as failure:
        record_failure(machine, failure)
    except Exception as error:  # the machine must go on watching, and say why it stays as it is
        log(traceback.format_exc())
        record_failure(machine, Failure("update-refused", "{} cannot be installed: {!r}".format(release_id, error)))
    else:
        return True
    return False


def _untried_secrets(machine: Machine) -> str:
    """The digest of the secrets that have yet to pass the gate; empty if there are none."""
    if Record(machine, "kube-prepare").state != "done":
        return ""
    stored = read_text(secrets_path(machine))
    offer = secrets.fetch_offer(machine) or stored
    return secrets.digest_of(offer) if offer != stored or read_text(replaced_secrets_path(machine)) else ""


def _heed_retry(machine: Machine) -> None:
    """`up` and `inject` change this key to have a failed update tried again."""
    request = metadata.get(machine, "instance/attributes/trustygen-retry") or ""
    if request != read_text(machine.path(_LAST_RETRY)):
        write_file(machine.path(_LAST_RETRY), request)
        remove(machine.path(REJECTED))
        forget_record(machine, UPDATE_JOB)
