"""The functions that `trustygen` exports."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from trustygen.emit.bundle import Bundle
from trustygen.emit.dist import write_dist
from trustygen.errors import InputError
from trustygen.findings import Finding, Origin
from trustygen.pipeline import Build, build_spec

__all__ = ["Build", "Bundle", "Finding", "Origin", "build", "check", "stage", "write"]


def build(
    *specs: str | os.PathLike[str], role: Literal["master", "node", "all"] = "all", overrides: Sequence[str] = ()
) -> Build:
    """Check and compile layered spec files, in memory. With none, cluster.yaml is read where present.

    `overrides` are as for --set: "dotted.key=value". Raises InputError, which holds every finding.
    """
    return build_spec([Path(spec) for spec in specs], overrides, role)


def check(*specs: str | os.PathLike[str], overrides: Sequence[str] = ()) -> list[Finding]:
    """Every error and warning that building all roles gives."""
    try:
        return list(build(*specs, overrides=overrides).warnings)
    except InputError as error:
        return list(error.findings)


def write(build: Build, folder: str | os.PathLike[str] = "dist") -> None:
    """Write a build as `trustygen build` does: all of it, or nothing."""
    write_dist(Path(folder), build.bundles)


def stage(build: Build) -> list[str]:
    """Upload a build's releases and local artifacts to its spec's bucket, and return their gs:// addresses."""
    from trustygen.deploy import stage as staging

    return [staged.url for staged in staging.stage(build.bundles)]
