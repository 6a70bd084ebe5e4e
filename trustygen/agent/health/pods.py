"""Judges static pods without the API server: from the runtime, their probes and kubelet's log."""

import os
import re

from ..base.machine import Machine, StaticPod
from ..base.records import Record, planned_restarts, started_at
from ..base.system import changed_at, read_text
from ..clients.containers import containers_of, mirror_name
from ..clients.runtime import Container, Runtime
from ..clients.web import HEALTHY, probe
from ..datastore.member import lacks_quorum
from . import logs
from .verdicts import EXCUSED, OK, WAITING, Deadlines, Part, Verdict, failed

# A container older than its manifest is the earlier release's, until kubelet has had this long to replace it.
_REPLACEMENT_SECONDS = 60
_BAD_FLAG = re.compile('unknown flag|invalid argument "|provided but not defined')
_PORT_TAKEN = "address already in use"
_KILLED = 137


class ContainerState:
    """The newest run of one container."""

    def __init__(self, container: Container, last_exit_code: "int | None") -> None:
        self.container, self.last_exit_code = container, last_exit_code
        self.log = ""  # read only where something is wrong


class PodState(Part):
    def __init__(self, pod: StaticPod, probed: str) -> None:
        super().__init__("pod/" + pod.name)
        self.pod, self.probed = pod, probed
        self.containers = []  # type: list[ContainerState]
        self.is_fresh = False  # whether a container was made in this boot, from the present manifest
        self.crashes = 0  # of the container that has exited most often
        self.crash = ""
        self.objection = self.refusal = self.warning = ""

    @property
    def phase(self) -> str:
        return "Failed" if self.refusal else "Running" if self.containers else "Pending"


