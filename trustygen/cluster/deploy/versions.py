"""Which versions may be applied to a running cluster: of Kubernetes, and of trustygen itself."""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.target import allowed_skew
from trustygen.compiler.targets import Version
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, Origin
from trustygen.version import __version__

WRONG_TRUSTYGEN = Code(
    "wrong-trustygen",
    cause="The spec's `requires` does not allow this version of trustygen, which might build other releases.",
    cure="Install a version that it allows, or change `requires` and read `trustygen diff`.",
)
DOWNGRADE = Code(
    "downgrade",
    cause="The master runs a newer Kubernetes than the spec names, and an older one may not read its data.",
    cure="Name the running version, or a newer one.",
)
SKIPPED_MINOR = Code(
    "skipped-minor",
    cause="Kubernetes supports upgrades of the master by one minor version at a time.",
    cure="Run `trustygen upgrade`, which goes through each minor version in turn.",
)
NODE_NEWER = Code(
    "node-newer-than-master",
    cause="A node may not run a newer minor version of Kubernetes than its master.",
    cure="Upgrade the master first.",
)
NODE_TOO_OLD = Code(
    "node-too-old",
    cause="The new master would be further ahead of some nodes than Kubernetes supports.",
    cure="Finish replacing the nodes at the master's present version first.",
)


def require_trustygen(cluster: Cluster) -> None:
    if cluster.requires and not SpecifierSet(cluster.requires).contains(__version__, prereleases=True):
        message = f"this spec requires trustygen {cluster.requires}, and this is {__version__}"
        raise InputError(WRONG_TRUSTYGEN.error(message, cluster.origin("requires"), "install a version that it allows"))


def parse_version(text: str) -> Version | None:
    """Parse v1.34.4, or v1-34-4 as a label spells it."""
    match = re.fullmatch(r"v1[-.](\d+)[-.](\d+)", text)
    return Version(int(match[1]), int(match[2])) if match else None


def check_master_change(cluster: Cluster, running: Version | None) -> Iterator[Finding]:
    return check_master_step(running, cluster.kubernetes, cluster.origin("kubernetes"))


def check_master_step(running: Version | None, wanted: Version, origin: Origin | None) -> Iterator[Finding]:
    if running and wanted < running:
        message = f"the master runs {running}, and cannot go back to {wanted}"
        yield DOWNGRADE.error(message, origin, f'set kubernetes: "{running.number}"')
    elif running and wanted.minor > running.minor + 1:
        message = f"the master runs {running}, and cannot skip to {wanted}"
        hint = f'`trustygen upgrade` goes through each minor; or go to "1.{running.minor + 1}" first'
        yield SKIPPED_MINOR.error(message, origin, hint)


def check_node_change(cluster: Cluster, master: Version | None) -> Iterator[Finding]:
    if master and cluster.kubernetes.minor > master.minor:
        message = f"a node of {cluster.kubernetes} would be newer than the master, which runs {master}"
        yield NODE_NEWER.error(message, cluster.origin("kubernetes"), "upgrade the master first")


def check_nodes_keep_up(
    pool: str, running: Version | None, wanted: Version, origin: Origin | None
) -> Iterator[Finding]:
    if running and wanted.minor - running.minor > allowed_skew(wanted):
        message = f"nodes of the pool {pool} still run {running}, too far behind a master of {wanted}"
        yield NODE_TOO_OLD.error(message, origin, "finish the earlier upgrade first")
