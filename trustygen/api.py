"""The functions that `trustygen` exports."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from trustygen.artifacts.renderer import RealRenderer
from trustygen.compiler.emit.dist import write_dist
from trustygen.compiler.pipeline import Build, build_spec
from trustygen.errors import InputError
from trustygen.findings import Finding
from trustygen.lab.deep.verdict import Verdict


def build(
    *specs: str | os.PathLike[str], role: Literal["master", "node", "all"] = "all", overrides: Sequence[str] = ()
) -> Build:
    """Check and compile layered spec files, in memory. With none, cluster.yaml is read where present.

    `overrides` are as for --set: "dotted.key=value". Raises InputError, which holds every finding; and
    OperationError if a chart, Helm or kustomize cannot be had.
    """
    return build_spec([Path(spec) for spec in specs], overrides, role, renderer=RealRenderer())


def check(*specs: str | os.PathLike[str], overrides: Sequence[str] = ()) -> list[Finding]:
    """Every error and warning that building all roles gives."""
    try:
        return list(build(*specs, overrides=overrides).warnings)
    except InputError as error:
        return list(error.findings)


def deep_check(build: Build, binaries: str | os.PathLike[str] | None = None, *, fetch: bool = True) -> Verdict:
    """Have the real components judge a build, as `check --deep` does. Mistakes are findings, and raise nothing.

    Raises OperationError where it cannot run at all, as when binaries are missing and `fetch` is false.
    """
    from trustygen.lab.deep.check import check_build

    return check_build(build, None if binaries is None else Path(binaries), may_fetch=fetch)


def write(build: Build, folder: str | os.PathLike[str] = "dist") -> None:
    """Write a build as `trustygen build` does: all of it, or nothing."""
    write_dist(Path(folder), build.cluster, build.bundles)


def stage(build: Build) -> list[str]:
    """Upload a build's releases and local artifacts to its spec's bucket, and return their gs:// addresses."""
    from trustygen.cluster.deploy import stage as staging

    return [staged.url for staged in staging.stage(build.bundles)]


def init_secrets(build: Build, folder: str | os.PathLike[str] | None = None) -> None:
    """Make the cluster's secrets, as `trustygen secrets init` does. The default folder is the spec's."""
    from trustygen.cluster.secrets import store

    store.init_secrets(build.cluster, _secrets_folder(build, folder))


def add_secret(build: Build, name: str, content: bytes, folder: str | os.PathLike[str] | None = None) -> None:
    """Store or replace the secret that `files[].secret` calls `name`, as `trustygen secrets add` does."""
    from trustygen.cluster.secrets import user

    user.add_secret(build.cluster, _secrets_folder(build, folder), name, content)


def remove_secret(build: Build, name: str, folder: str | os.PathLike[str] | None = None) -> None:
    """Delete a stored secret, as `trustygen secrets remove` does."""
    from trustygen.cluster.secrets import user

    user.remove_secret(build.cluster, _secrets_folder(build, folder), name)


def _secrets_folder(build: Build, folder: str | os.PathLike[str] | None) -> Path:
    return build.cluster.secrets_folder if folder is None else Path(folder)
