"""Waits, for as long as it takes, until the master accepts this machine, and sees that kubelet registers."""

import random

from ..base.machine import Machine
from ..base.records import note_progress, plan_restart
from ..base.releases import secrets_path
from ..base.steps import side_by_side
from ..base.system import Failure, lock, read_text
from ..clients.containers import restart_pods
from ..clients.init_system import init_system
from ..clients.kube import Api, ApiError
from ..clients.web import Unreachable
from ..identity.google_tokens import Refused
from ..nodes import node
from . import legacy, pki, secrets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_BACKOFF_SECONDS = 3  # a client that has waited this long may be backing off
_REFUSAL_SECONDS = 75  # the Node of a machine that has lost its key stays Ready for most of a minute
_LONGEST_PAUSE_SECONDS = 15


def join(machine: Machine) -> None:
    clock, seconds = machine.clock, machine.number("DEADLINE_PODS")
    begun = clock.uptime()
    if _await_master(machine) or clock.uptime() - begun >= _BACKOFF_SECONDS:
        # Clients back off while the API is away, for up to half a minute. A fresh one asks at once.
        side_by_side(_restart_kubelet, _restart_kube_proxy)(machine)
    if not clock.wait_until(seconds, lambda: _succeeds(lambda: node.fetch(machine, Api.as_kubelet(machine)))):
        message = "the master takes our credentials, but kubelet has not registered in {} s"
        raise Failure("join-refused", message.format(seconds))
    if machine.is_master and not clock.wait_until(30, lambda: _succeeds(lambda: node.label_master(machine))):
        raise Failure("join-refused", "the API server does not let the master label its Node")


def _await_master(machine: Machine) -> bool:
    """Whether it got new credentials. Only a refusal has a deadline: the master may not exist yet."""
    clock, seconds = machine.clock, min(_REFUSAL_SECONDS, machine.number("DEADLINE_PODS"))
    silent_at, pause = clock.uptime(), 0.5
    while True:
        try:
            return _ask_master(machine)
        except Refused as refusal:
            if clock.uptime() - silent_at >= seconds:
                raise Failure("join-refused", str(refusal)) from None
            note_progress(machine, str(refusal))
            pause = min(2 * pause, 4)
        except Unreachable as error:
            silent_at = clock.uptime()
            is_crowded = error.connected and error.timed_out
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS) if is_crowded else 0.5
            note_progress(machine, str(error))
        clock.sleep(pause * random.uniform(0.5, 1.5))


def _ask_master(machine: Machine) -> bool:
    """Raises Unreachable or Refused unless it takes our credentials, or gives us new ones."""
    try:
        node.fetch(machine, Api.as_kubelet(machine))  # a 404 comes only after authorization
    except Unreachable as error:
        status = error.status if isinstance(error, ApiError) else 0
        if machine.asks_master and (status == 401 or error.untrusted):
            _get_credentials(machine)
            return True
        if status == 403 and machine["MAY_BOOTSTRAP"] == "true":
            legacy.bootstrap(machine)
        elif status in (401, 403):
            raise Refused("the master refuses this machine's credentials (status {})".format(status)) from error
        elif error.untrusted:
            raise Refused(machine["API_SERVER"] + " has a certificate that our CA did not sign for it") from error
        else:
            raise
    return False


def _get_credentials(machine: Machine) -> None:
    with lock(machine.path(secrets.LOCK)):
        offer = secrets.checked_offer(machine) or secrets.offered_part(machine, read_text(secrets_path(machine)))
        secrets.be_admitted(machine, offer)
    pki.unpack(machine)


def _restart_kubelet(machine: Machine) -> None:
    plan_restart(machine, "kubelet")
    init_system(machine).restart("kubelet")


def _restart_kube_proxy(machine: Machine) -> None:
    _succeeds(lambda: restart_pods(machine, "kube-proxy"))  # the gate names a runtime that is down


def _succeeds(call: "Callable[[], object]") -> bool:
    try:
        return bool(call())
    except Unreachable:
        return False
