"""Builds the imported spec's YAML, recording which kube-env key each value came from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from trustygen.compiler.spec.schema import flow

Path = tuple[str, ...]

_ORDER = ("name", "os", "kubernetes", "gce", "master", "network", "pools", "components", "pillar")
_HEADINGS: dict[Path, str] = {
    ("gce",): "To stage and start nodes, add `bucket`, and `image` with your Trusty image.",
    ("master",): "trustygen builds nodes for this master, and does not manage it.",
    ("components",): "Those of the control plane have no effect while the master is external.",
    ("pillar",): "For a saltbase tree's templates, if you name one under `manifests`.",
}


class RawYaml(str):
    """Text that is already YAML, and is written without quoting."""


@dataclass
class Draft:
    values: dict[Path, Any] = field(default_factory=dict)
    sources: dict[Path, str] = field(default_factory=dict)  # a key of the kube-env, or a remark

    def set(self, path: Path, value: Any, source: str) -> None:
        for other in [other for other in self.values if other[: len(path)] == path or path[: len(other)] == other]:
            if other != path:
                del self.values[other]
        self.values[path], self.sources[path] = value, source

    def lines(self) -> list[tuple[str, str]]:
        """Each line of YAML, with its source."""
        tree: dict[str, Any] = {}
        for path in sorted(self.values, key=lambda path: _ORDER.index(path[0]) if path[0] in _ORDER else len(_ORDER)):
            branch = tree
            for key in path[:-1]:
                branch = branch.setdefault(key, {})
            branch[path[-1]] = path
        return self._lines(tree, ())

    def _lines(self, branch: dict[str, Any], above: Path) -> list[tuple[str, str]]:
        lines = []
        for key, below in branch.items():
            start = f"{'  ' * len(above)}{flow(key)}:"
            if isinstance(below, dict):
                if heading := _HEADINGS.get((*above, key)):
                    lines += [("", ""), (f"# {heading}", "")]
                elif not above:
                    lines.append(("", ""))
                lines += [(start, ""), *self._lines(below, (*above, key))]
            else:
                value, source = self.values[below], self.sources[below]
                lines.append((f"{start} {value if isinstance(value, RawYaml) else flow(value)}  # {source}", source))
        return lines
