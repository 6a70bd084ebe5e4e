"""Keeps the monitor from restarting anything for a while. It goes on judging and reporting."""

import re

from ..base.machine import PAUSED, Machine
from ..base.system import Usage, remove, write_file

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


def pause(machine: Machine, *arguments: str) -> None:
    match = re.match(r"([1-9]\d{0,5})([smh]?)\Z", " ".join(arguments))
    if arguments == ("off",):
        remove(machine.path(PAUSED))
        print("the monitor restarts things again")
    elif match:
        seconds = int(match.group(1)) * _UNITS[match.group(2)]
        write_file(machine.path(PAUSED), "{}\n".format(int(machine.clock.uptime()) + seconds))
        print("the monitor restarts nothing for {} s".format(seconds))
    else:
        raise Usage("pause.sh DURATION|off    for example 90s, 15m or 2h")
