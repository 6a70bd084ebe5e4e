"""gate.sh: waits for the gate's verdict, on which an update decides whether to roll back."""

import contextlib
import os

from ..base.machine import Machine
from ..base.records import plan_restart, started_at
from ..base.redact import redact
from ..base.system import changed_at
from ..clients.containers import runtime_of
from ..clients.init_system import init_system
from ..clients.web import Unreachable
from ..datastore.member import Member
from ..datastore.space import Keeper
from ..health.etcd_version import VersionWatch
from ..health.gate import Gate, Look
from ..health.verdicts import EXCUSED, FAILED, Deadlines, Part

WITHOUT_QUORUM = "TRUSTYGEN_WITHOUT_QUORUM"  # set if etcd had none before the update
_GOOD_LOOKS = 3  # a daemon may answer once before it exits, and kubelet needs a moment to refuse a pod
_MISSED_POD_SECONDS = 30


def print_verdict(machine: Machine) -> int:
    """A failure is printed as `CODE MESSAGE`: at once where waiting cannot help, else at the deadline."""
    gate, etcd_versions, deadlines = Gate(machine, runtime_of(machine)), VersionWatch(machine), Deadlines(machine.clock)
    good_looks, has_restarted_kubelet = 0, False
    while True:
        look = gate.look()
        api = look.pod("kube-apiserver")
        needs_quorum = machine["MASTERS"] and machine.is_updating and not os.environ.get(WITHOUT_QUORUM)
        if needs_quorum and api and api.verdict.state == EXCUSED:
            lack = deadlines.wait("quorum", machine.number("DEADLINE_PODS"), "etcd-no-quorum", "etcd has no quorum")
            look.others.append(Part("pod/etcd", lack))
        deadlines.end_look()
        etcd_versions.observe(look)
        if machine.is_master and machine.is_updating and not machine.is_legacy:
            # An update that raises the quota must be able to write before it ends, and the monitor rests until then.
            with contextlib.suppress(Unreachable):
                Keeper(machine).lift_alarms(Member(machine).status())
        if machine.is_updating and not has_restarted_kubelet and _kubelet_has_missed_a_pod(machine, look):
            has_restarted_kubelet = True
            plan_restart(machine, "kubelet")
            init_system(machine).restart("kubelet")
        failure = look.first(FAILED)
        if failure:
            print(redact(failure.verdict.code + " " + failure.verdict.message))
            return 1
        good_looks = good_looks + 1 if look.passes else 0
        if good_looks == _GOOD_LOOKS:
            return 0
        machine.clock.sleep(1)


def _kubelet_has_missed_a_pod(machine: Machine, look: Look) -> bool:
    """kubelet 1.22 and 1.23 may end a static pod and start its successor only once they are restarted."""
    absent = (state for state in look.pods if not (state.run or state.is_fresh or state.objection))
    written = (changed_at(machine.path(state.pod.manifest)) for state in absent)
    return any(started_at(machine, "kubelet") < at < machine.clock.time() - _MISSED_POD_SECONDS for at in written)
