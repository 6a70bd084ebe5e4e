"""Assembles the plan of the master or of one pool."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from trustygen import downloads
from trustygen.emit import settings
from trustygen.emit.jobs import job_files
from trustygen.errors import InputError
from trustygen.findings import Finding
from trustygen.plan.artifacts import plan_artifacts
from trustygen.plan.daemons import node_labels, node_taints, runtime_daemon
from trustygen.plan.jobs import jobs_for
from trustygen.plan.model import Artifact, File, Plan, Pod
from trustygen.plan.modern import modern_recipe
from trustygen.plan.recipe import Recipe
from trustygen.plan.workloads import applies_to, plan_workloads
from trustygen.resources import data_folder
from trustygen.saltbase.tree import Tree, open_tree
from trustygen.spec.model import Cluster
from trustygen.targets import LAST_MINOR_WITH_SALTBASE, Role

_LAST_MINOR_NEEDING_ROUTE_LOCALNET = 25


class Planner:
    """Plans a cluster's groups, doing once what they share.

    A plan leaves out what went wrong, so that the checks can still read the rest: look at `problems` before using it.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.problems: list[Finding] = []

    def plan(self, pool: str | None) -> Plan:
        cluster = self.cluster
        role: Role = "master" if pool is None else "node"
        artifacts = self._artifacts(role)
        recipe = self._recipe(pool, artifacts)
        workloads = plan_workloads(cluster, pool, recipe, self.problems)
        runtime, jobs = runtime_daemon(cluster), jobs_for(role, cluster.runtime)
        files = (
            *settings.script_files(role, recipe.scripts),
            *job_files(cluster.os.init, jobs, cluster.monitor.kill_after),
            settings.release_env({**self._settings(role, pool), **recipe.settings}),
            settings.table("artifacts", ((item.kind, item.digest, *item.urls) for item in artifacts)),
            settings.table("images", recipe.images.items()),
            settings.table("pods", _pod_rows(workloads.pods, recipe)),
            *settings.daemon_files(recipe.kubelet, [a for a in artifacts if a.kind == "kubernetes"]),
            *settings.daemon_files(runtime, [a for a in artifacts if a.kind in ("runtime", "runc")]),
            *recipe.files,
            *workloads.files,
            *(File(f.path, f.content, f.mode, f.origin) for f in cluster.files if applies_to(f, pool)),
        )
        return Plan(
            pool=pool,
            machine_type=(cluster.master if pool is None else cluster.pools[pool]).machine_type,
            labels=node_labels(cluster, pool),
            taints=node_taints(cluster, pool),
            daemons={"kubelet": recipe.kubelet, cluster.runtime: runtime},
            pods=tuple(workloads.pods),
            addons=tuple(workloads.addons),
            jobs=jobs,
            artifacts=artifacts,
            files=files,
        )

    def _artifacts(self, role: Role) -> tuple[Artifact, ...]:
        try:
            return plan_artifacts(self.cluster, role)
        except InputError as error:
            self.problems += error.findings
            return ()

    @cached_property
    def _tree(self) -> Tree:
        return open_tree(self.cluster.manifests or data_folder("manifests"))

    def _recipe(self, pool: str | None, artifacts: tuple[Artifact, ...]) -> Recipe:
        cluster = self.cluster
        if cluster.kubernetes.minor <= LAST_MINOR_WITH_SALTBASE or cluster.master.external:
            from trustygen.plan.legacy.recipe import legacy_recipe

            return legacy_recipe(cluster, pool)
        if self._tree.is_from_kubernetes:
            from trustygen.plan.legacy.versions import tree_too_old

            raise InputError(tree_too_old(cluster))
        digest = next((artifact.digest for artifact in artifacts if artifact.kind == "kubernetes"), "")
        return modern_recipe(cluster, pool, self._tree, digest)

    def _settings(self, role: Role, pool: str | None) -> dict[str, object]:
        cluster, network = self.cluster, self.cluster.network
        return {
            "CLUSTER_NAME": cluster.name,
            "ROLE": role,
            "POOL": pool or "",
            "INIT": cluster.os.init,
            "RUNTIME": cluster.runtime,
            # Empty: the user chose the runtime, so the image's own is never good enough.
            "RUNTIME_MINIMUM": ""
            if cluster.artifacts.runtime
            else downloads.minimum_runtime(cluster.runtime, cluster.kubernetes),
            "KUBERNETES_VERSION": cluster.kubernetes,
            "API_SERVER": cluster.api_server,
            "MASTER_ADDRESS": cluster.master.address,
            "NODE_RANGE": network.nodes,
            "POD_RANGE": network.pods,
            "POD_METADATA_ACCESS": str(network.pod_metadata_access).lower(),
            "KEEP_SWAP": str(_tolerates_swap(cluster)).lower(),
            "ROUTE_LOCALNET": int(cluster.kubernetes.minor <= _LAST_MINOR_NEEDING_ROUTE_LOCALNET),
            **{f"MONITOR_{name.upper()}": value for name, value in vars(cluster.monitor).items()},
            **{f"DEADLINE_{name.upper()}": value for name, value in vars(cluster.deadlines).items()},
        }


def _tolerates_swap(cluster: Cluster) -> bool:
    kubelet = cluster.components["kubelet"]
    return kubelet.config.get("failSwapOn") is False or kubelet.flags.get("fail-swap-on") == ("false",)


def _pod_rows(pods: list[Pod], recipe: Recipe) -> Iterator[tuple[str, ...]]:
    for pod in pods:
        data = pod.document.data
        metadata = data.get("metadata") if isinstance(data, dict) else None
        if isinstance(metadata, dict):  # else the checks refuse it
            health = recipe.health.get(pod.component or "", "-")
            yield str(metadata.get("namespace") or "default"), str(metadata.get("name")), health, pod.path


def plan_group(cluster: Cluster, pool: str | None) -> Plan:
    """One plan, unchecked."""
    planner = Planner(cluster)
    plan = planner.plan(pool)
    if planner.problems:
        raise InputError(*planner.problems)
    return plan
