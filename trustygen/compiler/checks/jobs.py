"""Checks that the init system would read each job as it was meant, and start it when it should.

The graph is that of our upstart jobs or systemd units, with any among the user's files.
"""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import pairwise

from trustygen.compiler.checks.upstart_syntax import (
    Condition,
    Event,
    JobSyntaxError,
    Operation,
    UpstartJob,
    events_in,
    parse_job,
)
from trustygen.compiler.plan.model import File
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Init
from trustygen.data_folders import schema_table
from trustygen.findings import Code, Finding, Origin

BAD_STANZA = Code(
    "bad-stanza",
    cause="A job has a stanza or setting that the init system does not accept. upstart then drops the whole job.",
    cure="Mend the line of the job that the message names.",
)
UNKNOWN_EVENT = Code(
    "unknown-event",
    cause="A job waits for an event or another job that neither the build nor the stock image provides in time.",
    cure="Mend the name. If your image provides it, waive the finding.",
)
JOB_CYCLE = Code(
    "job-cycle",
    cause="Jobs wait for each other in a circle, so they do not all start.",
    cure="Remove one of the dependencies that the message lists.",
)
STARTS_AFTER_FAILURE = Code(
    "starts-after-failure",
    cause="A job that follows a task would also start when that task has failed.",
    cure="With upstart, write `stopped TASK RESULT=ok`. With systemd, name the task in Requires= as well as After=.",
)
JOB_NEVER_READ = Code(
    "job-never-read",
    cause="A job file is for the other init system: Trusty runs upstart, and the other systems run systemd.",
    cure="Write the job for the init system of `os`.",
)

_EMIT = re.compile(rb"initctl\s+emit\s+(?:-\S+\s+)*[\"']?([\w.:-]+)")

JOB_FOLDER = "/etc/init/"

_JOB_EVENTS = ("starting", "started", "stopping", "stopped")
# These have passed when cloud-init writes the job, on a machine's first boot.
_EARLY_EVENTS = ("startup", "virtual-filesystems", "net-device-up")
_STOCK_EVENTS = """all-swaps cloud-config container control-alt-delete dbus deconfiguring-networking failsafe-boot file
    filesystem keyboard-request local-filesystems mounted mounting net-device-down not-container power-status-changed
    remote-filesystems runlevel socket static-network-up unmounted-remote-filesystems"""
_DEVICE_EVENTS = ("*-device-added", "*-device-changed", "*-device-removed")
_STOCK_JOBS = """acpid atd cloud-config cloud-final cloud-init cloud-init-local cloud-init-nonet console cron dbus dmesg
    failsafe hostname hwclock irqbalance kmod mountall network-interface networking procps rc rc-sysinit rcS resolvconf
    rsyslog ssh tty1 udev udevtrigger ufw"""

# The first group is the unit's name, for its own file and for a drop-in.
UNIT_PATH = re.compile(
    r"/(?:etc|lib|usr/lib|usr/local/lib)/systemd/system/"
    r"([^/]+\.(?:service|socket|timer|path|mount|automount|swap|target|slice))(\.d/[^/]+\.conf)?"
)
_HARD_NEEDS = ("Requires", "Requisite", "BindsTo")
_STOCK_SERVICES = r"(systemd-.*|cloud-(init|init-local|config|final)|dbus|networking|rsyslog|ssh|cron)\.service"

# A unit's values by key, each with the file that gives it.
_Unit = dict[str, dict[str, File]]

_UNLESS_KNOWN = {
    BAD_STANZA: "waive this if a newer systemd than 252 has it",
    UNKNOWN_EVENT: "unless your image provides it, the job waits for ever",
}


def check_files(cluster: Cluster, files: Sequence[File]) -> Iterator[Finding]:
    init = cluster.os.init
    jobs = []
    for file in files:
        reader = _reader_of(file.path)
        if reader == init:
            jobs.append(file)
        elif reader and file.origin:
            yield JOB_NEVER_READ.warning(f"{file.path} is for {reader}, but {cluster.os.name} runs {init}", file.origin)
    emitted = frozenset(name.decode() for file in files if file.origin for name in _EMIT.findall(file.content))
    yield from _check_graph(init, tuple(jobs), emitted, tuple(file.origin for file in jobs))


def _reader_of(path: str) -> Init | None:
    if path.startswith(JOB_FOLDER) and path.endswith((".conf", ".override")):
        return "upstart"
    return "systemd" if "/systemd/system/" in path else None


@lru_cache(maxsize=16)
def _check_graph(
    init: Init, files: tuple[File, ...], emitted: frozenset[str], origins: tuple[Origin | None, ...]
) -> tuple[Finding, ...]:
    """Check a set of job files, cached across pools. `origins` is only for the cache key: File's == ignores them."""
    if init == "upstart":
        return tuple(_check_upstart(files, emitted))
    return tuple(_check_systemd(files))


