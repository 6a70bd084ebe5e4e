"""The pillar and the grains that kube-up would have written, derived from the spec and its release tarball."""

from __future__ import annotations

import json
import re
import shlex
import tarfile
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from isal import igzip, isal_zlib

from trustygen.compiler import layout
from trustygen.compiler.downloads import KUBERNETES_IMAGES
from trustygen.compiler.plan.defaults import as_arguments, gates_flag, with_user_flags
from trustygen.compiler.plan.legacy.versions import NOT_IN_OLD_CLUSTER, admission_plugins, old_flags
from trustygen.compiler.quoting import container_argument
from trustygen.compiler.saltbase.standalone import SALT_ROLES, TRUSTY_GRAINS
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError

# Set by `rehearse`: no privileged pod runs, and of a tree's pods only the control plane.
REHEARSAL = "trustygen_rehearsal"
ADMIN_USER = "admin"

_ARGUMENT_KEYS = {
    "kube-apiserver": "apiserver_test_args",
    "kube-controller-manager": "controller_manager_test_args",
    "kube-scheduler": "scheduler_test_args",
    "kube-proxy": "kubeproxy_test_args",
}
# Templates read these without a default of their own.
_CONSTANTS = {
    "kube_docker_registry": "gcr.io/google_containers",
    "allow_privileged": True,
    "enable_cluster_dns": "true",
    "dns_replicas": "1",
    "elasticsearch_replicas": "1",
    "federations_domain_map": "",
    "hostname": "127.0.0.1",  # etcd's name, and the address at which it awaits peers
}


class Derived(NamedTuple):
    value: Any
    source: str


def is_rehearsal(cluster: Cluster) -> bool:
    return cluster.pillar.get(REHEARSAL) is True


def derived_pillar(cluster: Cluster) -> dict[str, Derived]:
    network, routes = cluster.network, cluster.network.mode == "routes"
    nodes = sum(max(pool.size or 0, pool.max_size or 0) for pool in cluster.pools.values())
    log_level = cluster.pillar.get("log_level", f"--v={cluster.log_level}")
    return {
        **{key: Derived(value, "a default") for key, value in _CONSTANTS.items()},
        "instance_prefix": Derived(cluster.name, "name"),
        "node_instance_prefix": Derived(layout.pool_base_name(cluster.name, "").rstrip("-"), "name"),
        "kube_uid": Derived(cluster.name, "name"),
        "cluster_cidr": Derived(str(network.pods), "network.pods"),
        "service_cluster_ip_range": Derived(str(network.services), "network.services"),
        "dns_server": Derived(str(network.dns), "network.dns"),
        "dns_domain": Derived(network.domain, "network.domain"),
        "allocate_node_cidrs": Derived(str(routes).lower(), "network.mode"),
        "network_provider": Derived("kubenet" if routes else "cni", "network.mode"),
        # Rounded up, because it is in the API server's command line, and resizing a pool should seldom restart that.
        "num_nodes": Derived(10 ** len(str(max(nodes, 2) - 1)), "the pools' sizes, rounded up to a power of ten"),
        "admission_control": Derived(admission_plugins(cluster.kubernetes.minor), "kubernetes"),
        "log_level": Derived(log_level, "log_level"),
        # From 1.6 on, the scheduler's template forgets the space before this.
        "scheduler_test_log_level": Derived(f" {log_level}", "log_level"),
        **{
            f"{name}_docker_tag": Derived(tag, "artifacts.kubernetes if it is local, else kubernetes")
            for name, tag in _image_tags(cluster).items()
        },
        **{key: Derived(_arguments(cluster, name), f"components.{name}") for name, key in _ARGUMENT_KEYS.items()},
    }


def derived_grains(cluster: Cluster, group: Group) -> dict[str, Derived]:
    # trustygen brings its own jobs, so the trees' states for other systems would change nothing.
    return {
        **{key: Derived(value, "a default") for key, value in TRUSTY_GRAINS.items()},
        "id": Derived(group.resource_name, "name"),
        "roles": Derived([SALT_ROLES[group.role]], "the role"),
        "pool": Derived(group.pool or "", "the pool"),
        "cloud": Derived("gce", "a default"),
        "api_servers": Derived(cluster.api_server.removeprefix("https://"), "master"),
        "advertise_address": Derived(str(group.address or cluster.endpoint.address or ""), "master.address"),
        "kube_user": Derived(ADMIN_USER, "a default"),
    }


