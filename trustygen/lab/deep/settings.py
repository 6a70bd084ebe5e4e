"""The user's settings of a component as separate items, and the cluster with only some of them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from trustygen.compiler.spec.model import Cluster, Component
from trustygen.findings import Origin

_GENERIC_WORDS = frozenset(("file", "config", "path", "dir", "enable", "enabled"))


@dataclass(frozen=True)
class Setting:
    """A flag, a feature gate, or a leaf of the configuration file. Pools that inherit one get equal Settings."""

    component: str
    section: Literal["flags", "feature_gates", "config"]
    path: tuple[str, ...]
    origin: Origin | None
    value: str = field(compare=False)

    def __str__(self) -> str:
        if self.section == "config":
            return ".".join(f'"{key}"' if "." in key else key for key in self.path)
        return f"--{self.path[0]}" if self.section == "flags" else f"the feature gate {self.path[0]}"

    def suspicion(self, words: str) -> int:
        """A score for how clearly a message points at this setting; 0 if not at all."""
        squashed = _squashed(words)
        pieces = [piece for piece in re.findall(r"[\w./:-]{2,}", self.value) if piece.lower() not in ("true", "false")]
        return (
            4 * (len(name := _squashed(self.path[-1])) > 3 and name in squashed)
            + 2 * any(re.search(rf"(?<![\w-]){re.escape(piece)}(?![\w-])", words) for piece in pieces)
            + self.is_mentioned_in(words)
            + any(len(key) > 3 and key in words for key in self.path[:-1])
        )

    def is_mentioned_in(self, words: str) -> bool:
        """Whether a message has the end of this name, as `leaseDuration` for --leader-elect-lease-duration."""
        telling = self._name_parts()[-2:]
        return len("".join(telling)) > 3 and all(part in words.lower() for part in telling)

    def is_related_to(self, other: Setting) -> bool:
        """Whether two settings belong together, as tlsCertFile and tlsPrivateKeyFile, or keys of one section."""
        are_siblings = len(self.path) > 1 and self.path[:-1] == other.path[:-1]
        shared = {*self._name_parts()} & {*other._name_parts()}
        return self.component == other.component and (are_siblings or bool(shared))

    def _name_parts(self) -> list[str]:
        parts = (part.lower() for part in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", self.path[-1]))
        return [part for part in parts if part not in _GENERIC_WORDS]


def settings_of(cluster: Cluster, name: str) -> list[Setting]:
    """The user's settings of a component, sorted so that related ones are adjacent."""
    component = cluster.components[name]
    items: list[tuple[Any, tuple[str, ...], object]] = [
        *(("flags", (flag,), ",".join(values)) for flag, values in component.flags.items()),
        *(("feature_gates", (gate,), on) for gate, on in component.feature_gates.items()),
        *(("config", path, value) for path, value in _leaves(component.config, ())),
    ]
    return [
        Setting(name, section, path, _origin(cluster, ("components", name, section, *path)), str(value))
        for section, path, value in sorted(items, key=lambda item: item[:2])
    ]


def with_only(component: Component, settings: Collection[Setting]) -> Component:
    kept = {(setting.section, setting.path) for setting in settings}
    return replace(
        component,
        flags={flag: values for flag, values in component.flags.items() if ("flags", (flag,)) in kept},
        feature_gates={gate: on for gate, on in component.feature_gates.items() if ("feature_gates", (gate,)) in kept},
        config=_pruned(component.config, (), {path for section, path in kept if section == "config"}),
    )


def named_origin(cluster: Cluster, setting: Setting, words: str) -> Origin | None:
    """The setting's origin, or that of a parent key which the message names instead."""
    for length in range(len(setting.path), 0, -1):
        if re.search(rf"[`'\"]{re.escape(setting.path[length - 1])}[`'\"]", words):
            return _origin(cluster, ("components", setting.component, setting.section, *setting.path[:length]))
    return setting.origin


def _origin(cluster: Cluster, path: tuple[str, ...]) -> Origin | None:
    return next(filter(None, (cluster.origin(*path[:end]) for end in range(len(path), 1, -1))), None)


def _leaves(config: Mapping[str, Any], above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value


def _pruned(config: Mapping[str, Any], above: tuple[str, ...], kept: set[tuple[str, ...]]) -> dict[str, Any]:
    result = {}
    for key, value in config.items():
        if (*above, key) in kept:
            result[key] = value
        elif isinstance(value, Mapping) and (rest := _pruned(value, (*above, key), kept)):
            result[key] = rest
    return result


def _squashed(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())
