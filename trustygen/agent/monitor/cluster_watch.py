"""The monitor's work with the API server. It has a thread of its own, so that a slow API never delays the gate."""

import traceback

from ..base.machine import Machine
from ..base.records import Record, starts
from ..base.system import Failure, log
from ..clients.init_system import InitSystem
from ..clients.kube import Api
from ..clients.web import Unreachable
from ..datastore import etcd, seat
from ..health.gate import Look
from ..health.verdicts import OK, Deadlines, Part, failed
from ..nodes import lost_nodes, node, node_controller
from ..nodes.identity import Identity
from .healer import Healer
from .readiness import KEYS, NODE, WRITE, Readiness

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any  # noqa: F401 (a type comment uses it)

_NODE_SECONDS, _MASTER_SECONDS = 20, 10
_UNREADY_SECONDS, _EAGER_SECONDS, _EAGER_FOR_SECONDS = 5, 1, 30
_LOST_NODES_SECONDS = 30
_FIRST_MINOR_WITH_TOPOLOGY_LABELS = 17
_MASTERS_WORD_SECONDS = 30  # long enough for the master to try again


class ClusterWatch:
    def __init__(self, machine: Machine, init: InitSystem, healer: Healer) -> None:
        self._machine, self._init, self._healer = machine, init, healer
        self._deadlines = Deadlines(machine.clock)
        self._prober = node_controller.KubeletProber()
        self._last_done = {}  # type: dict[str, float]
        self._last_errors = {}  # type: dict[str, str]
        self._has_passed_gate = False
        self.readiness = Readiness(machine)
        self._unreachable_since = None  # type: float | None
        self._open_kubelet_run = ""
        self._identity_failure = None  # type: Failure | None
        self._knows_identity = False
        self._node = None  # type: Any
        self._instance = None  # type: Identity | None

    def judge(self, look: Look) -> "list[Part]":
        """What the report says beside the gate."""
        machine, parts = self._machine, []
        self._has_passed_gate = look.passes
        if machine.is_master and Record(machine, "kube-prepare").state == "done":
            parts += self._judge_data(look)
        kubelet = look.daemons[-1]
        if kubelet.step == "kubelet" and kubelet.verdict.state == OK:
            parts += self._judge_kubelet_port(kubelet)
        self._deadlines.end_look()
        return parts

    def _judge_data(self, look: Look) -> "list[Part]":
        try:
            etcd.check_data_exists(self._machine)
            # The master is not called ready before this is known.
            if look.passes and not self._knows_identity:
                self._attempt(self._check_identity)
        except Failure as failure:
            return [Part("pod/etcd", failed(failure.code, failure.message))]
        lost = self._identity_failure
        return [Part("pod/etcd", failed(lost.code, lost.message))] if lost else []

    def _judge_kubelet_port(self, kubelet: Part) -> "list[Part]":
        machine, since = self._machine, self._unreachable_since
        place = "{}:{}".format(machine["NODE_ADDRESS"], machine["KUBELET_PORT"])
        if kubelet.run != self._open_kubelet_run:
            if not node_controller.kubelet_answers(machine["NODE_ADDRESS"], machine["KUBELET_PORT"]):
                message = "kubelet does not listen on {}, where the master calls it".format(place)
                seconds = 4 * machine.number("MONITOR_TIMEOUT")  # it opens its port a moment after it is healthy
                return [Part("kubelet", self._deadlines.wait("port", seconds, "kubelet-unreachable", message))]
            self._open_kubelet_run = kubelet.run
        if since is not None and machine.clock.uptime() - since >= _MASTERS_WORD_SECONDS:
            return [Part("kubelet", failed("kubelet-unreachable", "the master cannot reach kubelet at " + place))]
        return []

    def run(self) -> None:
        while True:
            self.work()
            self._machine.clock.sleep(1)

    def work(self) -> None:
        """Do whatever is due."""
        machine = self._machine
        if machine.is_updating or not starts(machine, "kubelet"):
            return
        self._every(self._seconds_between(NODE), self._reconcile_node)
        if WRITE in self.readiness.checks and self._has_passed_gate:
            self._every(self._seconds_between(WRITE), self.readiness.check_write)
        if not self._has_joined:
            return
        if KEYS in self.readiness.checks and self._has_passed_gate:
            self._every(self._seconds_between(KEYS), self.readiness.check_keys)
        if self._node and machine.minor >= _FIRST_MINOR_WITH_TOPOLOGY_LABELS:
            self._attempt(self._identify_node)
        if machine.is_master and self._has_passed_gate:
            self._every(_MASTER_SECONDS, self._check_identity)
        if machine.is_master and self._has_passed_gate and seat.leads(machine):
            self._every(_MASTER_SECONDS, self._apply_taints)
            self._every(_MASTER_SECONDS, self._delete_superseded_nodes)
            self._every(_NODE_SECONDS, self._probe_kubelets)
            self._every(_MASTER_SECONDS, self._requeue_dns_pods)
            self._every(_LOST_NODES_SECONDS, self._remove_lost_nodes)

    @property
    def _has_joined(self) -> bool:
        return Record(self._machine, "kube-join").state == "done"

    def _seconds_between(self, check: str) -> int:
        """Shortest just after joining or a start of kubelet, when somebody waits for the answer."""
        machine = self._machine
        if self.readiness.has_passed(check):
            return _NODE_SECONDS
        since = max(starts(machine, "kubelet")[-1], int(Record(machine, "kube-join").time or 0))
        is_eager = self._has_joined and machine.clock.uptime() - since < _EAGER_FOR_SECONDS
        return _EAGER_SECONDS if is_eager else _UNREADY_SECONDS

    def _every(self, seconds: int, chore: "Callable[[], None]") -> None:
        clock = self._machine.clock
        if clock.uptime() >= self._last_done.get(chore.__name__, -seconds) + seconds:
            self._attempt(chore)
            self._last_done[chore.__name__] = clock.uptime()

    def _attempt(self, chore: "Callable[[], None]") -> None:
        """No error ends the thread, or holds another chore. A repeated one is logged once."""
        problem = ""
        try:
            chore()
        except Unreachable as error:
            problem = str(error)
        except Exception:
            problem = traceback.format_exc()
        if problem and problem != self._last_errors.get(chore.__name__):
            log("cannot {}: {}".format(chore.__name__.strip("_").replace("_", " "), problem))
        self._last_errors[chore.__name__] = problem

    def _reconcile_node(self) -> None:
        machine = self._machine
        self._unreachable_since, since = None, self._unreachable_since
        has_joined = self._has_joined  # first, or a Node that registers meanwhile would count as deleted
        found = self.readiness.check_node()
        if not has_joined:
            return
        if found is None:
            # kubelet registers only when it starts.
            self._healer.restart("kubelet", "its Node had been deleted", lambda: self._init.restart("kubelet"))
            return
        node.reconcile(machine, found)
        self._node = found
        if (found["metadata"].get("labels") or {}).get(node.UNREACHABLE) == machine.boot_id:
            self._unreachable_since = since or machine.clock.uptime()

    def _identify_node(self) -> None:
        found, self._node = self._node, None
        self._instance = self._instance or Identity(self._machine)
        self._instance.apply(self._machine, found)

    def _remove_lost_nodes(self) -> None:
        if self._instance:
            lost_nodes.remove_lost(Api.as_admin(self._machine), self._instance, self._machine.clock.time())

    def _check_identity(self) -> None:
        try:
            etcd.check_identity(self._machine, Api.as_admin(self._machine))
            self._identity_failure = None
        except Failure as failure:
            self._identity_failure = failure
        self._knows_identity = True

    def _delete_superseded_nodes(self) -> None:
        node_controller.delete_superseded(Api.as_admin(self._machine))

    def _apply_taints(self) -> None:
        node_controller.apply_taints(Api.as_admin(self._machine))

    def _requeue_dns_pods(self) -> None:
        node_controller.requeue_dns_pods(Api.as_admin(self._machine))

    def _probe_kubelets(self) -> None:
        self._prober.probe_some(Api.as_admin(self._machine))