def pillar_for(cluster: Cluster) -> dict[str, Any]:
    derived = {key: entry.value for key, entry in derived_pillar(cluster).items()}
    pillar = derived | {key: _in_kube_up_form(key, value) for key, value in cluster.pillar.items()}
    for key in _ARGUMENT_KEYS.values():  # the user's own come last
        pillar[key] = f"{derived[key]} {cluster.pillar.get(key) or ''}".strip()
    pillar["scheduler_test_log_level"] = f" {str(pillar['scheduler_test_log_level']).strip()}"
    return pillar


def grains_for(cluster: Cluster, group: Group) -> dict[str, Any]:
    derived = {key: entry.value for key, entry in derived_grains(cluster, group).items()}
    return derived | {key: _in_kube_up_form(key, value) for key, value in cluster.grains.items()}


def _in_kube_up_form(key: str, value: Any) -> Any:
    """Turn a switch or number into text, as the trees expect. kube-up left only these keys unquoted."""
    if key in ("allow_privileged", "is_systemd", "num_nodes", REHEARSAL) or not isinstance(value, (int, float)):
        return value
    return str(value).lower()


def shell_arguments(cluster: Cluster, name: str, defaults: Mapping[str, str]) -> str:
    """The component's flags, for the end of a pod's `sh -c` line."""
    flags = with_user_flags(defaults, cluster.components[name].flags)
    for flag, values in flags.items():
        if not all(value.isprintable() for value in values):
            message = f"the value of --{flag} has a line break or a control character, which an old pod cannot carry"
            raise InputError(NOT_IN_OLD_CLUSTER.error(message, cluster.origin("components", name, "flags", flag)))
    return container_argument(shlex.join(as_arguments(flags)))


def _arguments(cluster: Cluster, name: str) -> str:
    rows = [name, f"{name} with {cluster.network.mode}"]
    defaults = old_flags(cluster, *rows) | gates_flag(cluster, name)
    if cluster.components[name].log_level != cluster.log_level:
        defaults["v"] = str(cluster.components[name].log_level)
    text = shell_arguments(cluster, name, defaults)
    if name == "kube-proxy":
        # It lands in plain YAML, where these two would end the value. They occur only inside shell quotes.
        return text.replace(": ", ":'' ").replace(" #", " ''#").removesuffix(":") + (
            ":''" if text.endswith(":") else ""
        )
    return json.dumps(text, ensure_ascii=False)[1:-1]  # it lands in a JSON string


def _image_tags(cluster: Cluster) -> dict[str, str]:
    """The tag that machines give each Kubernetes image. A build is offline, so only a local tarball is read."""
    tags = dict.fromkeys(KUBERNETES_IMAGES, str(cluster.kubernetes))
    source = cluster.artifacts.kubernetes
    if source and source.path and source.path.is_file():
        status = source.path.stat()
        tags |= _stated_tags(source.path.absolute(), (status.st_ino, status.st_size, status.st_ctime_ns))
    return tags


@lru_cache(maxsize=4)
def _stated_tags(path: Path, state: tuple[int, int, int]) -> dict[str, str]:
    wanted = {f"{name}.docker_tag": name for name in KUBERNETES_IMAGES}
    tags = {}
    try:
        with path.open("rb") as raw:
            is_gzip = raw.peek(2)[:2] == b"\x1f\x8b"
            stream = igzip.open(raw) if is_gzip else raw  # type: ignore[no-untyped-call]
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                for member in archive:
                    name = wanted.get(member.name.rpartition("/")[2]) if member.isfile() else None
                    if name and (content := archive.extractfile(member)):
                        tags[name] = content.read(200).decode("ascii", "replace").strip()
                    if len(tags) == len(wanted):
                        break
    except (OSError, EOFError, tarfile.TarError, isal_zlib.error):  # type: ignore[misc]
        pass  # the machine that unpacks it says what is wrong with it
    return {name: tag for name, tag in tags.items() if re.fullmatch(r"\w[\w.-]{0,127}", tag, re.ASCII)}