class PodJudge:
    def __init__(self, machine: Machine, runtime: Runtime, deadlines: Deadlines) -> None:
        self._machine, self._runtime, self._deadlines = machine, runtime, deadlines
        self._first_counted = {}  # type: dict[tuple[str, str], int]
        self._refusals = {}  # type: dict[str, tuple[float, str]]
        self._lacks_quorum = False

    def judge(self, kubelet_is_ok: bool) -> "list[PodState]":
        machine = self._machine
        timeout = machine.number("MONITOR_TIMEOUT")
        states = [PodState(pod, probe(pod.probe, timeout) if pod.probe else HEALTHY) for pod in machine.pods]
        down = {state.pod.component for state in states if state.probed != HEALTHY}
        self._lacks_quorum = "kube-apiserver" in down and bool(machine["MASTERS"]) and lacks_quorum(machine)
        down |= {"etcd"} if self._lacks_quorum else set()
        for state in states:
            self._inspect(state)
            state.verdict = self._verdict(state, down) if kubelet_is_ok else Verdict(EXCUSED)
        return states

    def _inspect(self, state: PodState) -> None:
        machine = self._machine
        containers = containers_of(machine, self._runtime, state.pod)
        born_after = max(changed_at(machine.path(state.pod.manifest)), started_at(machine, "kube-release"))
        stopped = {container_id for _, container_id in planned_restarts(machine, state.pod.name)}
        for name in sorted({container.name for container in containers}):
            runs = [container for container in containers if container.name == name]
            newest = runs[0]
            found = ContainerState(newest, next((run.exit_code for run in runs if run.state == "exited"), None))
            state.containers.append(found)
            state.is_fresh |= newest.created > born_after
            is_well = newest.state == "running" and state.probed == HEALTHY
            after_stop = max((run.attempt + 1 for run in runs if run.id in stopped), default=0)
            crashes = min(
                self._count_crashes(newest, newest.created > born_after, is_well), newest.attempt + 1 - after_stop
            )
            if newest.state == "running":
                state.run = newest.id
            if not is_well:
                found.log = self._log(state.pod, newest)
            if newest.state == "exited" and newest.exit_code and crashes > state.crashes:
                state.crashes, state.crash = crashes, _describe_crash(found)

    def _count_crashes(self, newest: Container, is_fresh: bool, is_well: bool) -> int:
        """Its runs since it was last well. Those from before this boot or this manifest do not count."""
        key = (newest.pod_uid, newest.name)
        if not is_fresh:
            self._first_counted[key] = newest.attempt + 1
        elif is_well:
            self._first_counted[key] = newest.attempt
        # A pod that is first seen in its second run is new.
        return newest.attempt + 1 - self._first_counted.setdefault(key, newest.attempt if newest.attempt > 1 else 0)

    def _log(self, pod: StaticPod, container: Container) -> str:
        text = self._runtime.log(container) or container.error
        if text or not (pod.probe and self._machine.is_legacy):
            return text
        # The pods of old saltbase trees write to a file of their own.
        return read_text(self._machine.path("/var/log", re.sub("-server$", "", pod.name) + ".log"), 200000)

    def _verdict(self, state: PodState, down: "set[str]") -> Verdict:
        pod = state.pod
        if not os.path.isfile(self._machine.path(pod.manifest)):
            if self._machine["MASTERS"] and pod.component == "etcd":  # it has yet to join
                return Verdict(EXCUSED)
            return self._wait(state, pod.manifest + " is not installed")
        kind, state.objection = ("", "") if state.is_fresh and state.run else self._objection(pod)
        if kind == logs.REFUSED:
            state.refusal = state.objection
            return failed("pod-refused", "kubelet refuses {}: {}".format(pod.name, state.refusal))
        reason = state.crash or state.objection
        if not pod.probe:
            state.warning = reason and "{}: {}".format(pod.name, reason)
            return Verdict(OK)
        if kind == logs.STUCK:
            return failed("pod-cannot-start", "{} cannot start: {}".format(pod.name, state.objection))
        if _BAD_FLAG.search(state.crash):  # no other part can be the cause of that
            return failed("pod-crash-loop", state.crash) if state.crashes > 1 else Verdict(WAITING, state.crash)
        if state.run and not state.is_fresh and self._awaits_replacement(pod):
            return Verdict(WAITING, pod.name + " still runs its earlier manifest")
        if state.run and state.probed == HEALTHY:
            return Verdict(OK)
        if state.containers and self._lacks_dependency(pod, down):
            return self._excuse(state)
        if _PORT_TAKEN in state.crash and self._has_running_predecessor(state):
            self._forget_crashes(state)
        elif state.crashes >= 3:
            return failed("pod-crash-loop", state.crash)
        state.health = state.probed
        return self._wait(state, "{} is not healthy{}".format(pod.name, reason and ": " + reason))

    def _has_running_predecessor(self, state: PodState) -> bool:
        """A new kubelet may start a pod before the one that it replaces has ended."""
        runs = self._runtime.containers(state.pod.namespace, mirror_name(self._machine, state.pod))
        newest = {found.container.id for found in state.containers}
        return any(run.state == "running" and run.id not in newest for run in runs)

    def _forget_crashes(self, state: PodState) -> None:
        for container in (found.container for found in state.containers if found.container.state == "exited"):
            self._first_counted[container.pod_uid, container.name] = container.attempt + 1

    def _excuse(self, state: PodState) -> Verdict:
        self._forget_crashes(state)
        # What it lacks is this machine's too.
        if self._machine.is_master and state.pod.component == "kube-proxy" and not self._lacks_quorum:
            return self._wait(state, state.pod.name + " waits for the master to register itself")
        return Verdict(EXCUSED)

    def _wait(self, state: PodState, message: str) -> Verdict:
        return self._deadlines.wait(state.pod.manifest, self._machine.number("DEADLINE_PODS"), "pod-unhealthy", message)

    def _lacks_dependency(self, pod: StaticPod, down: "set[str]") -> bool:
        machine = self._machine
        if pod.component != "kube-proxy":
            return bool(down.intersection(pod.needs))
        if Record(machine, "kube-join").state in ("running", "failed"):
            return True
        # An old master forbids anonymous callers even this.
        return probe(machine["API_SERVER"] + "/healthz", machine.number("MONITOR_TIMEOUT"), 403) != HEALTHY

    def _offered_at(self, pod: StaticPod) -> float:
        """Since when the running kubelet has had the present manifest."""
        return max(changed_at(self._machine.path(pod.manifest)), started_at(self._machine, "kubelet"))

    def _awaits_replacement(self, pod: StaticPod) -> bool:
        return self._machine.clock.time() - self._offered_at(pod) < _REPLACEMENT_SECONDS

    def _objection(self, pod: StaticPod) -> "tuple[str, str]":
        machine, since = self._machine, self._offered_at(pod)
        # An admission is refused once, and that line scrolls away.
        refused_since, refusal = self._refusals.get(pod.manifest, (0, ""))
        if refused_since == since:
            return logs.REFUSED, refusal
        name = mirror_name(machine, pod)
        mentions = [pod.manifest, '/{}"'.format(name), "{}_{}(".format(name, pod.namespace)]
        text = read_text(machine.path(machine.job("kubelet").log), 1000000)
        kind, words = logs.kubelet_objection(text, mentions, since, machine.clock.time())
        if kind == logs.REFUSED:
            self._refusals[pod.manifest] = (since, words)
        return kind, words


def _describe_crash(found: ContainerState) -> str:
    container = found.container
    if container.exit_code == _KILLED:
        return "{} was killed (status 137): by the monitor, or for lack of memory".format(container.name)
    return "{} exits with status {}: {}".format(container.name, container.exit_code, logs.cause_of_exit(found.log))
