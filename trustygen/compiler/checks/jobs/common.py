"""What the checks of upstart and of systemd share: their codes, and the search for cycles and misspellings."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping

from trustygen.findings import Code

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


def misspelling_of(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` misspells. The match is strict, as it may be a job of the image's own."""
    by_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), sorted(by_case), n=1, cutoff=0.85)
    return by_case[matches[0]] if matches else None
