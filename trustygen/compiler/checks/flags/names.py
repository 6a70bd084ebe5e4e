"""Checks that a version has each flag, feature gate, admission plugin and configuration key that it is given."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from trustygen.compiler.checks.flags.programs import Program, Setting
from trustygen.compiler.flagtables.catalog import EACH, ConfigKeys, config_keys
from trustygen.compiler.flagtables.history import explain_absence, spelt
from trustygen.compiler.flagtables.table import LOCKED_VALUES, Kind, Table
from trustygen.compiler.flagtables.values import parse_bool, wanted_instead
from trustygen.compiler.known_bad import ordinal
from trustygen.compiler.nested import KeyPath, dotted
from trustygen.findings import Code, Finding, Origin, did_you_mean

UNKNOWN_FLAG = Code(
    "unknown-flag",
    cause="This version of the component has no such flag, and exits when it is given one.",
    cure="Follow the hint: delete it, or use its successor. For a build of your own, run `trustygen learn`.",
)
UNVERIFIED_SETTING = Code(
    "unverified-setting",
    cause="No table from real binaries covers this version, so a flag or gate could not be confirmed.",
    cure="Run `trustygen learn DIR` on that version's binaries and commit flag-tables/, or waive the warning.",
)
UNKNOWN_GATE = Code(
    "unknown-gate",
    cause="This version of the component has no such feature gate, and exits when it is given one.",
    cure="Delete it, or mend its spelling.",
)
LOCKED_GATE = Code(
    "locked-gate",
    cause="The feature gate is locked in this version, and the component exits when it is set the other way.",
    cure="Delete it, or use a version in which it can still be set.",
)
UNKNOWN_PLUGIN = Code(
    "unknown-admission-plugin",
    cause="This version of kube-apiserver has no such admission plugin, and exits when it is named.",
    cure="Delete it, or mend its spelling. Names are separated by commas alone.",
)
PLUGIN_CONFLICT = Code(
    "admission-conflict",
    cause="kube-apiserver exits when its admission flags contradict each other.",
    cure="Mend the lists. trustygen enables NodeRestriction; `enable-admission-plugins: null` drops that.",
)
UNKNOWN_CONFIG_KEY = Code(
    "unknown-config-key",
    cause="The configuration file has no such key. kubelet and kube-proxy ignore it; dockerd refuses to start.",
    cure="Mend its spelling, or delete it.",
)
BAD_CONFIG_VALUE = Code(
    "bad-config-value",
    cause="The component cannot read a value of its configuration file, and would exit.",
    cure="Give a value of the type that the message names.",
)

LEARN_HINT = "`trustygen learn DIR`, on that version's binaries, settles it"

_ENABLE, _DISABLE, _OLD_LIST = "enable-admission-plugins", "disable-admission-plugins", "admission-control"


def check_name(
    program: Program, code: Code, kind: Kind, name: str, origin: Callable[[], Origin | None], *, ours: bool = False
) -> Iterator[Finding]:
    table = program.table
    assert table is not None
    known = name in table.names(kind)
    first_patch = table.since_patch.get(name, 0)
    if known and program.patch >= first_patch and (ours or name not in table.unsure):
        return

    what = f"{kind} {spelt(kind, name)}"
    if known and program.patch < first_patch:
        hint = f"it was added in {program.series}.{first_patch}"
        yield code.error(f"{program}.{program.patch} has no {what}", origin(), hint)
    elif known:
        doubt = "may have no" if kind == "flag" else "may have dropped or locked the"
        yield UNVERIFIED_SETTING.warning(f"{program} {doubt} {what}", origin(), LEARN_HINT)
    elif (absence := explain_absence(program.catalog, table, kind, name)).certain:
        yield code.error(f"{program} has no {what}", origin(), absence.hint)
    else:
        hint = f"{absence.hint.rstrip('?')}{'?' if absence.hint.endswith('?') else ';'} " if absence.hint else ""
        yield code.warning(f"{program} has no {what} that trustygen knows of", origin(), hint + LEARN_HINT)


def check_gates(program: Program, table: Table) -> Iterator[Finding]:
    if not table.gates:
        return
    for name, value, origin in _given_gates(program, table):
        findings = list(check_name(program, UNKNOWN_GATE, "feature gate", name, origin))
        locked = LOCKED_VALUES.get(table.gates.get(name, ""))
        # An older version's behaviour, which the component may be told to emulate, has fewer locks.
        if locked is not None and value is (not locked) and not program.named("emulated-version"):
            message = f"feature gate {name} is locked to {str(locked).lower()} in {program}"
            yield LOCKED_GATE.error(message, origin(), "delete the line")
        else:
            yield from findings


def _given_gates(program: Program, table: Table) -> Iterator[tuple[str, object, Callable[[], Origin | None]]]:
    cluster, component = program.cluster, program.component
    in_spec = cluster.components[component].feature_gates if program.follows_spec else {}

    def spec_origin(name: str) -> Callable[[], Origin | None]:
        return partial(cluster.origin, "components", component, "feature_gates", name)

    for setting in program.named("feature-gates"):
        for item in filter(None, (setting.literal or "").split(",")):
            name, _, text = (part.strip() for part in item.partition("="))
            if "emulated-version" in table.flags:  # these versions name the component that a gate is for
                name = name.removeprefix("kube:")
            value = parse_bool(text)
            yield name, value, spec_origin(name) if name in in_spec and in_spec[name] is value else setting.origin
    if isinstance(gates := program.config.get("featureGates"), Mapping):
        for name, state in gates.items():
            written = program.config_origin("featureGates", name) is not None
            yield name, state, partial(program.config_origin, "featureGates", name) if written else spec_origin(name)


def check_plugins(program: Program, table: Table) -> Iterator[Finding]:
    if not table.plugins:
        return
    for setting in program.named(_ENABLE, _DISABLE, _OLD_LIST):
        for name in _plugins(setting):
            if name != name.strip() and name.strip() in table.plugins:
                message = f"{program} takes the space in {name!r} for a part of the plugin's name"
                yield UNKNOWN_PLUGIN.error(message, setting.origin(), "separate the names by commas alone")
            else:
                yield from check_name(program, UNKNOWN_PLUGIN, "admission plugin", name, setting.origin)
    enabled = {name: setting for setting in program.named(_ENABLE) for name in _plugins(setting)}
    for setting in program.named(_DISABLE):
        for name in sorted(enabled.keys() & _plugins(setting)):
            message = f"admission plugin {name} is both enabled and disabled"
            yield PLUGIN_CONFLICT.error(message, setting.origin(), _drop_ours(enabled[name]))
    if _ENABLE in table.flags and (newer := program.named(_ENABLE, _DISABLE)):
        for setting in program.named(_OLD_LIST):
            message = f"kube-apiserver refuses --{_OLD_LIST} beside --{newer[0].name}"
            yield PLUGIN_CONFLICT.error(message, setting.origin(), f"name the plugins in --{_ENABLE}")


def _plugins(setting: Setting) -> list[str]:
    return [name.strip('"') for name in setting.literal.split(",")] if setting.literal else []


def _drop_ours(setting: Setting) -> str | None:
    return f"trustygen enables it; `{_ENABLE}: null` drops that" if setting.author == "trustygen" else None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


# type -> (its test, what it takes)
_TYPES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "any": (lambda value: True, "anything"),
    "object": (lambda value: isinstance(value, Mapping), "a map"),
    "map": (lambda value: isinstance(value, Mapping), "a map"),
    "list": (lambda value: isinstance(value, list | tuple), "a list"),
    "string": (lambda value: isinstance(value, str), "text"),
    "bool": (lambda value: isinstance(value, bool), "true or false"),
    "integer": (lambda value: _is_number(value) and value % 1 == 0, "a whole number"),
    "number": (_is_number, "a number"),
    "duration": (
        lambda value: isinstance(value, str) and not wanted_instead("duration", value),
        "a duration with its unit, such as 30s",
    ),
}


def check_config(program: Program) -> Iterator[Finding]:
    if program.config:
        known = config_keys(program.component)
        if known.oldest <= ordinal(program.series)[1] <= known.newest:
            yield from check_keys(program, known, program.config, (), ())


def check_keys(
    program: Program, known: ConfigKeys, value: Any, path: KeyPath, pattern: tuple[str, ...]
) -> Iterator[Finding]:
    kind = known.keys[pattern].type if pattern else "object"
    fits, wanted = _TYPES[kind]
    if value is None:
        return
    if not fits(value):
        message = f"{program.component}'s {dotted(path)} takes {wanted}, not {json.dumps(value, default=str)[:80]}"
        hint = "put it in quotes" if kind == "string" and isinstance(value, int | float) else None
        yield BAD_CONFIG_VALUE.error(message, program.config_origin(*path), hint)
    elif kind in ("list", "map"):
        for step, item in enumerate(value) if kind == "list" else value.items():
            yield from check_keys(program, known, item, (*path, step), (*pattern, EACH))
    elif kind == "object":
        minor = ordinal(program.series)[1]
        for name, item in value.items():
            key = known.keys.get((*pattern, name))
            if key and key.since <= minor <= key.until:
                yield from check_keys(program, known, item, (*path, name), (*pattern, name))
            else:
                message = f"{program} has no configuration key {dotted((*path, name))}, and would ignore it"
                hint = _hint_for_key(known, (*pattern, str(name)), minor)
                yield UNKNOWN_CONFIG_KEY.warning(message, program.config_origin(*path, name), hint)


def _hint_for_key(known: ConfigKeys, pattern: tuple[str, ...], minor: int) -> str | None:
    if key := known.keys.get(pattern):
        return f"it was added in 1.{key.since}" if minor < key.since else f"it was removed in 1.{key.until + 1}"
    siblings = [
        path[-1] for path, key in known.keys.items() if path[:-1] == pattern[:-1] and key.since <= minor <= key.until
    ]
    return did_you_mean(pattern[-1], siblings)
