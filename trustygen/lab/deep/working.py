"""The second half of the deep check: it applies the add-ons, and sees whether the cluster then works."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from trustygen.compiler.plan.model import Plan
from trustygen.compiler.plan.planner import Planner
from trustygen.compiler.spec.model import Cluster
from trustygen.lab.deep.budgets import judge_budgets
from trustygen.lab.deep.live import LiveCluster
from trustygen.lab.deep.machine import Machine
from trustygen.lab.deep.nodes import stand_in_nodes
from trustygen.lab.deep.objects import AddonJudge, judge_pods
from trustygen.lab.deep.placement import Placement, hold_cron_jobs, put_quotas_first
from trustygen.lab.deep.references import judge_references
from trustygen.lab.deep.session import Session
from trustygen.lab.deep.verdict import Notes
from trustygen.lab.deep.webhooks import WebhookJudge
from trustygen.lab.deep.workloads import read_workloads

_PLACEMENT = "placement"
_PLACERS = ("kube-controller-manager", "kube-scheduler")


def judge_cluster(
    cluster: Cluster, master: Machine, session: Session, built: Sequence[Plan], keys: Mapping[str, bytes], notes: Notes
) -> None:
    """`keys` hold the throwaway CA."""
    if "kube-apiserver" not in session.passed:
        notes.skip("static pods and add-ons", "they need kube-apiserver")
        return
    api = session.trials.api
    live = LiveCluster(master, api, keys, notes)
    # Pods may go to a pool that was not built, as when `inject` builds one role.
    plans = {plan.group: plan for plan in built} | dict.fromkeys(cluster.masters, master.plan)
    plans |= {group: Planner(cluster).plan(group) for group in cluster.groups if group not in plans}
    addons = AddonJudge(master, api, notes)
    addons.apply_prerequisites()
    with stand_in_nodes(live, plans) as nodes:
        hold_cron_jobs(live)
        put_quotas_first(live)
        addons.judge()
        judge_pods(api, built, notes)
        notes.judged += ("static pods", "add-ons")
        workloads = read_workloads(live)
        if session.passed.issuperset(_PLACERS):
            judge_budgets(live, Placement(live, nodes, plans).judge(workloads))
            notes.judged.append(_PLACEMENT)
        else:
            notes.skip(_PLACEMENT, f"it needs {' and '.join(_PLACERS)}")
    master.stop(*_PLACERS)
    judge_references(live, workloads)
    WebhookJudge(live, workloads, addons.webhooks).judge()
