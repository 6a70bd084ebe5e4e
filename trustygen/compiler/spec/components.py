"""The settings under `components`: the cluster's, and each pool's laid over them."""

from __future__ import annotations

from typing import Any

from trustygen.compiler.nested import KeyPath
from trustygen.compiler.spec.model import Component, CoreDns
from trustygen.compiler.spec.values import Values
from trustygen.findings import Code

FLAG_WITHOUT_VALUE = Code(
    "flag-without-value",
    cause="A flag has nothing after its colon. YAML reads that as null, which leaves the flag out.",
    cure='Write true to switch it on, "" to pass it empty, or null to drop our default.',
)

Entry = dict[str, Any]


def cluster_components(values: Values, spec: Entry) -> dict[str, Component]:
    for name, entry in spec["components"].items():
        _warn_of_blank_flags(values, ("components", name), entry)
    return {name: _component(entry, spec["log_level"]) for name, entry in spec["components"].items()}


def pool_components(values: Values, spec: Entry, pool: str) -> dict[str, Component]:
    """The settings of the components that a pool overrides, merged over the cluster's."""
    components = {}
    for name, entry in spec["pools"][pool]["components"].items():
        at = ("pools", pool, "components", name)
        if given := {key: value for key, value in entry.items() if values.locate((*at, key))}:
            _warn_of_blank_flags(values, at, entry)
            components[name] = _component(_merged(spec["components"].get(name, {}), given), spec["log_level"])
    return components


def coredns(entry: Entry) -> CoreDns:
    def distinct(servers: list[str | None] | None) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, servers or ())))

    stubs = {
        domain: distinct(servers) for domain, servers in sorted(entry["stub_domains"].items()) if distinct(servers)
    }
    return CoreDns(entry["replicas"], distinct(entry["upstreams"]), stubs)


def _merged(lower: Entry, upper: Entry) -> Entry:
    """Merge mappings recursively; other values replace. A null is kept, so that it still drops a default."""
    merged = dict(lower)
    for key, value in upper.items():
        both_are_mappings = isinstance(value, dict) and isinstance(lower.get(key), dict)
        merged[key] = _merged(lower[key], value) if both_are_mappings else value
    return merged


def _warn_of_blank_flags(values: Values, at: KeyPath, entry: Entry) -> None:
    for flag in entry.get("flags", ()):
        if (node := values.nodes[(*at, "flags", flag)]).is_blank:
            hint = 'write true to switch it on, "" to pass it empty, or null to drop our default'
            values.findings.append(
                FLAG_WITHOUT_VALUE.warning(f"--{flag} has no value, so it is left out", node.origin, hint)
            )


def _component(entry: Entry, cluster_log_level: int) -> Component:
    return Component(
        cpurequest=entry.get("cpurequest"),
        memoryrequest=entry.get("memoryrequest"),
        log_level=cluster_log_level if entry.get("log_level") is None else entry["log_level"],
        debug=entry.get("debug", False),
        image=entry.get("image"),
        flags={
            flag: tuple(value for value in repeats or () if value is not None)
            for flag, repeats in sorted(entry.get("flags", {}).items())
        },
        feature_gates=dict(sorted(entry.get("feature_gates", {}).items())),
        config=entry.get("config", {}),
    )
