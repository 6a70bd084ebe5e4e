"""Each add-on's state, which a pass leaves for the report and for the next pass."""

import json

from ..base.machine import RUN, Machine
from ..base.system import read_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STATES = RUN + "/addons.json"
LEFT_BEHIND = RUN + "/addons-left"
APPLIED, PENDING, FAILED = "applied", "pending", "failed"


def read_states(machine: Machine) -> "list[Any]":
    """Rows with a name, a state and a message. Those of an earlier version's agent lack the other keys."""
    return list(json.loads(read_text(machine.path(STATES)) or "[]"))
