"""What job.sh records of each job in this boot: when it started, and how a task ended."""

import os

from .machine import RUN, Job, Machine
from .redact import redact
from .system import Failure, changed_at, log, read_text, remove, write_file

UPDATE_JOB = "kube-update"


class Record:
    """A task is running, done or failed. The state is empty before it has begun."""

    def __init__(self, machine: Machine, name: str) -> None:
        fields = read_text(machine.path(RUN, "steps", name)).strip().split(" ", 3)
        self.name = name
        self.state, self.time, self.code, self.message = fields + [""] * (4 - len(fields))


def record(machine: Machine, name: str, state: str, code: str = "-", message: str = "") -> None:
    line = "{} {} {} {}\n".format(state, int(machine.clock.uptime()), code, " ".join(message.split()))
    write_file(machine.path(RUN, "steps", name), line)


def record_failure(machine: Machine, failure: Failure) -> None:
    """Log it, and put it into the record of the job that this process runs for, if there is one."""
    log("failed [{}]: {}".format(failure.code, redact(failure.message)))
    if os.environ.get("STEP"):
        record(machine, os.environ["STEP"], "failed", failure.code, failure.message)


def note_progress(machine: Machine, message: str) -> None:
    """Say what this process's job waits for, unless an earlier try of it has failed."""
    name = os.environ.get("STEP", "")
    present = Record(machine, name)
    if present.state == "running" and present.message != " ".join(redact(message).split()):
        record(machine, name, "running", "-", redact(message))


def forget_record(machine: Machine, name: str) -> None:
    remove(machine.path(RUN, "steps", name))


def starts(machine: Machine, name: str) -> "list[int]":
    """The uptime at each start of a job."""
    return [int(word) for word in read_text(machine.path(RUN, "starts", name)).split()]


def started_at(machine: Machine, name: str) -> float:
    """The Unix time of a job's last start."""
    return changed_at(machine.path(RUN, "starts", name))


def plan_restart(machine: Machine, name: str, container_id: str = "-") -> None:
    """Note that a job or pod is about to be restarted for no fault of its own."""
    path = machine.path(RUN, "planned", name)
    write_file(path, "{}{} {}\n".format(read_text(path), int(machine.clock.uptime()), container_id))


def planned_restarts(machine: Machine, name: str) -> "list[tuple[int, str]]":
    """The uptime at each, and the container that was stopped."""
    words = read_text(machine.path(RUN, "planned", name)).split()
    return list(zip(map(int, words[::2]), words[1::2]))


def forget(machine: Machine, name: str) -> None:
    forget_record(machine, name)
    remove(machine.path(RUN, "starts", name))


def is_installing(machine: Machine) -> bool:
    """Whether a task that kubelet waits for has begun and not succeeded."""
    return any(Record(machine, job.name).state in ("running", "failed") for job in machine.jobs if job.installs)


def may_start(machine: Machine, job: Job) -> bool:
    """Whether every task before it has succeeded, and every service before it has started."""
    return all(
        starts(machine, name) if machine.job(name).is_service else Record(machine, name).state == "done"
        for name in job.after
    )
