"""What `status`, `logs` and `verify` look at: the current folder's kept rehearsal, or else Compute Engine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trustygen.cli.run import Run
from trustygen.errors import InputError

if TYPE_CHECKING:
    from trustygen.cluster.gce.compute import Compute
    from trustygen.cluster.kube.client import KubeClient
    from trustygen.cluster.status.discover import Inventory
    from trustygen.compiler.spec.model import Cluster
    from trustygen.lab.rehearse.kept import Kept


@dataclass(frozen=True)
class Target:
    cluster: Cluster
    secrets: Path
    rehearsal: Kept | None

    def compute(self) -> Compute:
        from trustygen.cluster.gce.compute import compute_for

        return compute_for(self.cluster)

    def machines(self, compute: Compute, named: tuple[str, ...] = ()) -> Inventory:
        from trustygen.cluster.status.discover import Inventory, require_machines

        if self.rehearsal and not (named or self.rehearsal.settings.is_fleet):
            return Inventory(sorted(instance["name"] for instance in compute.instances(fields="name")), [])
        return require_machines(compute, self.cluster, named)

    def kube(self, kubeconfig: Path | None, server: str | None) -> KubeClient:
        from trustygen.cluster.kube.client import KubeClient
        from trustygen.cluster.kube.kubeconfig import BAD_KUBECONFIG

        path = kubeconfig or self.secrets / "admin.kubeconfig"
        try:
            text = path.read_text(errors="replace")
        except OSError as error:
            hint = "name the cluster's secrets folder with --secrets, or a kubeconfig with --kubeconfig"
            raise InputError(BAD_KUBECONFIG.error(f"cannot read {path}: {error.strerror}", hint=hint)) from error
        return KubeClient.from_kubeconfig(text, server, path.parent)


@contextmanager
def target_of(run: Run) -> Iterator[Target]:
    from trustygen.lab.rehearse import kept

    cluster = run.cluster()
    rehearsal = kept.find(Path.cwd())
    if rehearsal is None:
        yield Target(cluster, run.secrets_folder(cluster), None)
        return
    run.progress.note("looking at this folder's kept rehearsal")
    with rehearsal.entered():
        yield Target(rehearsal.localize(cluster), rehearsal.secrets, rehearsal)
