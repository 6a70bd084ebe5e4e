"""The running cluster that `status`, `logs` and `verify` look at."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trustygen.cluster.gce.compute import GUEST_READ_SECONDS, Compute, compute_for
from trustygen.cluster.kube.client import KubeClient
from trustygen.cluster.kube.kubeconfig import BAD_KUBECONFIG
from trustygen.cluster.secrets.folder import KUBECONFIG
from trustygen.cluster.secrets.store import open_secrets
from trustygen.cluster.status.discover import Inventory, require_machines, take_inventory
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, OperationError, TrustygenError
from trustygen.progress import Progress
from trustygen.text import decode


@dataclass
class Target:
    """A cluster on Compute Engine. The lab has a subclass for a rehearsal."""

    cluster: Cluster
    secrets_folder: Path
    poll_seconds: float = GUEST_READ_SECONDS

    @cached_property
    def compute(self) -> Compute:
        return compute_for(self.cluster)

    def kube(self, kubeconfig: Path | None, server: str | None) -> KubeClient:
        path = kubeconfig or self.secrets_folder / KUBECONFIG
        if not kubeconfig:
            with suppress(TrustygenError):  # this renews it; and it may serve without the rest of the folder
                open_secrets(self.cluster, self.secrets_folder, allow_stale=True)
        try:
            text = decode(path.read_bytes(), "replace")
        except OSError as error:
            hint = "name the cluster's secrets folder with --secrets, or a kubeconfig with --kubeconfig"
            raise InputError(BAD_KUBECONFIG.error(f"cannot read {path}: {error.strerror}", hint=hint)) from error
        return KubeClient.from_kubeconfig(text, server, path.parent)

    def machines(self, named: tuple[str, ...] = ()) -> Inventory:
        """The named machines, or else all of them."""
        return require_machines(self.compute, self.cluster, named)

    def managed_pools(self) -> list[Group]:
        """The pools whose managed groups and health probes can be asked."""
        return list(self.cluster.node_groups.values())

    def expected_nodes(self, progress: Progress) -> list[str]:
        """The names of the machines that should be Nodes, including any that never joined."""
        if not (self.cluster.gce.project and self.cluster.gce.zone):
            return []
        try:
            inventory = take_inventory(self.compute, self.cluster)
        except OperationError as error:
            progress.note(f"machines that have not joined will go unnoticed: {error}")
            return []
        for zone, failure in inventory.unreachable.items():
            progress.note(f"machines in {zone} that have not joined will go unnoticed: {failure}")
        return [*inventory.names, *(status.name for status in inventory.missing)]

    def collector(self, machine: str) -> Callable[[], bytes] | None:
        """A function that returns the output of collect.sh, if commands can be run on the machine."""
        return None
