"""A kept rehearsal as the cluster that `status`, `logs` and `verify` look at."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from functools import partial

from trustygen.cluster.status.discover import Inventory
from trustygen.cluster.status.evidence import EVIDENCE_MISSING
from trustygen.cluster.status.target import Target
from trustygen.compiler.layout import SCRIPTS
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import OperationError
from trustygen.lab.rehearse.sandbox import SandboxClient
from trustygen.progress import Progress

_COLLECT_SECONDS = 120


class RehearsalTarget(Target):
    """A cluster in a sandbox. Use it inside `sandbox.entered()`."""

    def __init__(self, sandbox: SandboxClient, cluster: Cluster) -> None:
        super().__init__(sandbox.localize(cluster), sandbox.secrets, poll_seconds=0.5)
        self._sandbox = sandbox

    def machines(self, named: tuple[str, ...] = ()) -> Inventory:
        if named or self._sandbox.settings.is_fleet:
            return super().machines(named)
        return Inventory(sorted(instance["name"] for instance in self.compute.instances(fields="name")), [])

    def managed_pools(self) -> list[Group]:
        return []

    def expected_nodes(self, progress: Progress) -> list[str]:
        return self.machines().names

    def collector(self, machine: str) -> Callable[[], bytes]:
        return partial(self._collect, machine)

    def _collect(self, machine: str) -> bytes:
        try:
            done = self._sandbox.run(machine, ["sh", f"{SCRIPTS}/collect.sh"], timeout=_COLLECT_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise OperationError(EVIDENCE_MISSING.error(f"collect.sh took over {_COLLECT_SECONDS} s")) from error
        if done.returncode:
            raise OperationError(EVIDENCE_MISSING.error(f"collect.sh failed: {done.stderr.decode(errors='replace')}"))
        return done.stdout