def _check_upstart(files: tuple[File, ...], emitted: frozenset[str]) -> Iterator[Finding]:
    """Check the jobs' syntax, events and order. `emitted` are the events that scripts send with initctl."""
    jobs: dict[str, UpstartJob] = {}
    sources: dict[str, File] = {}
    for file in sorted(files, key=lambda file: file.path.endswith(".override")):
        name = file.path.removeprefix(JOB_FOLDER).rpartition(".")[0]
        try:
            job = parse_job(file.content.decode(errors="replace"))
        except JobSyntaxError as error:
            yield BAD_STANZA.error(f"{file.path}:{error.line}: {error}", file.origin, error.hint)
            job = UpstartJob()
        if name not in jobs or job.start_line:
            job.is_task |= name in jobs and jobs[name].is_task
            jobs[name], sources[name] = job, file
    events = {*_JOB_EVENTS, *_EARLY_EVENTS, *_STOCK_EVENTS.split(), *_DEVICE_EVENTS, *emitted}
    events.update(event for job in jobs.values() for event in job.emits)
    for name, job in jobs.items():
        place = f"{sources[name].path}:{job.start_line}"
        for event in events_in(job.start_on):
            yield from _check_event(event, events, jobs, place, sources[name])
        if job.start_on and not _can_fire(job.start_on, set(_EARLY_EVENTS), set()):
            message = f"{place}: on a machine's first boot, this event has passed before the job is written"
            yield UNKNOWN_EVENT.warning(message, sources[name].origin, "start on `stopped cloud-init` instead")
    yield from _check_job_cycles(jobs, sources)


def _subject(event: Event) -> str | None:
    """The job that an event such as `started X` is about."""
    if event.name not in _JOB_EVENTS:
        return None
    names = [word.removeprefix("JOB=") for word in event.arguments if word.startswith("JOB=") or "=" not in word]
    return names[0] if names else None


def _check_event(
    event: Event, events: set[str], jobs: Mapping[str, UpstartJob], place: str, file: File
) -> Iterator[Finding]:
    subject = _subject(event)
    if subject is None:
        if not any(fnmatchcase(event.name, known) for known in events):
            yield _unknown(
                UNKNOWN_EVENT, f"{place}: nothing known emits the event {event.name}", event.name, events, file
            )
    elif subject not in jobs:
        names = {*jobs, *_STOCK_JOBS.split()}
        if not any(fnmatchcase(name, subject) for name in names):
            yield _unknown(UNKNOWN_EVENT, f"{place}: no job named {subject} is known", subject, names, file)
    elif jobs[subject].is_task:
        hint = f"write `stopped {subject} RESULT=ok`"
        # The third positional argument is RESULT.
        chooses = len(event.arguments) > 2 or any(word.startswith(("RESULT", "EXIT_")) for word in event.arguments)
        if event.name.startswith("stop") and not chooses:
            message = f"{place}: `{event.name} {subject}` also fires when {subject} has failed"
            yield STARTS_AFTER_FAILURE.error(message, file.origin, hint)
        elif event.name == "started":
            message = f"{place}: `started {subject}` fires before it is known whether that task has failed"
            yield STARTS_AFTER_FAILURE.warning(message, file.origin, hint)


def _can_fire(condition: Condition, missed_events: set[str], stuck_jobs: set[str]) -> bool:
    if isinstance(condition, Operation):
        sides = [_can_fire(side, missed_events, stuck_jobs) for side in (condition.left, condition.right)]
        return all(sides) if condition.operator == "and" else any(sides)
    return condition.name not in missed_events and _subject(condition) not in stuck_jobs


def _check_job_cycles(jobs: Mapping[str, UpstartJob], sources: Mapping[str, File]) -> Iterator[Finding]:
    conditions = {name: job.start_on for name, job in jobs.items() if job.start_on}
    stuck = set(conditions)
    while freed := {name for name in stuck if _can_fire(conditions[name], set(), stuck)}:
        stuck -= freed
    waits_for = {name: stuck & {_subject(event) for event in events_in(conditions[name])} for name in stuck}
    for cycle in cycles(sorted(stuck, key=lambda name: (sources[name].origin is None, name)), waits_for):
        yield JOB_CYCLE.error(f"these jobs wait in a cycle: {' -> '.join(cycle)}", sources[cycle[0]].origin)


@cache
def _systemd_settings() -> dict[str, set[str]]:
    table = schema_table("systemd.json")
    shared = table["execution"].split()
    return {
        section: {*keys.split(), *(shared if section in table["executing"] else ())}
        for section, keys in table["sections"].items()
    }


def _check_systemd(files: tuple[File, ...]) -> Iterator[Finding]:
    units: dict[str, _Unit] = {}
    whole: dict[str, File] = {}
    for file in files:
        if match := UNIT_PATH.fullmatch(file.path):
            yield from _read_unit(file, units.setdefault(match[1], defaultdict(dict)))
            if not match[2]:
                whole[match[1]] = file
    for name, file in whole.items():
        runs = any(units[name][key] for key in ("ExecStart", "ExecStop", "SuccessAction"))
        if name.endswith(".service") and file.content and not runs:  # an empty file masks a unit
            yield BAD_STANZA.error(f"{file.path}: a service needs ExecStart=", file.origin)
    for name, unit in units.items():
        yield from _check_needs(name, unit, units)
    yield from _check_unit_cycles(units)


