"""The serial console, which only root can write to, and which the Compute API shows."""

import os

from .machine import Machine
from .system import log


def write_to_console(machine: Machine, lines: "list[str]") -> None:
    device = machine.path("/dev/ttyS0" if os.path.exists(machine.path("/dev/ttyS0")) else "/dev/console")
    unwritten = [("".join(line + "\n" for line in lines)).encode()]

    def write() -> bool:
        try:
            unwritten[0] = unwritten[0][os.write(descriptor, unwritten[0]) :]
        except BlockingIOError:
            return False
        return not unwritten[0]

    try:
        # Without blocking: a console that nobody reads must not hold the agent.
        descriptor = os.open(device, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            machine.clock.wait_until(5, write)
        finally:
            os.close(descriptor)
    except OSError as error:
        log("cannot write to {}: {}".format(device, error.strerror))
