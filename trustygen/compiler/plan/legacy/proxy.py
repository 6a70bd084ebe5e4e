"""kube-proxy for nodes that get none from a tree: the built-in pod, with the static credentials."""

from __future__ import annotations

import copy
from collections.abc import Mapping

from trustygen.compiler import downloads, layout
from trustygen.compiler.plan.defaults import as_arguments, default_flags, gates_flag, with_user_flags
from trustygen.compiler.plan.legacy.pods import read_pod, rewritten
from trustygen.compiler.plan.legacy.versions import (
    PROXY_KUBECONFIG,
    old_flags,
)
from trustygen.compiler.quoting import container_argument
from trustygen.compiler.saltbase.states import ManagedFile, managed_files
from trustygen.compiler.saltbase.tree import open_tree
from trustygen.compiler.spec.model import Cluster
from trustygen.data_folders import data_folder


def built_in_proxy(cluster: Cluster, requests: Mapping[str, str]) -> ManagedFile:
    user = cluster.components["kube-proxy"]
    flags = default_flags(cluster, "kube-proxy") if cluster.kubernetes.is_modern else {}
    flags |= old_flags(cluster, "kube-proxy without a tree")
    flags |= {**gates_flag(cluster, "kube-proxy"), "v": str(user.log_level)}
    image, program = downloads.image_for("kube-proxy", cluster.kubernetes), ["/usr/local/bin/kube-proxy"]
    if not cluster.kubernetes.has_proxy_image and not user.image:
        image, program = f"gcr.io/google_containers/hyperkube:{cluster.kubernetes}", ["/hyperkube", "proxy"]
    arguments = [container_argument(argument) for argument in as_arguments(with_user_flags(flags, user.flags))]
    component = {"image": user.image or image, "arguments": arguments, "config_file": "", "inputs": ""}
    pillar = {"trustygen": {"components": {"kube-proxy": component}}}
    tree = open_tree(data_folder("manifests"))
    (file,) = managed_files(tree, pillar, {"roles": ["kubernetes-pool"]}, (layout.MANIFESTS,), lambda _: requests)

    pod = copy.deepcopy(read_pod(file.rendered))
    spec, container = pod["spec"], pod["spec"]["containers"][0]
    # An old kubelet cannot tell a pod the node's name, which is the host's name anyway.
    container["command"] = [*program, *arguments]
    container.pop("env", None)
    pod["metadata"]["annotations"] = {"scheduler.alpha.kubernetes.io/critical-pod": ""}
    if not cluster.kubernetes.is_modern:
        del spec["priorityClassName"], spec["priority"]
    if not cluster.kubernetes.has_unprivileged_proxy:
        container["securityContext"] = {"privileged": True}
    mounts = {"kubeconfig": PROXY_KUBECONFIG, "xtables-lock": "/run/xtables.lock"}
    container["volumeMounts"] = [{"name": name, "mountPath": path} for name, path in mounts.items()]
    spec["volumes"] = [{"name": name, "hostPath": {"path": path}} for name, path in mounts.items()]
    return rewritten(file, pod)
