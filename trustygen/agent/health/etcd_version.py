"""Notes which etcd uses the data, as etcd itself tells: by its /version, or by refusing to start."""

import re

from ..base.machine import Machine
from ..base.system import read_bytes
from ..datastore import etcd
from .gate import Look
from .verdicts import OK

_DOWNGRADE = re.compile("cannot be downgraded|invalid downgrade")


class VersionWatch:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._noted_run = ""

    def observe(self, look: Look) -> None:
        machine, state = self._machine, look.pod("etcd")
        if not state or machine.is_legacy or (state.run and state.run == self._noted_run):
            return
        image = etcd.image_in(read_bytes(machine.path(etcd.MANIFEST)))
        if image and state.crash and any(_DOWNGRADE.search(found.log) for found in state.containers):
            etcd.note_refusal(machine, image)
        elif image and state.verdict.state == OK and etcd.note_data_version(machine, image):
            self._noted_run = state.run
