"""Brings a cluster's components up in sandboxes, each as soon as those that it needs are up."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from trustygen.compiler import layout
from trustygen.lab.deep import explain
from trustygen.lab.deep.blame import Blame, find_culprits
from trustygen.lab.deep.failure import Failure
from trustygen.lab.deep.launches import pod_of
from trustygen.lab.deep.machine import Machine
from trustygen.lab.deep.settings import Setting
from trustygen.lab.deep.trials import Trials
from trustygen.lab.deep.verdict import Notes

_MACHINES_AT_ONCE = 2  # bounds the memory
_JOINING = "kubelet's joining"


@dataclass(eq=False)
class Step:
    """One trial of one component on one machine."""

    subject: str
    machine: Machine
    component: str
    trial: Callable[[Machine], Failure | None]
    needs: tuple[Step, ...] = ()  # they must have passed
    after: tuple[Step, ...] = ()  # they must have ended
    passed: bool = False
    unexplained: Failure | None = None
    ended: threading.Event = field(default_factory=threading.Event)

    def run(self, settings: Sequence[Setting]) -> Failure | None:
        self.machine.active_settings[self.component] = [each for each in settings if each.component == self.component]
        return self.trial(self.machine)

    def upstream(self) -> list[Step]:
        """The steps that this one needs, directly or not, in the order of starting."""
        return list(dict.fromkeys(step for need in self.needs for step in (*need.upstream(), need)))


class Session:
    """Runs the trials. The first machine is a master, and `excluded` are settings that are known to be wrong."""

    def __init__(self, machines: Sequence[Machine], notes: Notes, excluded: Iterable[Setting]) -> None:
        self._machines, self._notes, self._excluded = machines, notes, list(excluded)
        self.trials = Trials(machines[0], [machine.sandbox for machine in machines])
        self._blaming = {name: threading.Lock() for name in machines[0].settings}
        self._excused: list[Setting] = []
        self.passed: set[str] = set()  # the components of the control plane that are left running

    def run(self) -> None:
        for attempt in itertools.count():
            control_plane = self._control_plane(is_first=not attempt)
            steps, proxies = list(control_plane.values()), set[object]()
            for start in range(0, len(self._machines), _MACHINES_AT_ONCE):
                machines = self._machines[start : start + _MACHINES_AT_ONCE]
                steps += [step for machine in machines for step in self._node(machine, control_plane, proxies)]
                self._run_together([step for step in steps if not step.ended.is_set()])
                for machine in machines:
                    machine.stop("kubelet", "kube-proxy", machine.cluster.runtime)
            if not any(self._blame_upstream(step) for step in steps):
                break
        self.passed = {name for name, step in control_plane.items() if step.passed}
        self._record_outcomes(steps)

    def _control_plane(self, *, is_first: bool) -> dict[str, Step]:
        master, trials = self._machines[0], self.trials
        master.stop("kube-controller-manager", "kube-scheduler")
        steps: dict[str, Step] = {}
        for name, trial, need in (
            ("etcd", trials.etcd, None),
            ("kube-apiserver", trials.api_server, "etcd"),
            ("kube-controller-manager", trials.controller_manager, "kube-apiserver"),
            ("kube-scheduler", trials.scheduler, "kube-apiserver"),
        ):
            steps[name] = Step(name, master, name, trial, (steps[need],) if need else ())
            # A failure that this causes does not recur when the trial is repeated, so nothing is blamed for it.
            if is_first and need and not self._lacks_program(steps[name]):
                master.active_settings[name] = self._remaining_settings(steps[name])
                master.start_early(name)
        return steps

    def _node(self, machine: Machine, control_plane: dict[str, Step], proxies: set[object]) -> Iterator[Step]:
        trials, name, api = self.trials, machine.cluster.runtime, control_plane["kube-apiserver"]
        runtime = Step(name, machine, name, trials.docker if name == "docker" else trials.containerd)
        yield runtime
        first: tuple[Step, ...] = ()
        # With no settings of the user's, joining shows all that starting would.
        if machine.settings["kubelet"]:
            first = (Step("kubelet", machine, "kubelet", trials.kubelet, after=(runtime,)),)
            yield from first
        needs = (runtime, api, control_plane["kube-controller-manager"])
        yield Step(_JOINING if first else "kubelet", machine, "kubelet", trials.join, needs, first)
        if (pod := pod_of(machine.plan, "kube-proxy")) and (key := pod.document.rendered.text) not in proxies:
            proxies.add(key)
            yield Step("kube-proxy", machine, "kube-proxy", trials.proxy, (api,))

    def _run_together(self, steps: Collection[Step]) -> None:
        with ThreadPoolExecutor(len(steps)) as pool:
            try:
                for future in [pool.submit(self._run_step, step) for step in steps]:
                    future.result()
            except BaseException:
                for machine in self._machines:
                    machine.sandbox.close()  # which ends every thread
                raise

    def _run_step(self, step: Step) -> None:
        try:
            for earlier in (*step.needs, *step.after):
                earlier.ended.wait()
            if self._reason_to_skip(step):
                return
            if self._remaining_settings(step):
                # Pools mostly share their settings, so one finds the culprits for all.
                with self._blaming[step.component]:
                    blame = self._find_own_culprits(step)
            else:
                blame = self._find_own_culprits(step)
            step.passed, step.unexplained = blame.unexplained is None, blame.unexplained
        finally:
            step.ended.set()

    def _find_own_culprits(self, step: Step) -> Blame:
        absent = [setting for setting in step.machine.settings[step.component] if setting in self._excluded]
        blame = find_culprits(self._remaining_settings(step), step.run, absent)
        self._report(step, blame, lambda setting: step.machine)
        return blame

    def _blame_upstream(self, step: Step) -> bool:
        """Whether a setting of one of the step's dependencies explains its failure. This restarts them."""
        upstream = step.upstream()
        owners = {setting: need.machine for need in upstream for setting in self._remaining_settings(need)}
        if not (step.unexplained and owners) or explain.is_sandbox_limit(step.machine.cluster, step.unexplained):
            return False

        def trial(settings: Sequence[Setting]) -> Failure | None:
            return next(filter(None, (each.run(settings) for each in (*upstream, step))), None)

        blame = find_culprits(list(owners), trial)
        self._report(step, blame, owners.__getitem__)
        return bool(blame.culprits)

    def _report(self, step: Step, blame: Blame, owner: Callable[[Setting], Machine]) -> None:
        self._excluded += [*blame.culprits, *blame.companions]
        for setting, failure in blame.culprits.items():
            subject = setting.component if setting.component == step.component else step.subject
            # Leaving out a setting that may be sound must not make an error of its partner.
            if any(setting.is_related_to(other) for other in self._excused):
                blame.companions.append(setting)
            elif not explain.explain_setting(owner(setting), subject, setting, failure, self._notes):
                self._excused.append(setting)
        for setting in blame.companions:
            self._notes.skip(f"{setting.component}'s {setting}", "it goes with a setting that had to be left out")

    def _remaining_settings(self, step: Step) -> list[Setting]:
        return [setting for setting in step.machine.settings[step.component] if setting not in self._excluded]

    def _reason_to_skip(self, step: Step) -> str | None:
        lacking = (f"it needs {need.subject}" for need in step.needs if not need.passed)
        return self._lacks_program(step) or next(lacking, None)

    def _lacks_program(self, step: Step) -> str | None:
        if step.component not in step.machine.programs:
            return "there is no binary of it"
        if step.component in layout.POD_COMPONENTS and not pod_of(step.machine.plan, step.component):
            return "the manifest tree has no pod of that name"
        return None

    def _record_outcomes(self, steps: Sequence[Step]) -> None:
        failed = set()
        for step in (step for step in steps if not step.passed):
            failed.add(step.subject)
            failure = step.unexplained
            if failure and (finding := explain.explain_pod_failure(step.machine, step.component, failure)):
                self._notes.add(finding)
            elif failure:
                cause = "this computer was too busy" if failure.kind == "overload" else "it cannot run here"
                self._notes.skip(step.subject, f"{cause}: {failure.message}")
            elif step.component in step.machine.programs:  # a missing binary is already noted, with its cure
                self._notes.skip(step.subject, str(self._reason_to_skip(step)))
        self._notes.judged += dict.fromkeys(step.subject for step in steps if step.subject not in {*failed, _JOINING})
