"""Checks the job graph as the init system will read it: our jobs, with any among the user's files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from trustygen.compiler.checks.jobs.common import JOB_NEVER_READ
from trustygen.compiler.checks.jobs.systemd import check_systemd
from trustygen.compiler.checks.jobs.upstart import check_upstart
from trustygen.compiler.plan.model import File
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Init
from trustygen.findings import Finding, Origin

_EMIT = re.compile(rb"initctl\s+emit\s+(?:-\S+\s+)*[\"']?([\w.:-]+)")


def check_files(cluster: Cluster, files: Sequence[File]) -> Iterator[Finding]:
    init = cluster.os.init
    jobs = []
    for file in files:
        reader = _reader_of(file.path)
        if reader == init:
            jobs.append(file)
        elif reader and file.origin:
            yield JOB_NEVER_READ.warning(f"{file.path} is for {reader}, but {cluster.os.name} runs {init}", file.origin)
    emitted = frozenset(name.decode() for file in files if file.origin for name in _EMIT.findall(file.content))
    yield from _check(init, tuple(jobs), emitted, tuple(file.origin for file in jobs))


def _reader_of(path: str) -> Init | None:
    if path.startswith("/etc/init/") and path.endswith((".conf", ".override")):
        return "upstart"
    return "systemd" if "/systemd/system/" in path else None


@lru_cache(maxsize=16)
def _check(
    init: Init, files: tuple[File, ...], emitted: frozenset[str], origins: tuple[Origin | None, ...]
) -> tuple[Finding, ...]:
    """Check a set of job files, cached across pools. `origins` is only for the cache key: File's == ignores them."""
    if init == "upstart":
        return tuple(check_upstart(files, emitted))
    return tuple(check_systemd(files))
