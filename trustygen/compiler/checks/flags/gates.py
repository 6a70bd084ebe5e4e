"""Checks feature gates, wherever they are given, and admission plugins."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from trustygen.compiler.checks.flags.names import check_name
from trustygen.compiler.checks.flags.programs import Program, Setting
from trustygen.compiler.flagtables.table import LOCKED_VALUES, Table
from trustygen.compiler.flagtables.values import parse_bool
from trustygen.findings import Code, Finding, Origin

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

_ENABLE, _DISABLE, _OLD_LIST = "enable-admission-plugins", "disable-admission-plugins", "admission-control"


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
