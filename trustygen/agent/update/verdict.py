"""gate.sh: waits for the gate's verdict, on which an update decides whether to roll back. It restarts nothing."""

import contextlib
import os

from ..base.machine import Machine
from ..base.redact import redact
from ..clients.containers import runtime_of
from ..clients.web import Unreachable
from ..datastore.member import Member
from ..datastore.space import Keeper
from ..health.etcd_version import VersionWatch
from ..health.gate import Gate
from ..health.verdicts import EXCUSED, FAILED, Deadlines, Part

WITHOUT_QUORUM = "TRUSTYGEN_WITHOUT_QUORUM"  # set if etcd had none before the update
_GOOD_LOOKS = 3  # a daemon may answer once before it exits, and kubelet needs a moment to refuse a pod


def print_verdict(machine: Machine) -> int:
    """A failure is printed as `CODE MESSAGE`: at once where waiting cannot help, else at the deadline."""
    gate, etcd_versions, deadlines = Gate(machine, runtime_of(machine)), VersionWatch(machine), Deadlines(machine.clock)
    good_looks = 0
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
        failure = look.first(FAILED)
        if failure:
            print(redact(failure.verdict.code + " " + failure.verdict.message))
            return 1
        good_looks = good_looks + 1 if look.passes else 0
        if good_looks == _GOOD_LOOKS:
            return 0
        machine.clock.sleep(1)
