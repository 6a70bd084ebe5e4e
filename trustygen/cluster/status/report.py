"""Parses a machine's report. Any process on the machine can write it, so the text is untrusted."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple, TypeVar

from trustygen.agent.base.redact import redact
from trustygen.cluster.status.machine_codes import REPORT_UNREADABLE
from trustygen.errors import MachineError

REPORT_FORMAT = 1
STATES = ("booting", "ready", "healing", "failed", "updating", "stopping")
_MOST_LINES, _LONGEST_LINE = 500, 4000
_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Step:
    """A job, a static pod (`pod/NAME`) or the gate. Times are seconds since the boot."""

    name: str
    state: str  # running, done or failed
    started: float | None
    ended: float | None
    code: str | None
    message: str


class Notice(NamedTuple):
    code: str
    message: str


@dataclass(frozen=True)
class Container:
    name: str
    state: str
    restarts: int
    exit_code: int | None  # of the last run that ended
    log: tuple[str, ...] = ()


@dataclass(frozen=True)
class PodReport:
    namespace: str
    name: str
    phase: str
    verdict: str  # ok, waiting, excused or failed
    containers: tuple[Container, ...] = ()
    refusal: str | None = None


@dataclass(frozen=True)
class AddonReport:
    name: str
    state: str  # applied, pending or failed
    message: str
    pods_ready: int = 0
    pods_wanted: int = 0
    pods_message: str = ""  # why the first that is not ready is not


@dataclass(frozen=True)
class JobReport:
    """A service of the user's. Their tasks are steps."""

    name: str
    state: str  # running, waiting or failed
    restarts: int
    message: str


@dataclass(frozen=True)
class BackupReport:
    newest: str | None  # the id of the master's newest backup in the bucket
    time: float  # of that backup; without one, since when the master has been trying
    every: float


@dataclass(frozen=True)
class BackupAnswer:
    """How far the master has come with the last request of `trustygen backup`."""

    request: str
    state: str  # running, swapped, done or failed
    code: str | None
    message: str


@dataclass(frozen=True)
class EtcdReport:
    """The state of etcd, which each of three masters reports while its member serves."""

    name: str
    cluster: str  # etcd's id, which a restore changes
    leader: str | None
    voters: tuple[str, ...]
    learners: tuple[str, ...]
    size_mib: int
    used_mib: int
    quota_mib: int
    is_full: bool


@dataclass(frozen=True)
class DatabaseReport:
    """The room in a master's etcd."""

    size_mib: int
    used_mib: int
    quota_mib: int
    is_full: bool


@dataclass(frozen=True)
class Readiness:
    """Whether the cluster works with the machine, which its gate does not ask."""

    state: str  # ok, waiting or failed
    step: str  # node, or on a master write
    code: str | None
    message: str


@dataclass(frozen=True)
class Report:
    boot_id: str
    release_id: str | None
    role: str
    pool: str | None
    kubernetes_version: str | None
    state: str  # one of STATES
    step: str | None
    code: str | None
    message: str
    time: float  # by the machine's clock
    uptime: float
    heartbeat: float
    secrets_sha256: str | None  # of the secrets that the machine has stored
    steps: tuple[Step, ...]
    warnings: tuple[Notice, ...]
    pods: tuple[PodReport, ...]
    addons: tuple[AddonReport, ...] = ()
    jobs: tuple[JobReport, ...] = ()
    backup: BackupReport | None = None
    backup_answer: BackupAnswer | None = None
    etcd: EtcdReport | None = None
    database: DatabaseReport | None = None
    readiness: Readiness | None = None  # None from an agent that does not judge it

    def failed_update(self, release: str) -> Step | None:
        """The record of an update to this release, or of its secrets alone, that was refused or rolled back."""
        update = next((step for step in self.steps if step.name == "kube-update" and self.state != "updating"), None)
        return update if update and update.state == "failed" and update.message.startswith(release) else None


