"""Real binaries, where TRUSTYGEN_TEST_BINARIES names a folder of 1.N/bin; and plans to check."""

import os
from pathlib import Path

import pytest

from tests.output import plan_of
from trustygen.compiler.checks.flags import check as flags
from trustygen.compiler.spec.load import read_spec
from trustygen.findings import has_errors, in_reading_order
from trustygen.lab.learn.binary import Binary

_ROOT = os.environ.get("TRUSTYGEN_TEST_BINARIES")
REASON = "needs real binaries: set TRUSTYGEN_TEST_BINARIES to a folder of 1.N/bin"


def minors(oldest=17):
    """Parameters for each minor that has binaries, or one that skips."""
    found = sorted(int(path.parent.name[2:]) for path in Path(_ROOT).glob("1.*/bin")) if _ROOT else []
    skipped = [pytest.param(0, marks=pytest.mark.skip(reason=REASON))]
    return [minor for minor in found if minor >= oldest] or skipped


def binary(minor, component):
    paths = sorted(Path(_ROOT).glob(f"{f'1.{minor}' if minor else '*'}/bin/{component}")) if _ROOT else []
    if not paths:
        pytest.skip(REASON)
    return Binary(paths[0])


def cluster_of(*overrides):
    cluster, findings = read_spec((), overrides)
    assert not has_errors(findings), findings
    return cluster


def findings_of(*overrides):
    """What the flag checks say of the current folder's spec."""
    cluster = cluster_of(*overrides)
    plans = [plan_of(cluster, pool) for pool in (None, *cluster.pools)]
    return in_reading_order(finding for plan in plans for finding in flags.check_plan(cluster, plan))
