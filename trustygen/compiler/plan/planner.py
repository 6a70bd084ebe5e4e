"""Assembles the plan of one group."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from trustygen.compiler import layout
from trustygen.compiler.plan.artifacts import plan_artifacts, with_prepared_files
from trustygen.compiler.plan.compute_engine import feature_files
from trustygen.compiler.plan.daemons import node_labels, runtime_daemon
from trustygen.compiler.plan.inputs import UserFiles
from trustygen.compiler.plan.jobs import built_in_jobs, job_table
from trustygen.compiler.plan.legacy.recipe import legacy_recipe
from trustygen.compiler.plan.legacy.versions import tree_too_old
from trustygen.compiler.plan.model import Artifact, File, Plan, Recipe, SecretFile
from trustygen.compiler.plan.modern import modern_recipe
from trustygen.compiler.plan.network import cni_config, proxy_environment
from trustygen.compiler.plan.settings import machine_settings
from trustygen.compiler.plan.state_requests import hidden_pillar_requests, unknown_states
from trustygen.compiler.plan.user_jobs import ordered_jobs
from trustygen.compiler.plan.workloads import plan_workloads
from trustygen.compiler.saltbase.tree import Tree, open_tree
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.data_folders import data_folder
from trustygen.errors import InputError, collecting
from trustygen.findings import Finding, has_errors


class Planner:
    """Plans a cluster's groups, doing once what they share.

    A plan leaves out what went wrong, so that the checks can still read the rest: look at `problems` before using it.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.problems: list[Finding] = []

    def plan(self, group: Group) -> Plan:
        cluster = self.cluster.as_seen_by(group)
        files = [file for file in cluster.files if group.gets(file)]
        user_files = UserFiles(files)
        artifacts: tuple[Artifact, ...] = ()
        with collecting(self.problems):
            artifacts = plan_artifacts(cluster, group.role)
        recipe = self._recipe(cluster, group, artifacts)
        workloads = plan_workloads(cluster, group, recipe, user_files, self.problems)
        self.problems += hidden_pillar_requests(cluster, recipe.managed)
        daemons = {
            daemon.component: replace(daemon, environment=proxy_environment(cluster))
            for daemon in (recipe.kubelet, runtime_daemon(cluster))
        }
        addon_paths = [addon.path for addon in workloads.addons if addon.path]
        jobs = built_in_jobs(group.role, cluster.runtime)
        with collecting(self.problems):
            jobs = ordered_jobs(cluster, group)
        plain_files = [File(f.path, f.content, f.mode, f.origin) for f in files if not f.secret]
        plan = Plan(
            group=group,
            labels=node_labels(cluster, group),
            daemons=daemons,
            pods=tuple(workloads.pods),
            addon_files=tuple(workloads.addons),
            jobs=job_table(cluster, jobs, daemons, addon_paths, user_files),
            artifacts=artifacts,
            images=recipe.images,
            settings={**machine_settings(cluster, group, daemons, workloads.pods), **recipe.settings},
            cni=cni_config(cluster),
            configs=recipe.configs,
            files=(*recipe.files, *workloads.files, *feature_files(cluster, group), *plain_files),
            secret_files=tuple(SecretFile(f.secret, f.path, f.mode, f.origin) for f in files if f.secret),
            host=cluster.host,
        )
        if cluster.artifacts.prepared:
            return with_prepared_files(cluster, plan, self.problems)
        return plan

    def check_state_names(self) -> None:
        """Adds to `problems` each name under `components` that is neither ours nor a state of the tree."""
        cluster = self.cluster
        self._check_states(("components",), cluster.components, cluster.groups)
        for group in cluster.node_groups.values():
            self._check_states((*group.spec_path, "components"), cluster.pool_of(group).components, [group])

    def _check_states(self, at: tuple[str, ...], components: Iterable[str], groups: Iterable[Group]) -> None:
        if names := sorted(set(components) - {*layout.COMPONENTS, "coredns"}):
            recipes = [self._recipe(self.cluster.as_seen_by(group), group, ()) for group in groups]
            files = [file for recipe in recipes for file in recipe.managed]
            self.problems += unknown_states(self.cluster, at, names, files)

    @cached_property
    def _tree(self) -> Tree:
        return open_tree(self.cluster.manifests or data_folder("manifests"))

    def _recipe(self, cluster: Cluster, group: Group, artifacts: tuple[Artifact, ...]) -> Recipe:
        if cluster.kubernetes.has_saltbase or cluster.master.external:
            return legacy_recipe(cluster, group)
        if self._tree.is_from_kubernetes:
            raise InputError(tree_too_old(cluster))
        digest = next((artifact.digest for artifact in artifacts if artifact.kind == "kubernetes"), "")
        return modern_recipe(cluster, group, self._tree, digest)


def plan_group(cluster: Cluster, group: Group) -> Plan:
    """Plan one group without running the checks."""
    planner = Planner(cluster)
    plan = planner.plan(group)
    if has_errors(planner.problems):
        raise InputError(*planner.problems)
    return plan
