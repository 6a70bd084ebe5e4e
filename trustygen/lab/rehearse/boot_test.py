"""The test that `trustygen rehearse` runs: boot the machines, then verify their cluster."""

from __future__ import annotations

from trustygen.cluster.verify.verification import Verification
from trustygen.lab.rehearse.observer import Observer
from trustygen.lab.rehearse.rehearsal import MASTER, NODE, Rehearsal, statuses_of, wait_until_ready
from trustygen.progress import Progress

_LEAST_VERIFY_SECONDS = 60


def boot(rehearsal: Rehearsal, observer: Observer, timeout: float, progress: Progress) -> None:
    """Make the machines, and wait until they are ready. The observer has their statuses, also after a failure."""
    sandbox = rehearsal.sandbox
    if sandbox.settings.is_fleet:
        try:
            rehearsal.up(timeout, progress)
        finally:
            for status in statuses_of(sandbox):
                observer(status)
        observer.passed("up")
        return
    rehearsal.stage()
    observer.passed("staged")
    for machine in (MASTER, NODE):
        rehearsal.add(machine)
        rehearsal.inject(machine)
        sandbox.power_on(machine)
    observer.passed("powered-on")
    wait_until_ready(sandbox, (MASTER, NODE), timeout=timeout, on_change=observer)


def verify_booted(rehearsal: Rehearsal, observer: Observer, timeout: float, progress: Progress) -> Verification | None:
    """Test the cluster in what the boot left of `timeout`. Without add-ons, only wait for its Nodes and return None."""
    least = _LEAST_VERIFY_SECONDS * rehearsal.sandbox.settings.slowdown
    time_left = max(least, timeout - max(observer.milestones.values()))
    if rehearsal.can_verify:
        return rehearsal.verify(list(observer.statuses), timeout=time_left, progress=progress)
    for machine in observer.statuses:
        rehearsal.wait_for_node(machine, time_left)
    return None
