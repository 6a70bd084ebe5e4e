"""Checks that upstart would read each job, and start it when it should."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from trustygen.compiler.checks.jobs.common import (
    BAD_STANZA,
    JOB_CYCLE,
    STARTS_AFTER_FAILURE,
    UNKNOWN_EVENT,
    cycles,
    misspelling_of,
)
from trustygen.compiler.checks.jobs.upstart_syntax import (
    Condition,
    Event,
    JobSyntaxError,
    Operation,
    UpstartJob,
    events_in,
    parse_job,
)
from trustygen.compiler.plan.model import File
from trustygen.findings import Finding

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


def check_upstart(files: tuple[File, ...], emitted: frozenset[str]) -> Iterator[Finding]:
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
    yield from _check_cycles(jobs, sources)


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
            yield _unknown(f"{place}: nothing known emits the event {event.name}", event.name, events, file)
    elif subject not in jobs:
        names = {*jobs, *_STOCK_JOBS.split()}
        if not any(fnmatchcase(name, subject) for name in names):
            yield _unknown(f"{place}: no job named {subject} is known", subject, names, file)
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


def _unknown(message: str, name: str, known: set[str], file: File) -> Finding:
    if guess := misspelling_of(name, known):
        return UNKNOWN_EVENT.error(message, file.origin, f"did you mean {guess}?")
    return UNKNOWN_EVENT.warning(message, file.origin, "unless your image provides it, the job waits for ever")


def _can_fire(condition: Condition, missed_events: set[str], stuck_jobs: set[str]) -> bool:
    if isinstance(condition, Operation):
        sides = [_can_fire(side, missed_events, stuck_jobs) for side in (condition.left, condition.right)]
        return all(sides) if condition.operator == "and" else any(sides)
    return condition.name not in missed_events and _subject(condition) not in stuck_jobs


def _check_cycles(jobs: Mapping[str, UpstartJob], sources: Mapping[str, File]) -> Iterator[Finding]:
    conditions = {name: job.start_on for name, job in jobs.items() if job.start_on}
    stuck = set(conditions)
    while freed := {name for name in stuck if _can_fire(conditions[name], set(), stuck)}:
        stuck -= freed
    waits_for = {name: stuck & {_subject(event) for event in events_in(conditions[name])} for name in stuck}
    for cycle in cycles(sorted(stuck, key=lambda name: (sources[name].origin is None, name)), waits_for):
        yield JOB_CYCLE.error(f"these jobs wait in a cycle: {' -> '.join(cycle)}", sources[cycle[0]].origin)
