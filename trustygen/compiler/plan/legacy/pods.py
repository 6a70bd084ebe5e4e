"""Edits a rendered pod to apply the settings for which an old template has no variable."""

from __future__ import annotations

import copy
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from trustygen.compiler import downloads, layout
from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.defaults import as_arguments, default_flags, gates_flag, with_user_flags
from trustygen.compiler.plan.document import MALFORMED_MANIFEST, read_documents
from trustygen.compiler.plan.legacy.pillar import shell_arguments
from trustygen.compiler.plan.legacy.versions import NOT_IN_OLD_CLUSTER, PROXY_KUBECONFIG, old_flags
from trustygen.compiler.plan.network import proxy_variables
from trustygen.compiler.plan.state_requests import set_request
from trustygen.compiler.quoting import container_argument, json_text
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.saltbase.standalone import SALT_ROLES
from trustygen.compiler.saltbase.states import ManagedFile, managed_files
from trustygen.compiler.saltbase.tree import open_tree
from trustygen.compiler.spec.model import Cluster
from trustygen.data_folders import data_folder
from trustygen.errors import InputError

_REDIRECTION = re.compile(r"( +1>>\S+ 2>&1)?$")


def component_of(path: str) -> str | None:
    folder, name = posixpath.split(path)
    stem = name.partition(".")[0]
    return stem if folder == layout.MANIFESTS and stem in layout.POD_COMPONENTS else None


@lru_cache(maxsize=64)
def read_pod(rendered: Rendered) -> dict[str, Any]:
    """Parse a rendered pod. Callers share the result, and must not change it."""
    documents = read_documents(rendered)
    pod: Any = documents[0].data if documents else None
    try:
        if isinstance(pod["spec"]["containers"][0], dict):
            return dict(pod)
    except (TypeError, LookupError):
        pass
    raise InputError(MALFORMED_MANIFEST.error("this does not render to a pod with a container", rendered.origin(1)))


def rewritten(file: ManagedFile, pod: dict[str, Any]) -> ManagedFile:
    """The file with `pod` as its content. It stays byte for byte the same where the pod has not changed."""
    if pod == read_pod(file.rendered):
        return file
    return replace(file, rendered=replace(file.rendered, text=json_text(pod), source_lines=(1,)))


def with_settings(cluster: Cluster, file: ManagedFile) -> ManagedFile:
    name = component_of(file.path)
    if name is None:
        return file
    user = cluster.components[name]
    pod = copy.deepcopy(read_pod(file.rendered))
    container = pod["spec"]["containers"][0]
    if user.image:
        container["image"] = user.image
    for resource, amount in (("cpu", user.cpurequest), ("memory", user.memoryrequest)):
        if amount:
            set_request(container, resource, amount)
    if variables := proxy_variables(cluster, name):
        container["env"] = [*(container.get("env") or ()), *variables]
    command = container.get("command") or [""]
    if name == "etcd" and (added := shell_arguments(cluster, name, {"debug": "true"} if user.debug else {})):
        command[-1] = _REDIRECTION.sub(lambda match: f" {added}{match[0]}", command[-1], count=1)
    for flag, values in user.flags.items():
        if not values and re.search(rf"--{re.escape(flag)}(?![\w-])", str(command).replace("_", "-")):
            origin = cluster.origin("components", name, "flags", flag)
            message = f"the tree's own template gives {name} --{flag}, so it cannot be dropped"
            raise InputError(NOT_IN_OLD_CLUSTER.error(message, origin, "give it another value"))
    return rewritten(file, pod)


def liveness_url(file: ManagedFile) -> str | None:
    request = value_at(read_pod(file.rendered)["spec"]["containers"][0], "livenessProbe", "httpGet")
    if not isinstance(value_at(request, "port"), int):
        return None
    return f"{str(request.get('scheme', 'http')).lower()}://127.0.0.1:{request['port']}{request.get('path', '/')}"


def mounted_logs(file: ManagedFile) -> Iterator[str]:
    """Yield the log files that the pod mounts. Docker would make a folder of each that does not exist."""
    yield from re.findall(r"""\bpath["']?\s*:\s*["']?(/var/log/[\w.-]+\.log)\b""", file.rendered.text)


def built_in_proxy(cluster: Cluster, requests: Mapping[str, str]) -> ManagedFile:
    """kube-proxy for nodes that get none from a tree: the built-in pod, with the static credentials."""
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
    (file,) = managed_files(tree, pillar, {"roles": [SALT_ROLES["node"]]}, (layout.MANIFESTS,), lambda _: requests)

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
