"""Waits, for as long as it takes, until the master accepts this machine, and sees that kubelet registers."""

from ..base.machine import Machine
from ..base.records import plan_restart
from ..base.steps import side_by_side
from ..base.system import Failure
from ..clients.containers import restart_pods
from ..clients.init_system import init_system
from ..clients.kube import Api, ApiError
from ..clients.web import Unreachable
from ..nodes import node
from . import legacy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_SIGNING_REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests?limit=1"
_BACKOFF_SECONDS = 3  # a client that has waited this long may be backing off


def join(machine: Machine) -> None:
    clock, seconds = machine.clock, machine.number("DEADLINE_PODS")
    begun = clock.uptime()
    _await_master(machine)
    if clock.uptime() - begun >= _BACKOFF_SECONDS:
        # Clients back off while the API is away, for up to half a minute. A fresh one asks at once.
        side_by_side(_restart_kubelet, _restart_kube_proxy)(machine)
    if not clock.wait_until(seconds, lambda: _succeeds(lambda: node.fetch(machine, Api.as_kubelet(machine)))):
        message = "the master takes our credentials, but kubelet has not registered in {} s"
        raise Failure("join-refused", message.format(seconds))
    if machine.is_master and not clock.wait_until(30, lambda: _succeeds(lambda: node.label_master(machine))):
        raise Failure("join-refused", "the API server does not let the master label its Node")


def _await_master(machine: Machine) -> None:
    """Only a refusal has a deadline: the master may not exist yet."""
    clock = machine.clock
    silent_at = clock.uptime()
    while True:
        try:
            return _ask_master(machine)
        except Unreachable as error:
            reason = _refusal(machine, error)
        if not reason:
            silent_at = clock.uptime()
        elif clock.uptime() - silent_at >= machine.number("DEADLINE_PODS"):
            raise Failure("join-refused", reason)
        clock.sleep(0.5)


def _ask_master(machine: Machine) -> None:
    """Raises Unreachable unless it accepts our credentials. A 404 comes only after authorization."""
    try:
        node.fetch(machine, Api.as_kubelet(machine))
    except Unreachable as error:
        if machine.is_legacy:
            return legacy.bootstrap_if_forbidden(machine, error)
        if error.timed_out:
            raise
        Api.with_token(machine).attempt("GET", _SIGNING_REQUESTS)


def _refusal(machine: Machine, error: Unreachable) -> str:
    if isinstance(error, ApiError) and error.status in (401, 403):
        return "the master refuses the join token (status {})".format(error.status)
    if error.untrusted:
        return machine["API_SERVER"] + " has a certificate that our CA did not sign for that address"
    return ""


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
