"""The flags and files of the control plane that differ between two builds, each with its line in the spec."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Origin
from trustygen.lab.deep.stored.setup import COMPONENTS, Setup
from trustygen.lab.deep.stored.symptoms import Symptom
from trustygen.text import decode

# The keys of the spec from which a flag's default follows.
_DEFAULTS_FROM = {
    "encryption-provider-config": ("encrypt_secrets",),
    "service-account-issuer": ("network", "domain"),
    "service-cluster-ip-range": ("network", "services"),
    "cluster-cidr": ("network", "pods"),
    "node-cidr-mask-size": ("network", "pod_prefix"),
}


@dataclass(frozen=True)
class Edit:
    """A flag, or with `path` the content of a file that the flag names."""

    component: str
    flag: str
    description: str
    origin: Origin | None
    path: str | None = None

    def undone(self, new: Setup, old: Setup) -> Setup:
        if self.path:
            return replace(new, files={**new.files, self.path: old.files[self.path]})
        return new.with_flag(self.component, self.flag, old.flags(self.component).get(self.flag, ()))


def likely_causes(symptom: Symptom, edits: Iterable[Edit]) -> list[Edit]:
    """The edits that bear on a symptom, or that its message names, the likeliest first."""
    likely = (edit for edit in edits if edit.flag in symptom.flags or f"--{edit.flag}" in symptom.message)
    return sorted(likely, key=lambda edit: (*symptom.flags, edit.flag).index(edit.flag))


def edits_between(cluster: Cluster, old: Setup, new: Setup) -> list[Edit]:
    edits = []
    for component in (name for name in COMPONENTS if name in old.launches and name in new.launches):
        before, after = old.flags(component), new.flags(component)
        for flag in sorted(before | after):
            name = f"{component}'s --{flag}"
            if before.get(flag) != after.get(flag):
                how = "without" if flag not in after else "with the changed" if flag in before else "with"
                origin = _flag_origin(cluster, component, flag, before.get(flag, ()), after.get(flag, ()))
                edits.append(Edit(component, flag, f"{how} {name}", origin))
            for path in (path for path in after.get(flag, ()) if path in old.files and path in new.files):
                if old.files[path][0] != new.files[path][0]:
                    origin = _file_origin(cluster, path, old.files[path][0])
                    edits.append(Edit(component, flag, f"with the changed {path}", origin, path))
    return edits


def settings_as_edits(cluster: Cluster, setup: Setup) -> Iterator[Edit]:
    """The flags that the spec decides, for when the earlier build is not known."""
    for component in COMPONENTS:
        for flag, values in setup.flags(component).items():
            if origin := _own_origin(cluster, component, flag, (), values):
                yield Edit(component, flag, f"with {component}'s --{flag}", origin)


def _flag_origin(
    cluster: Cluster, component: str, flag: str, before: tuple[str, ...], after: tuple[str, ...]
) -> Origin | None:
    """The flag's line. One that has left the spec has none, so the nearest key above it stands in."""
    parents = (("components", component, "flags"), ("components", component), ("components",))
    above = (cluster.origin(*path) for path in parents)
    return _own_origin(cluster, component, flag, before, after) or next(filter(None, above), None)


def _own_origin(
    cluster: Cluster, component: str, flag: str, before: tuple[str, ...], after: tuple[str, ...]
) -> Origin | None:
    paths: list[tuple[str, ...]] = [("components", component, "flags", flag)]
    if flag == "feature-gates":
        gates = sorted(set(",".join(after).split(",")) - set(",".join(before).split(",")))
        paths += [("components", component, "feature_gates", gate.partition("=")[0]) for gate in gates]
    if flag in _DEFAULTS_FROM:
        paths.append(_DEFAULTS_FROM[flag])
    return next(filter(None, (cluster.origin(*path) for path in paths)), None)


def _file_origin(cluster: Cluster, path: str, before: bytes) -> Origin | None:
    """The first changed line of one of the user's files. It has no excerpt, as such files hold keys."""
    file = next((file for file in reversed(cluster.files) if file.path == path and cluster.masters[0].gets(file)), None)
    if not (file and file.origin):
        return None
    old, new = (decode(content, "replace").splitlines() for content in (before, file.content))
    changes = (
        start for action, _, _, start, _ in difflib.SequenceMatcher(None, old, new).get_opcodes() if action != "equal"
    )
    number = min(next(changes, 0), len(new) - 1)
    if file.source:
        return Origin(str(file.source), max(number, 0) + 1)
    with suppress(OSError):  # a block of the spec has the file's own lines
        lines = [line.strip() for line in decode(Path(file.origin.file).read_bytes(), "replace").splitlines()]
        wanted = [line.strip() for line in new]
        for start in range((file.origin.line or 1) - 1, len(lines)) if wanted else ():
            if lines[start : start + len(wanted)] == wanted:
                return Origin(file.origin.file, start + number + 1)
    return file.origin
