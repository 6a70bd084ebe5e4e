"""Resolves the operating system, runtime and Kubernetes version, and refuses combinations that cannot work."""

from __future__ import annotations

from typing import Any

from trustygen.compiler.downloads import pinned_version
from trustygen.compiler.spec.values import Values
from trustygen.compiler.targets import (
    LAST_MINOR_WITH_DOCKER,
    LAST_MINOR_WITH_SALTBASE,
    NEWEST_MINOR,
    OLDEST_MINOR,
    OPERATING_SYSTEMS,
    OperatingSystem,
    Runtime,
    Version,
)
from trustygen.findings import Code

UNSUPPORTED_VERSION = Code(
    "unsupported-version",
    cause="trustygen cannot build this Kubernetes version, or knows no patch release of this minor.",
    cure="Choose a version in the range that the message gives, or write the version in full.",
)
IMPOSSIBLE_TARGET = Code(
    "impossible-target",
    cause="The operating system, the runtime and the Kubernetes version cannot work together.",
    cure="Trusty has only Docker, and Kubernetes 1.23 is the last that can use Docker. Change one of the three.",
)

_DECIDING_KEYS = {("os",), ("runtime",), ("kubernetes",), ("manifests",), ("master",), ("master", "external")}


def resolve_target(values: Values, spec: dict[str, Any], meant: set[Any]) -> tuple[OperatingSystem, Runtime, Version]:
    system = OPERATING_SYSTEMS[spec["os"]]
    runtime: Runtime = spec["runtime"] or system.default_runtime
    default_minor = LAST_MINOR_WITH_DOCKER if runtime == "docker" else system.default_minor
    minor, *patch = map(int, spec["kubernetes"].split(".")[1:]) if spec["kubernetes"] else (default_minor,)
    version = Version(minor, patch[0]) if patch else pinned_version(minor)
    target = system, runtime, version or Version(minor, 0)
    if _DECIDING_KEYS & (values.rejected | meant):
        return target

    if problem := _range_problem(minor, spec):
        values.reject(("kubernetes",), UNSUPPORTED_VERSION.error(problem[0], values.origin("kubernetes"), problem[1]))
    elif conflict := _conflict(*target):
        key, message, hint = conflict
        values.reject((key,), IMPOSSIBLE_TARGET.error(message, values.origin(key), hint))
    elif version is None:
        message = f"no patch release of Kubernetes 1.{minor} is pinned"
        hint = f"write the version in full, such as 1.{minor}.0"
        values.reject(("kubernetes",), UNSUPPORTED_VERSION.error(message, values.origin("kubernetes"), hint))
    return target


def pool_version(values: Values, spec: dict[str, Any], pool: str, master: Version) -> Version | None:
    """The pool's own version of Kubernetes. None if it has the master's, which the master's minor alone means too."""
    at, given = ("pools", pool, "kubernetes"), spec["pools"][pool]["kubernetes"]
    if not given or _DECIDING_KEYS & values.rejected:
        return None
    minor, *patch = map(int, given.split(".")[1:])
    version = Version(minor, patch[0]) if patch else master if minor == master.minor else pinned_version(minor)
    oldest = max(OLDEST_MINOR, master.minor - allowed_skew(master))
    if version == master:
        return None
    if not master.is_modern:
        problem, hint = f"cannot differ from the cluster's before 1.{OLDEST_MINOR}", "delete the line"
    elif not oldest <= minor <= master.minor:
        problem, hint = f"is 1.{minor}, and the master's is {master.series}", f"choose 1.{oldest} to {master.series}"
    elif version is None:
        problem, hint = f"is 1.{minor}, of which no patch release is pinned", "write the version in full"
    elif spec["artifacts"]["kubernetes"]:
        problem, hint = "differs from the cluster's, and artifacts.kubernetes holds only one", "delete one of the two"
    else:
        return version
    values.reject(at, UNSUPPORTED_VERSION.error(f"the Kubernetes of pool {pool} {problem}", values.origin(*at), hint))
    return None


def allowed_skew(master: Version) -> int:
    """The number of minor versions by which a kubelet may trail this API server."""
    return 3 if master.allows_skew_of_three else 2


def _range_problem(minor: int, spec: dict[str, Any]) -> tuple[str, str] | None:
    if minor > NEWEST_MINOR:
        message = f"Kubernetes 1.{minor} is newer than 1.{NEWEST_MINOR}, the last that this trustygen knows"
        return message, "choose an earlier version, or upgrade trustygen"
    has_own_tree = spec["manifests"] and minor <= LAST_MINOR_WITH_SALTBASE
    if minor >= OLDEST_MINOR or (minor >= 1 and (has_own_tree or spec["master"]["external"])):
        return None
    hint = (
        f"1.1 to 1.{LAST_MINOR_WITH_SALTBASE} can be built from their own saltbase tree (manifests), "
        "and nodes from 1.1 on for an existing master (master.external)"
    )
    if OLDEST_MINOR <= minor * 10 <= NEWEST_MINOR:
        hint = f'if a tool turned 1.{minor}0 into a number, write "1.{minor}0"; {hint}'
    return f"Kubernetes 1.{minor} is outside the range of 1.{OLDEST_MINOR} to 1.{NEWEST_MINOR}", hint


def _conflict(system: OperatingSystem, runtime: Runtime, version: Version) -> tuple[str, str, str] | None:
    """The key to change, a message and a hint, if the combination cannot work."""
    only_docker = system.init == "upstart"
    newer_systems = ", ".join(name for name, other in OPERATING_SYSTEMS.items() if other.init == "systemd")
    last = f"1.{LAST_MINOR_WITH_DOCKER}"
    if only_docker and runtime != "docker":
        return "runtime", f"{system.name} has only Docker", f"delete the line, or set os to one of {newer_systems}"
    if runtime == "docker" and not version.supports_docker:
        message = f"Kubernetes {version.series} cannot use Docker: {last} is the last that can"
        if only_docker:
            hint = f"use {last}, or set os to one of {newer_systems}"
            return "kubernetes", f"{message}, and {system.name} has no other runtime", hint
        return "runtime", message, f"delete the line to use containerd, or use Kubernetes {last}"
    if runtime != "docker" and not version.is_modern:
        return "kubernetes", f"Kubernetes {version.series} is built only with Docker", "set os: trusty"
    return None
