"""The service kube-update: it watches the metadata for another release, new secrets or a request, and renews."""

import os
import traceback

from ..base.keyring import digest_of
from ..base.machine import RUN, UPDATING, Machine
from ..base.records import UPDATE_JOB, Record, forget_record, record, record_failure
from ..base.releases import Release, replaced_secrets_path, secrets_path
from ..base.system import Failure, log, read_text, remove, write_file
from ..boot import secrets
from ..clients import metadata
from ..clients.init_system import init_system
from ..clients.web import Unreachable
from ..datastore import etcd
from ..identity import sealing
from . import renewal
from .switch import REJECTED, RENEWAL, Update

_LAST_RETRY = RUN + "/retry"
_SECONDS, _UNSETTLED_SECONDS, _SECONDS_WITHOUT_SERVER = 300, 30, 5
_KEY_SECONDS = 3600  # the console keeps only its last megabyte


def watch(machine: Machine) -> None:
    etag, is_settled, published_at = "", False, machine.clock.uptime()
    while True:
        seconds = min(_SECONDS if is_settled else _UNSETTLED_SECONDS, renewal.seconds_until_next(machine))
        try:
            etag = metadata.await_change(etag, int(seconds) + 1)
            machine = Machine(machine.root, machine.clock)
            is_settled = Record(machine, "kube-prepare").state == "done"
            is_settled &= not machine.is_master or sealing.answer_pull(machine)
            if reconcile(machine):
                os.execvp("sh", machine.script("kube-update.sh"))  # as the new release has it
        except Unreachable:
            etag = ""
            machine.clock.sleep(_SECONDS_WITHOUT_SERVER)
        machine.refresh()
        if renewal.renew(machine):
            _update(machine, Release.named_in(machine, "current").id, RENEWAL)
        is_settled &= Record(machine, UPDATE_JOB).state != "failed"
        if machine.is_master and machine.clock.uptime() - published_at >= _KEY_SECONDS:
            published_at = machine.clock.uptime()
            sealing.publish_key(machine)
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
    stored = secrets.offered_part(machine, read_text(secrets_path(machine)))
    offer = secrets.fetch_offer(machine) or stored
    return digest_of(offer) if offer != stored or read_text(replaced_secrets_path(machine)) else ""


def _heed_retry(machine: Machine) -> None:
    """`up` and `inject` change this key to have a failed update tried again."""
    request = metadata.get(machine, "instance/attributes/trustygen-retry") or ""
    if request != read_text(machine.path(_LAST_RETRY)):
        write_file(machine.path(_LAST_RETRY), request)
        remove(machine.path(REJECTED))
        forget_record(machine, UPDATE_JOB)
