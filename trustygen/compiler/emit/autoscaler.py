"""Describes a pool's nodes to cluster-autoscaler, which must judge them while the pool has none."""

from __future__ import annotations

from trustygen.compiler.plan.daemons import list_setting
from trustygen.compiler.plan.model import Plan


def autoscaler_env_vars(plan: Plan) -> str:
    """Describe a pool's kubelet as NAME=VALUE pairs between semicolons. The text is empty for a master."""
    if plan.group.is_master:
        return ""
    kubelet = plan.daemons["kubelet"]
    reserved = kubelet.config.get("kubeReserved")
    configured = [f"{name}={amount}" for name, amount in reserved.items()] if isinstance(reserved, dict) else []
    values = {
        "os": ["linux"],
        "os_distribution": ["ubuntu"],  # the nearest of those that it knows
        "arch": ["amd64"],
        "node_labels": list_setting(kubelet, "node-labels"),
        # It takes no taint without `=`.
        "node_taints": [
            text if "=" in text else text.replace(":", "=:", 1)
            for text in list_setting(kubelet, "register-with-taints")
        ],
        "kube_reserved": list_setting(kubelet, "kube-reserved") or configured,
    }
    return ";".join(f"{name}={''.join(','.join(items).split())}" for name, items in values.items() if items)
