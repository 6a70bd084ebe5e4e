"""Whether the cluster works with this machine: its Node is Ready, and a master's API server accepts a write.

This depends on other machines, so it is no part of the gate, and never rolls an update back.
"""

import time

from ..base.machine import Machine
from ..base.records import UPDATE_JOB, Record, starts
from ..base.system import Failure
from ..clients.kube import Api, ApiError
from ..clients.web import Unreachable
from ..health.verdicts import Deadlines, Part
from ..nodes import node
from . import keys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KEYS, NODE, WRITE = "keys", "node", "write"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
_FIRST_MINOR_WITH_NODE_LEASES = 14
_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"


class Readiness:
    """One thread asks the API server, and another judges by the last answers."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._deadlines = machine, Deadlines(machine.clock)
        self._problems = {}  # type: dict[str, Failure]
        self._passed = {}  # type: dict[str, tuple[int, str]]

    @property
    def checks(self) -> "list[str]":
        if self._machine.is_legacy:
            return [NODE]
        return [WRITE, NODE, KEYS] if self._machine.is_master else [NODE, KEYS]

    def has_passed(self, check: str) -> bool:
        """A pass from before the last update or the last start of kubelet does not count."""
        return self._passed.get(check) == self._generation()

    def judge(self, gate_passes: bool) -> Part:
        """The first check that has not passed. Its deadline runs while the gate passes and the cause stays the same."""
        part = Part(NODE)
        for check in [check for check in self.checks if not self.has_passed(check)][:1]:
            problem = self._problems.get(check) or Failure("master-unreachable", "the API server has not answered yet")
            key, seconds = problem.code + self._generation()[1], self._machine.number("DEADLINE_PODS")
            part = Part(check, self._deadlines.wait(key, seconds, problem.code, problem.message))
        self._deadlines.end_look(restart_all=not gate_passes)
        return part

    def check_node(self) -> "Any":
        """Returns the Node, or None if there is none. Raises Unreachable."""
        machine, generation = self._machine, self._generation()
        try:
            api = Api.as_kubelet(machine)
            found = node.fetch(machine, api)
            self._note(NODE, generation, self._node_problem(api, found))
        except Unreachable as error:
            self._note(NODE, generation, _explain_refusal(machine, error))
            raise
        return found

    def check_write(self) -> None:
        """Renew a Lease of this master's own, which nothing else reads."""
        generation, problem = self._generation(), None
        name = "trustygen-" + self._machine["NODE_NAME"]
        now = self._machine.clock.time()
        lease = {"metadata": {"name": name}, "spec": {"renewTime": "{}.{:06}Z".format(_stamp(now), int(now % 1 * 1e6))}}
        try:
            api = Api.as_admin(self._machine)
            if not api.attempt("PATCH", _LEASES + "/" + name, lease):
                api.send("POST", _LEASES, lease)
        except Unreachable as error:
            code = "etcd-quota-full" if "database space exceeded" in str(error) else "write-refused"
            problem = Failure(code, "the API server takes no writes: {}".format(error))
        self._note(WRITE, generation, problem)

    def check_keys(self) -> None:
        generation = self._generation()
        if not keys.is_settled(self._machine):
            self._note(KEYS, generation, Failure("keys-unsettled", "Secrets and pods are getting the present keys"))
        self._note(KEYS, generation, keys.settle(self._machine))

    def _generation(self) -> "tuple[int, str]":
        return len(starts(self._machine, "kubelet")), Record(self._machine, UPDATE_JOB).time

    def _note(self, check: str, generation: "tuple[int, str]", problem: "Failure | None") -> None:
        if problem:
            self._problems[check] = problem
            self._passed.pop(check, None)
        else:
            self._passed[check] = generation
            self._problems.pop(check, None)

    def _node_problem(self, api: Api, found: "Any") -> "Failure | None":
        if found is None:
            return Failure("node-missing", "kubelet has not registered its Node")
        if node.is_superseded(self._machine, found):
            return Failure("node-missing", "the Node of its name is still that of the instance which it replaced")
        ready = node.ready_condition(found)
        if ready.get("status") != "True":
            return Failure("node-not-ready", "its Node is not Ready: " + ready.get("message", "it has no status"))
        taints = [taint["key"] for taint in found["spec"].get("taints") or []]
        if self._machine["CLOUD_PROVIDER"] == "external" and _UNINITIALIZED in taints:
            return Failure("node-not-initialized", "its Node takes no pods until a cloud controller has initialised it")
        is_joining = Record(self._machine, "kube-join").state != "done"  # which may yet restart kubelet
        if is_joining or not (self.has_passed(NODE) or self._is_from_this_kubelet(api, found)):
            return Failure("node-not-ready", "kubelet has not reported to the master since it started")
        return None

    def _is_from_this_kubelet(self, api: Api, found: "Any") -> bool:
        """A Node stays Ready for most of a minute after its kubelet has gone."""
        machine = self._machine
        if found["status"]["nodeInfo"]["bootID"] != machine.boot_id:
            return False
        started = _stamp(machine.clock.time() - machine.clock.uptime() + starts(machine, "kubelet")[-1])
        if (node.ready_condition(found).get("lastHeartbeatTime") or "") >= started:
            return True
        path = node.LEASES + "/" + machine["NODE_NAME"]
        lease = api.attempt("GET", path) if machine.minor >= _FIRST_MINOR_WITH_NODE_LEASES else None
        return bool(lease and (lease["spec"].get("renewTime") or "") >= started)


def _explain_refusal(machine: Machine, error: Unreachable) -> Failure:
    if isinstance(error, ApiError) and error.status in (401, 403):
        reason = Record(machine, "kube-join").message or "status {}".format(error.status)
        return Failure("join-refused", "the master has not admitted this machine: " + reason)
    return Failure("master-unreachable", "no answer from the API at {}: {}".format(machine["API_SERVER"], error))


def _stamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment))
