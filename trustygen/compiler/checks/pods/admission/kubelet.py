"""A static pod as admission sees it, and lookups of kubelet's effective settings."""

from __future__ import annotations

from typing import Any, NamedTuple

from trustygen.compiler.checks.pods.rules import Object
from trustygen.compiler.plan.daemons import list_setting
from trustygen.compiler.plan.model import Daemon, Pod
from trustygen.compiler.targets import Version

_PREDICATES = {"NodeAffinity": "MatchNodeSelector", "NodePorts": "PodFitsHostPorts"}


class Candidate(NamedTuple):
    """A well-formed static pod."""

    pod: Pod
    data: Object

    @property
    def name(self) -> str:
        metadata = self.data["metadata"]
        return f"{metadata.get('namespace') or 'default'}/{metadata['name']}"

    @property
    def spec(self) -> Object:
        spec: Object = self.data["spec"]
        return spec


def reason(name: str, kubernetes: Version) -> str:
    """kubelet's name for a rejection, followed by the predicate's name in versions that log that."""
    return f"{name} ({_PREDICATES[name]})" if kubernetes.names_scheduler_predicates else name


def setting(kubelet: Daemon, flag: str, key: str) -> Any:
    """The flag's last value, else the value of `key` in the configuration file."""
    values = kubelet.flags.get(flag)
    return values[-1] if values else kubelet.config.get(key)


def pairs(kubelet: Daemon, flag: str, key: str, sign: str = "=") -> dict[str, str] | None:
    """A map from the flag if it is set, else from the configuration file. None if neither sets it."""
    if kubelet.flags.get(flag):
        parted = (item.partition(sign) for item in list_setting(kubelet, flag, key))
        return {name.strip(): value.strip() for name, _, value in parted}
    configured = kubelet.config.get(key)
    return {str(name): str(value) for name, value in configured.items()} if isinstance(configured, dict) else None


def gate(kubelet: Daemon, name: str, *, default: bool) -> bool:
    """Whether a feature gate is on: by the flag, else by the configuration file, else by default."""
    for flag in ("feature-gates", ""):
        if (value := (pairs(kubelet, flag, "featureGates") or {}).get(name)) is not None:
            return value.lower() in ("1", "t", "true")
    return default
