"""When the add-ons get a pass: in the task kube-addons at each boot and update, and from the monitor in between."""

import json
import re

from ..base.machine import RUN, Machine
from ..base.records import Record
from ..base.system import Failure, log, remove, run, try_lock, write_file
from ..clients.kube import Api
from ..clients.web import Unreachable
from .addon_states import APPLIED, PENDING, STATES, read_states
from .applier import PRUNING, Pass, listed_addons

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_TASK = "kube-addons"
_BY_AN_ADDON = re.compile("webhook|AdmissionPolicy")
_QUICK_PASSES = 3  # enough for a new definition to be served
_SECONDS, _UNSETTLED_SECONDS, _PENDING_SECONDS, _TICK_SECONDS = 120, 30, 10, 5
_LONGEST_PASS_SECONDS = 600


def install(machine: Machine, leads: bool) -> None:
    """Only our own add-ons can fail the task, and so roll an update back. The monitor goes on with the user's."""
    clock = machine.clock
    if not read_states(machine):
        rows = [
            {"name": each.name, "state": PENDING, "message": "", "digest": ""} for each in listed_addons(machine)[0]
        ]
        write_file(machine.path(STATES), json.dumps(rows))
    while not _api_is_ready(machine):
        clock.sleep(0.3)  # the gate says why, if it never is
    limit, passes = clock.uptime() + machine.number("DEADLINE_PODS"), 0
    while True:
        try:
            attempt = Pass(machine, True, leads)
            attempt.run()
        except Unreachable as error:
            message, may_pass = "the API server does not take the add-ons: {}".format(error), True
        else:
            ours = [(addon.name, each) for addon in attempt.addons if not addon.is_users for each in addon.problems]
            ours = [
                (name, each) for name, each in ours if each.subject != PRUNING and not _BY_AN_ADDON.search(str(each))
            ]
            message = "; ".join("{}: {}".format(*each) for each in ours)
            may_pass, passes = all(problem.may_pass for _, problem in ours), passes + 1
            lacks_kind = any("no matches for" in str(each) for addon in attempt.addons for each in addon.problems)
            if not ours and (passes >= _QUICK_PASSES or not lacks_kind):
                return
        if message and not (may_pass and clock.uptime() < limit):
            raise Failure("addons-failed", message[:2000])
        clock.sleep(0.5)


def keep(machine: Machine) -> None:
    """keep-addons.sh: one pass of upkeep. It is a process of its own, as large add-ons would swell the monitor."""
    lock = try_lock(machine.path(RUN, "locks", _TASK))  # as job.sh takes it
    if lock is None:
        return
    try:
        attempt = Pass(machine, False, True) if _api_is_ready(machine) else None
        # Only after the reading: an update that has begun meanwhile may have changed half of the files.
        if attempt is None or machine.is_updating or machine.paused_until:
            return
        if attempt.is_superseded:
            write_file(machine.path(STATES), "[]")
        else:
            attempt.run()
    except (Failure, Unreachable) as error:
        log("cannot keep the add-ons: {}".format(error))
    finally:
        lock.close()


def keep_for_ever(machine: Machine, leads: "Callable[[], bool]") -> None:
    """The monitor's chore. Of three masters only the leader keeps the add-ons, and reports on them."""
    clock = machine.clock
    last = clock.uptime()
    while True:
        clock.sleep(_TICK_SECONDS)
        if machine.is_updating or Record(machine, _TASK).state != "done":
            last = clock.uptime()
        elif not leads():
            remove(machine.path(STATES))
        elif not machine.paused_until and clock.uptime() - last >= _seconds_between(machine):
            run(machine.script("keep-addons.sh"), _LONGEST_PASS_SECONDS, capture=False)
            last = clock.uptime()


def _seconds_between(machine: Machine) -> float:
    rows = read_states(machine)
    if any(row["state"] == PENDING for row in rows):
        return _PENDING_SECONDS
    if not rows or any(row["state"] != APPLIED or row.get("pods", [0, 0, ""])[2] for row in rows):
        return _UNSETTLED_SECONDS
    return float("inf") if machine.is_legacy else _SECONDS


def _api_is_ready(machine: Machine) -> bool:
    return Api.as_admin(machine).answers("/healthz" if machine.is_legacy else "/readyz")
