"""upstart and systemd behind one interface."""

import os
import re
from abc import ABCMeta, abstractmethod

from ..base.machine import UPDATING, Machine
from ..base.system import run

_QUERY_SECONDS = 30
JOB_FOLDERS = ("/etc/init/", "/etc/systemd/")
_TARGET = "trustygen.target"


class InitSystem(metaclass=ABCMeta):
    @abstractmethod
    def main_pid(self, job: str) -> "int | None":
        """The job's main process, if it has one."""

    @abstractmethod
    def start(self, job: str) -> None:
        """Start the job, and do not wait for it."""

    @abstractmethod
    def stop(self, job: str) -> None:
        """Returns when the job has ended. It gets SIGKILL after monitor.kill_after seconds."""

    @abstractmethod
    def restart(self, job: str) -> None:
        """Start a service afresh from its present job file, whatever state it was in."""

    @abstractmethod
    def reload(self) -> None:
        """Read the job files again."""

    @abstractmethod
    def is_shutting_down(self) -> bool: ...

    def enable_jobs(self, machine: Machine, have_changed: bool) -> None:
        """Have the jobs of the installed release start, in this boot and in later ones."""
        if have_changed:
            self.reload()

    def restart_in_turn(self, job: str) -> None:
        """End a service, which starts again once what it waits for is done."""
        self.stop(job)


class Upstart(InitSystem):
    def main_pid(self, job: str) -> "int | None":
        return _pid(r"\A.*, process (\d+)", run(["initctl", "status", job], _QUERY_SECONDS).output)

    def start(self, job: str) -> None:
        run(["initctl", "start", "--no-wait", job], _QUERY_SECONDS)

    def stop(self, job: str) -> None:
        run(["initctl", "stop", job])

    def restart(self, job: str) -> None:
        # upstart's own restart keeps the old job file, and fails on a stopped job.
        self.stop(job)
        run(["initctl", "start", job])

    def reload(self) -> None:
        run(["initctl", "reload-configuration"], _QUERY_SECONDS)

    def is_shutting_down(self) -> bool:
        return run(["runlevel"], _QUERY_SECONDS).output.split()[-1:] in (["0"], ["6"])


class Systemd(InitSystem):
    def main_pid(self, job: str) -> "int | None":
        return _pid(r"MainPID=([1-9]\d*)", self._systemctl(job, "show", "--property", "MainPID"))

    def start(self, job: str) -> None:
        self._systemctl(job, "start", "--no-block")

    def stop(self, job: str) -> None:
        self._systemctl(job, "stop")
        self._systemctl(job, "reset-failed")

    def restart(self, job: str) -> None:
        self._systemctl(job, "reset-failed")
        self._systemctl(job, "restart")

    def reload(self) -> None:
        run(["systemctl", "daemon-reload"], _QUERY_SECONDS)

    def is_shutting_down(self) -> bool:
        return run(["systemctl", "is-system-running"], _QUERY_SECONDS).output.strip() == "stopping"

    def enable_jobs(self, machine: Machine, have_changed: bool) -> None:
        link = machine.path("/etc/systemd/system/multi-user.target.wants", _TARGET)
        if not os.path.islink(link):
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink("../" + _TARGET, link)
        if have_changed:
            self.reload()
        if have_changed and not os.path.exists(machine.path(UPDATING)):  # an update starts new jobs itself, in turn
            run(["systemctl", "start", "--no-block", _TARGET], _QUERY_SECONDS)

    def restart_in_turn(self, job: str) -> None:
        self._systemctl(job, "restart", "--no-block")

    def _systemctl(self, job: str, *arguments: str) -> str:
        return run(["systemctl"] + list(arguments) + [job + ".service"]).output


def init_system(machine: Machine) -> InitSystem:
    return Upstart() if machine["INIT"] == "upstart" else Systemd()


def _pid(pattern: str, text: str) -> "int | None":
    match = re.search(pattern, text)
    return int(match.group(1)) if match else None
