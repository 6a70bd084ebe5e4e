"""Finds the feature gates that a binary's help leaves out, and which of them are locked."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping

from trustygen.compiler.flagtables.table import LOCKED_OFF, LOCKED_ON, SETTABLE
from trustygen.lab.learn.binary import STOP, Binary
from trustygen.lab.learn.helptext import listed_gates

_NO_SUCH_GATE = "NoSuchGate"
_NO_SUCH_FILE = f"{os.devnull}/absent"
_UNKNOWN = re.compile(r"unrecognized (?:feature gate|key): (\w+)|feature gate (\w+) to \w+, feature is PreAlpha")
_LOCKED = re.compile(r"cannot set feature gate (\w+) to \w+, feature is locked to (true|false)")


def gate_stop(binary: Binary, flags: Mapping[str, str]) -> tuple[str, ...] | None:
    """Arguments that end this binary after it has looked at its gates and before it does anything."""
    stops: list[tuple[str, ...]] = [(STOP,), ("--version",)]
    if binary.name == "kubelet" and "config" in flags:
        stops.append((f"--config={_NO_SUCH_FILE}",))
    if binary.name == "kube-proxy" and "write-config-to" in flags:
        stops.append((f"--write-config-to={os.devnull}", f"--kubeconfig={_NO_SUCH_FILE}"))
    return next((stop for stop in stops if gate_refusals(binary, stop, {_NO_SUCH_GATE: True})), None)


def gate_refusals(binary: Binary, stop: tuple[str, ...], settings: Mapping[str, bool]) -> dict[str, str | None]:
    """Each refused gate: None if it is unknown, else its locked state."""
    refused: dict[str, str | None] = {}
    while left := [f"{name}={str(value).lower()}" for name, value in settings.items() if name not in refused]:
        output = binary.ask(f"--feature-gates={','.join(left)}", *stop)
        found: dict[str, str | None] = {unknown or unborn: None for unknown, unborn in _UNKNOWN.findall(output)}
        found.update({name: LOCKED_ON if value == "true" else LOCKED_OFF for name, value in _LOCKED.findall(output)})
        if found.keys() <= refused.keys():
            break
        refused.update(found)
    return refused


def probe_gates(binary: Binary, help_text: str, flags: Mapping[str, str], candidates: Iterable[str]) -> dict[str, str]:
    gates = listed_gates(help_text)
    stop = gate_stop(binary, flags) if "feature-gates" in flags else None
    if stop is None:
        return gates
    gates = {**dict.fromkeys(binary.may_know(candidates), SETTABLE), **gates}
    for value in (True, False):
        unlocked = {name: value for name, state in gates.items() if not state.startswith("locked")}
        for name, state in gate_refusals(binary, stop, unlocked).items():
            if state:
                gates[name] = state
            else:
                gates.pop(name, None)
    return gates
