"""Runs one of the agent's commands: `agent RELEASE_ROOT COMMAND ARGUMENT...`. lib.sh starts it."""

import os
import sys

from .base.machine import Machine
from .base.records import record_failure
from .base.redact import redact
from .base.system import Failure, Usage, log
from .clients.web import Unreachable
from .jobs import COMMANDS

_EXPLAINED = 90  # as in lib.sh: the job has recorded why it failed


def main(release_root: str, command: str, *arguments: str) -> int:
    machine = Machine(os.environ.get("TRUSTYGEN_ROOT", ""), release_root=release_root)
    try:
        return COMMANDS[command](machine, *arguments) or 0
    except Failure as failure:
        record_failure(machine, failure)
        if command == "install":  # kube-release.sh may still fall back on another release
            print(redact(failure.code + " " + failure.message))
        return _EXPLAINED
    except Unreachable as error:
        log(str(error))
        return 1
    except Usage as usage:
        print("usage: {}".format(usage), file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