def _read_unit(file: File, unit: _Unit) -> Iterator[Finding]:
    section = None
    for number, line in _unit_lines(file.content.decode("utf-8-sig", "replace")):
        place = f"{file.path}:{number}"
        key, equals, value = (part.strip() for part in line.partition("="))
        if line.startswith("[") and line.endswith("]"):
            section = line[1:-1]
            if section not in _systemd_settings() and not section.startswith("X-"):
                yield _unknown(
                    BAD_STANZA, f"{place}: systemd has no section [{section}]", section, _systemd_settings(), file
                )
        elif section is None or not equals:
            yield BAD_STANZA.error(f"{place}: systemd ignores a line that is not KEY=VALUE in a section", file.origin)
        else:
            unit[key].update(dict.fromkeys(value.split(), file))
            known = _systemd_settings().get(section)
            if known is None or key in known or key.startswith("X-"):
                continue
            message = f"{place}: systemd knows no setting {key} in [{section}], and ignores it"
            if home := next((other for other, keys in _systemd_settings().items() if key in keys), None):
                yield BAD_STANZA.error(message, file.origin, f"it belongs in [{home}]")
            else:
                yield _unknown(BAD_STANZA, message, key, known, file)


def _unit_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield a unit's numbered lines, without comments and with continued lines joined."""
    start, pending = 0, ""
    for number, line in enumerate(map(str.strip, [*text.split("\n"), ""]), 1):
        if line.startswith(("#", ";")):
            continue
        start, pending = start if pending else number, pending + line
        if line.endswith("\\"):
            pending = pending[:-1] + " "
        elif pending:
            yield start, pending.strip()
            pending = ""


def _check_needs(name: str, unit: _Unit, units: Mapping[str, _Unit]) -> Iterator[Finding]:
    needed = {other: file for key in _HARD_NEEDS for other, file in unit[key].items()}
    for other, file in {**unit["After"], **unit["Wants"], **needed}.items():
        if other in units:
            if "oneshot" not in units[other]["Type"] or not name.endswith(".service"):
                continue
            if (other in needed) != (other in unit["After"]) and name not in units[other]["Before"]:
                message = f"{file.path}: {name} also starts when {other} fails"
                yield STARTS_AFTER_FAILURE.warning(message, file.origin, "name it in both Requires= and After=")
        elif other.endswith(".service") and "@" not in other and not re.fullmatch(_STOCK_SERVICES, other):
            message = f"{file.path}: no unit named {other} is known"
            if guess := _misspelling_of(other.removesuffix(".service"), (u.removesuffix(".service") for u in units)):
                yield UNKNOWN_EVENT.error(message, file.origin, f"did you mean {guess}.service?")
            elif other in needed:
                yield UNKNOWN_EVENT.warning(message, file.origin, f"unless your image has it, {name} cannot start")


def _check_unit_cycles(units: Mapping[str, _Unit]) -> Iterator[Finding]:
    waits_for: dict[str, dict[str, File]] = defaultdict(dict)
    for name, unit in units.items():
        waits_for[name].update(unit["After"])
        for other, file in unit["Before"].items():
            waits_for[other][name] = file
    for cycle in cycles(sorted(waits_for), waits_for):
        origins = (waits_for[waiter][awaited].origin for waiter, awaited in pairwise(cycle))
        yield JOB_CYCLE.error(f"these units wait in a cycle: {' -> '.join(cycle)}", next(filter(None, origins), None))


def cycles(names: Iterable[str], waits_for: Mapping[str, Iterable[str]]) -> Iterator[list[str]]:
    """Yield a cycle that starts and ends at each name, unless an earlier cycle holds the name."""
    reported: set[str] = set()
    for name in names:
        if name not in reported and (cycle := _cycle_through(name, waits_for)):
            reported.update(cycle)
            yield cycle


def _cycle_through(start: str, waits_for: Mapping[str, Iterable[str]]) -> list[str] | None:
    """The shortest way from `start` back to itself."""
    routes, seen = [[start]], set()
    for route in routes:
        for name in sorted(waits_for.get(route[-1], ())):
            if name == start:
                return [*route, start]
            if name not in seen:
                seen.add(name)
                routes.append([*route, name])
    return None


def _misspelling_of(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` misspells. The match is strict, as it may be a job of the image's own."""
    by_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), sorted(by_case), n=1, cutoff=0.85)
    return by_case[matches[0]] if matches else None


def _unknown(code: Code, message: str, name: str, known: Iterable[str], file: File) -> Finding:
    """An error if the name is a misspelling, else a warning: the image may know it."""
    if guess := _misspelling_of(name, known):
        return code.error(message, file.origin, f"did you mean {guess}?")
    return code.warning(message, file.origin, _UNLESS_KNOWN[code])
