"""Checks that systemd would read each unit as it was meant, and start it when it should."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise

from trustygen.compiler.checks.jobs.common import (
    BAD_STANZA,
    JOB_CYCLE,
    STARTS_AFTER_FAILURE,
    UNKNOWN_EVENT,
    cycles,
    misspelling_of,
)
from trustygen.compiler.plan.model import File
from trustygen.data_folders import schema_table
from trustygen.findings import Finding

# The first group is the unit's name, for its own file and for a drop-in.
UNIT_PATH = re.compile(
    r"/(?:etc|lib|usr/lib|usr/local/lib)/systemd/system/"
    r"([^/]+\.(?:service|socket|timer|path|mount|automount|swap|target|slice))(\.d/[^/]+\.conf)?"
)
_HARD_NEEDS = ("Requires", "Requisite", "BindsTo")
_STOCK_SERVICES = r"(systemd-.*|cloud-(init|init-local|config|final)|dbus|networking|rsyslog|ssh|cron)\.service"

# A unit's values by key, each with the file that gives it.
_Unit = dict[str, dict[str, File]]


@cache
def _settings() -> dict[str, set[str]]:
    table = schema_table("systemd.json")
    shared = table["execution"].split()
    return {
        section: {*keys.split(), *(shared if section in table["executing"] else ())}
        for section, keys in table["sections"].items()
    }


def check_systemd(files: tuple[File, ...]) -> Iterator[Finding]:
    units: dict[str, _Unit] = {}
    whole: dict[str, File] = {}
    for file in files:
        if match := UNIT_PATH.fullmatch(file.path):
            yield from _read(file, units.setdefault(match[1], defaultdict(dict)))
            if not match[2]:
                whole[match[1]] = file
    for name, file in whole.items():
        runs = any(units[name][key] for key in ("ExecStart", "ExecStop", "SuccessAction"))
        if name.endswith(".service") and file.content and not runs:  # an empty file masks a unit
            yield BAD_STANZA.error(f"{file.path}: a service needs ExecStart=", file.origin)
    for name, unit in units.items():
        yield from _check_needs(name, unit, units)
    yield from _check_cycles(units)


def _read(file: File, unit: _Unit) -> Iterator[Finding]:
    section = None
    for number, line in _lines(file.content.decode("utf-8-sig", "replace")):
        place = f"{file.path}:{number}"
        key, equals, value = (part.strip() for part in line.partition("="))
        if line.startswith("[") and line.endswith("]"):
            section = line[1:-1]
            if section not in _settings() and not section.startswith("X-"):
                yield _unknown(f"{place}: systemd has no section [{section}]", section, set(_settings()), file)
        elif section is None or not equals:
            yield BAD_STANZA.error(f"{place}: systemd ignores a line that is not KEY=VALUE in a section", file.origin)
        else:
            unit[key].update(dict.fromkeys(value.split(), file))
            known = _settings().get(section)
            if known is None or key in known or key.startswith("X-"):
                continue
            message = f"{place}: systemd knows no setting {key} in [{section}], and ignores it"
            if home := next((other for other, keys in _settings().items() if key in keys), None):
                yield BAD_STANZA.error(message, file.origin, f"it belongs in [{home}]")
            else:
                yield _unknown(message, key, known, file)


def _lines(text: str) -> Iterator[tuple[int, str]]:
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


def _unknown(message: str, name: str, known: set[str], file: File) -> Finding:
    if guess := misspelling_of(name, known):
        return BAD_STANZA.error(message, file.origin, f"did you mean {guess}?")
    return BAD_STANZA.warning(message, file.origin, "waive this if a newer systemd than 252 has it")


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
            if guess := misspelling_of(other.removesuffix(".service"), (u.removesuffix(".service") for u in units)):
                yield UNKNOWN_EVENT.error(message, file.origin, f"did you mean {guess}.service?")
            elif other in needed:
                yield UNKNOWN_EVENT.warning(message, file.origin, f"unless your image has it, {name} cannot start")


def _check_cycles(units: Mapping[str, _Unit]) -> Iterator[Finding]:
    waits_for: dict[str, dict[str, File]] = defaultdict(dict)
    for name, unit in units.items():
        waits_for[name].update(unit["After"])
        for other, file in unit["Before"].items():
            waits_for[other][name] = file
    for cycle in cycles(sorted(waits_for), waits_for):
        origins = (waits_for[waiter][awaited].origin for waiter, awaited in pairwise(cycle))
        yield JOB_CYCLE.error(f"these units wait in a cycle: {' -> '.join(cycle)}", next(filter(None, origins), None))
