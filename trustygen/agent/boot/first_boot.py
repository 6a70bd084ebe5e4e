"""A first boot flushes its programs and images only once, when kubelet no longer waits for the disk."""

import os

from ..base.machine import STATE, Machine
from ..base.records import Record, starts

_UNFLUSHED = STATE + "/unflushed"  # as in lib.sh
_SECONDS_AFTER_JOINING = 3  # for the first pods to start
_SECONDS_WITHOUT_JOINING = 30


def is_unflushed(machine: Machine) -> bool:
    return os.path.exists(machine.path(_UNFLUSHED))


def flush_when_due(machine: Machine) -> None:
    while is_unflushed(machine):
        join, kubelet, now = Record(machine, "kube-join"), starts(machine, "kubelet"), machine.clock.uptime()
        has_joined = join.state == "done" and now >= int(join.time) + _SECONDS_AFTER_JOINING
        if has_joined or (kubelet and now >= kubelet[0] + _SECONDS_WITHOUT_JOINING):
            machine.call((), "flush_first_boot")
        machine.clock.sleep(1)
