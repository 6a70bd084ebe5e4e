"""Imports kube-env files: checks the result first, then writes the secrets and the spec."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from trustygen.compiler.kubeenv.convert import Conversion
from trustygen.compiler.kubeenv.draft import RawYaml
from trustygen.compiler.kubeenv.read import read_kube_env
from trustygen.compiler.spec.load import read_spec
from trustygen.compiler.targets import Role
from trustygen.errors import InputError
from trustygen.findings import Finding, Origin


@dataclass(frozen=True)
class Imported:
    text: str  # of the spec
    credentials: dict[Role, dict[str, bytes]] = field(repr=False)
    not_carried: dict[str, str]  # each key, and why
    warnings: tuple[Finding, ...]


def convert_kube_envs(files: Sequence[Path], overrides: Sequence[str] = ()) -> Imported:
    """Convert kube-env files to a spec and secrets. Each override, KEY=VALUE, is written into the spec."""
    stated = {key.strip(): value.strip() for key, _, value in (override.partition("=") for override in overrides)}
    conversion = Conversion([read_kube_env(path) for path in files], stated.get("kubernetes"))
    for key, value in stated.items():
        conversion.draft.set(tuple(key.split(".")), RawYaml(value), "--set")
    lines = [
        ("# Imported from kube-env. Each comment says where its value came from.", ""),
        ("# The credentials are in the secrets folder.", ""),
        *conversion.draft.lines(),
    ]
    not_carried = dict(sorted(conversion.not_carried.items()))
    text = "".join(f"{line}\n" for line, _ in lines) + "\n# Not carried over:\n"
    text += "".join(f"#   {' '.join(key.split())}: {' '.join(why.split())}\n" for key, why in not_carried.items())
    _check(text, [source.partition(" ")[0] for _, source in lines], conversion)
    return Imported(text, conversion.credentials, not_carried, tuple(conversion.warnings))


def _check(text: str, sources: list[str], conversion: Conversion) -> None:
    """Validate the generated spec, and report each error at the kube-env key that its value came from."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cluster.yaml")
        path.write_bytes(text.encode(errors="replace"))
        _, findings = read_spec([path])

    def at_its_key(finding: Finding) -> Finding:
        line = (finding.origin.line if finding.origin else None) or 0
        key = sources[line - 1] if 0 < line <= len(sources) else ""
        if key in conversion.values:
            return replace(finding, message=f"{key}: {finding.message}", origin=conversion.values[key].origin)
        return replace(finding, origin=Origin(key) if key == "--set" else None)

    if errors := [at_its_key(finding) for finding in findings if finding.severity == "error"]:
        raise InputError(*errors)
