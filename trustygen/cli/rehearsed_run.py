"""A command's Run under `rehearse run`: its spec, secrets and cloud are the kept rehearsal's."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import click

from trustygen.cli.run import Run
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.model import Cluster
from trustygen.lab.rehearse.kept import SandboxClient
from trustygen.lab.rehearse.rehearsal import build_for


@dataclass(kw_only=True)
class RehearsedRun(Run):
    sandbox: SandboxClient
    in_sandbox: ExitStack  # holds `sandbox.entered()`

    def __post_init__(self) -> None:
        if self.secrets_option:
            raise click.UsageError("a rehearsal has its own secrets; leave out --secrets")
        self._typed = self.spec_files, self.overrides
        if not self.spec_files:
            settings = self.sandbox.settings
            self.spec_files = tuple(map(Path, settings.spec_files))
            self.overrides = (*settings.overrides, *self.overrides)

    def cluster(self) -> Cluster:
        return self.sandbox.localize(super().cluster())

    def build(self, role: str = "all") -> Build:

        # Another version's binaries may have to be fetched, and the sandbox has no route out.
        self.in_sandbox.close()
        try:
            return build_for(self.sandbox, super().build(role).cluster, role=role, progress=self.progress)
        finally:
            self.in_sandbox.enter_context(self.sandbox.entered())

    def secrets_folder(self, cluster: Cluster) -> Path:
        return self.sandbox.secrets

    def command(self, *words: str) -> str:
        as_typed = Run(*self._typed, None, self.format, self.strict, self.dry_run)
        return as_typed.command("rehearse", "run", "--", *words)
