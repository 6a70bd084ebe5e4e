"""kubelet's command line for an old version, or for a master that is not ours."""

from __future__ import annotations

from dataclasses import replace

from trustygen.compiler import downloads
from trustygen.compiler.plan.daemons import kubelet_daemon, node_labels, node_taints, runtime_endpoint
from trustygen.compiler.plan.defaults import gates_flag, with_user_flags
from trustygen.compiler.plan.legacy.versions import (
    old_flags,
)
from trustygen.compiler.plan.model import Daemon
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster


def legacy_kubelet(cluster: Cluster, group: Group) -> Daemon:
    user, kubernetes = cluster.components["kubelet"], cluster.kubernetes
    rows = [f"kubelet with {cluster.network.mode}"]
    if cluster.master.external:
        rows.append("kubelet of another master")
    if not kubernetes.has_saltbase:
        modern = kubelet_daemon(cluster, group)
        ours = with_user_flags(old_flags(cluster, *rows), {})
        return replace(modern, flags=with_user_flags({}, {**modern.flags, **ours, **user.flags}))

    if group.is_master:
        rows.append("kubelet of the master")
    flags = old_flags(cluster, "kubelet", f"kubelet with {cluster.os.init}", *rows)
    flags |= runtime_endpoint(cluster)
    flags["pod-infra-container-image"] = downloads.image_for("pause", cluster.kubernetes)
    facts = {"hostname-override": "NODE_NAME", "resolv-conf": "RESOLV_CONF"}
    if kubernetes.can_label_node:
        flags["node-labels"] = ",".join(f"{key}={value}" for key, value in sorted(node_labels(cluster, group).items()))
        facts["node-ip"] = "NODE_ADDRESS"
    if kubernetes.can_taint_node and (taints := node_taints(cluster, group)):
        # An old kubelet wants the = even where there is no value.
        flags["register-with-taints"] = ",".join(t if "=" in t else t.replace(":", "=:") for t in taints)
    flags |= {**gates_flag(cluster, "kubelet"), "v": str(user.log_level)}
    facts = {flag: fact for flag, fact in facts.items() if flag not in user.flags}
    return Daemon("kubelet", with_user_flags(flags, user.flags), {}, facts)
