"""Chooses what `status`, `logs` and `verify` look at: the current folder's kept rehearsal, or else Compute Engine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trustygen.cli.run import Run
from trustygen.cluster.status.target import Target
from trustygen.lab.rehearse.sandbox import find_sandbox
from trustygen.lab.rehearse.target import RehearsalTarget


@contextmanager
def target_of(run: Run) -> Iterator[Target]:
    cluster = run.cluster()
    sandbox = find_sandbox(Path.cwd())
    if sandbox is None:
        yield Target(cluster, run.secrets_folder(cluster))
        return
    run.progress.note("looking at this folder's kept rehearsal")
    with sandbox.entered():
        yield RehearsalTarget(sandbox, cluster)