def parse_report(text: str) -> Report:
    """Parse a report, and skip unknown lines. Raises MachineError unless it is whole and of a known format."""
    lines = [redact(line[:_LONGEST_LINE]).strip() for line in text.strip().split("\n")[:_MOST_LINES]]
    header = re.fullmatch(r"trustygen-report (\d{1,6})", lines[0])
    if header and int(header[1]) > REPORT_FORMAT:
        raise _unreadable(f"has format {header[1]}, and this trustygen reads format {REPORT_FORMAT}: upgrade trustygen")
    if not header or lines[-1] != "end":
        raise _unreadable("is cut short, or was not written by trustygen")

    records = [(kind, rest) for kind, _, rest in (line.partition(" ") for line in lines[1:-1])]
    first = dict(reversed(records))
    state, step, code, message = _fields(first.get("state", ""), 4)
    time, uptime = (_number(word) for word in _fields(first.get("time", ""), 2))
    if state not in STATES or time is None or not first.get("boot"):
        raise _unreadable("lacks its state, time or boot id")
    role, pool = _fields(first.get("role", ""), 2)

    def every(word: str, kind: type[_Record]) -> tuple[_Record, ...]:
        return tuple(_record(kind, rest) for name, rest in records if name == word)

    return Report(
        boot_id=first["boot"],
        release_id=_optional(first.get("release", "")),
        role=role,
        pool=_optional(pool),
        kubernetes_version=_optional(first.get("kubernetes", "")),
        state=state,
        step=_optional(step),
        code=_optional(code),
        message=message,
        time=time,
        uptime=uptime or 0,
        heartbeat=min(_number(first.get("heartbeat", "")) or 30, 3600),
        secrets_sha256=_optional(first.get("stored", "")),
        steps=every("step", Step),
        warnings=tuple(Notice(*_fields(rest, 2)) for kind, rest in records if kind == "warning"),
        pods=_pods(records),
        addons=tuple(_addons(records)),
        jobs=every("job", JobReport),
        backup=next(iter(every("backup", BackupReport)), None),
        backup_answer=next(iter(every("backup-request", BackupAnswer)), None),
        etcd=_etcd(first["etcd"]) if "etcd" in first else None,
        database=_database(sizes) if (sizes := first.get("database") or _fields(first.get("etcd", ""), 6)[5]) else None,
        readiness=next(iter(every("readiness", Readiness)), None),
    )


def _unreadable(reason: str) -> MachineError:
    return MachineError(REPORT_UNREADABLE.error(f"the report {reason}"))


def _fields(text: str, count: int) -> list[str]:
    return (text.split(" ", count - 1) + [""] * count)[:count]


def _optional(word: str) -> str | None:
    return None if word in ("", "-") else word


def _number(word: str) -> float | None:
    return float(word) if re.fullmatch(r"\d{1,11}(\.\d+)?", word) else None


def _integer(word: str) -> int | None:
    return int(word) if re.fullmatch(r"-?\d{1,10}", word) else None


# How a word is read, by the annotation of its field.
_READERS: dict[str, Callable[[str], Any]] = {
    "str": str,
    "str | None": _optional,
    "int": lambda word: _integer(word) or 0,
    "int | None": _integer,
    "float": lambda word: _number(word) or 0,
    "float | None": _number,
}


def _record(kind: type[_Record], text: str) -> _Record:
    """Read a line that has a word for each required field. A last field of text takes the rest of the line."""
    types = [annotation for name, annotation in kind.__annotations__.items() if not hasattr(kind, name)]
    words = _fields(text, len(types) + (types[-1] != "str"))
    return kind(*(_READERS[annotation](word) for annotation, word in zip(types, words, strict=False)))


def _addons(records: list[tuple[str, str]]) -> Iterator[AddonReport]:
    pods = {rest.partition(" ")[0]: rest for kind, rest in records if kind == "addon-pods"}
    for name, state, message in (_fields(rest, 3) for kind, rest in records if kind == "addon"):
        _, ready, wanted, reason = _fields(pods.get(name, ""), 4)
        yield AddonReport(name, state, message, _integer(ready) or 0, _integer(wanted) or 0, reason)


def _etcd(text: str) -> EtcdReport:
    name, cluster, leader, voters, learners, sizes = _fields(text, 6)
    voting, learning = (tuple(filter(_optional, names.split(","))) for names in (voters, learners))
    return EtcdReport(name, cluster, _optional(leader), voting, learning, *astuple(_database(sizes)))


def _database(text: str) -> DatabaseReport:
    *sizes, alarm, _ = _fields(text, 5)
    size_mib, used_mib, quota_mib = (_integer(word) or 0 for word in sizes)
    return DatabaseReport(size_mib, used_mib, quota_mib, alarm == "full")


def _pods(records: list[tuple[str, str]]) -> tuple[PodReport, ...]:
    """A container belongs to the pod above it, and a log line to the container above it."""
    pods: list[PodReport] = []
    for kind, rest in records:
        if kind == "pod":
            pods.append(_record(PodReport, rest))
        elif kind == "refusal" and pods:
            pods[-1] = replace(pods[-1], refusal=rest)
        elif kind == "container" and pods:
            pods[-1] = replace(pods[-1], containers=(*pods[-1].containers, _record(Container, rest)))
        elif kind == "log" and pods and pods[-1].containers:
            *others, last = pods[-1].containers
            pods[-1] = replace(pods[-1], containers=(*others, replace(last, log=(*last.log, rest))))
    return tuple(pods)
