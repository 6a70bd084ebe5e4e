"""The variables of release.env, from which a machine's scripts and agent take every path, port and threshold."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from trustygen.compiler import downloads, known_bad
from trustygen.compiler.plan.daemons import kubelet_root, pause_image, runtime_root, runtime_socket
from trustygen.compiler.plan.defaults import api_for, local_api
from trustygen.compiler.plan.identity import identity_settings
from trustygen.compiler.plan.images import etcd_container
from trustygen.compiler.plan.metrics import metrics_settings
from trustygen.compiler.plan.model import Daemon, Pod
from trustygen.compiler.plan.network import cni_settings, proxy_exceptions, reserved_ports
from trustygen.compiler.plan.registry_login import login_settings
from trustygen.compiler.plan.reservations import reserved_by_default
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

_RUNTIME_PROGRAMS = {"docker": ("docker",), "containerd": ("containerd", "runc")}
_ETCD_DEFAULT_QUOTA = 2 * 2**30


def machine_settings(
    cluster: Cluster, group: Group, daemons: Mapping[str, Daemon], pods: Sequence[Pod]
) -> dict[str, object]:
    network, runtime = cluster.network, daemons[cluster.runtime]
    # Both are empty when the user chose the runtime: the image's own is then never used.
    minimum, below = (
        ("", "") if cluster.artifacts.runtime else downloads.runtime_range(cluster.runtime, cluster.kubernetes)
    )
    return {
        "CLUSTER_NAME": cluster.name,
        "ROLE": group.role,
        "POOL": group.pool or "",
        "INIT": cluster.os.init,
        "RUNTIME": cluster.runtime,
        "RUNTIME_MINIMUM": minimum,
        "RUNTIME_BELOW": below,
        "RUNTIME_FAULTS": _runtime_faults(cluster),
        "RUNTIME_SOCKET": runtime_socket(runtime),
        "RUNTIME_ROOT": runtime_root(runtime),
        **({"DIRECT_IMPORT": True} if cluster.artifacts.prepared and _has_default_snapshotter(runtime) else {}),
        "PAUSE_IMAGE": pause_image(cluster, daemons),
        "KUBERNETES_VERSION": cluster.kubernetes,
        "API_SERVER": api_for(cluster, group),
        "LOCAL_API": local_api(cluster) if group.is_master else "",
        "MASTER_ADDRESS": group.address or cluster.endpoint.address or "",
        "NODE_RANGE": network.nodes,
        "POD_RANGE": network.pods,
        "POD_METADATA_ACCESS": network.pod_metadata_access,
        "ROUTE_LOCALNET": int(cluster.kubernetes.needs_route_localnet),
        "RESERVED_PORTS": reserved_ports(cluster, group, daemons["kubelet"]),
        "MODULES": " ".join(cluster.host.modules),
        "PROXY_URL": cluster.host.proxy.url if cluster.host.proxy else "",
        "PROXY_EXCEPT": proxy_exceptions(cluster),
        "ENCRYPT_SECRETS": group.is_master and cluster.encrypt_secrets,
        **identity_settings(cluster, group),
        **({"LOCAL_SSDS": group.options.local_ssds} if group.options.local_ssds else {}),
        **({"CLOUD_PROVIDER": "external"} if cluster.cloud_provider == "external" else {}),
        **_backup_settings(cluster, group),
        **_member_settings(cluster, group),
        **_etcd_upgrade_settings(pods),
        **metrics_settings(cluster, group),
        **login_settings(cluster),
        **cni_settings(cluster, daemons),
        **_kubelet_settings(daemons["kubelet"]),
        **{f"MONITOR_{name.upper()}": value for name, value in vars(cluster.monitor).items()},
        **{f"DEADLINE_{name.upper()}": value for name, value in vars(cluster.deadlines).items()},
    }


def _has_default_snapshotter(runtime: Daemon) -> bool:
    """Another one would need the layer that a mirror's direct import leaves out. An imported file might name one."""

    def keys_of(value: object) -> Iterator[str]:
        for key, inner in value.items() if isinstance(value, Mapping) else ():
            yield from (str(key), *keys_of(inner))

    return runtime.component == "containerd" and not any(
        key == "imports" or "snapshot" in key for key in keys_of(runtime.config)
    )


def _runtime_faults(cluster: Cluster) -> str:
    """A word PROGRAM,FROM,BELOW,ID for each range of versions that makes an image's own runtime give way to the pin."""
    if cluster.artifacts.runtime or cluster.artifacts.runtime_stands_in:
        return ""
    faults = known_bad.faults_of(*_RUNTIME_PROGRAMS[cluster.runtime])
    return " ".join(",".join((fault.program, *span, fault.id)) for fault in faults for span in fault.ranges)


def _etcd_upgrade_settings(pods: Sequence[Pod]) -> dict[str, object]:
    found = etcd_container(pods)
    version = known_bad.etcd_version(found[0]) if found else None
    least = known_bad.etcd_upgrades_from(version) if version else None
    return {"ETCD_UPGRADES_FROM": least} if least else {}


def _backup_settings(cluster: Cluster, group: Group) -> dict[str, object]:
    backup = cluster.backup if group.is_master else None
    return {"BACKUP_EVERY": backup.every, "BACKUP_KEEP": backup.keep} if backup else {}


def _member_settings(cluster: Cluster, group: Group) -> dict[str, object]:
    if not group.is_master:
        return {}
    quota = (cluster.components["etcd"].flags.get("quota-backend-bytes") or ("",))[-1]
    members = " ".join(f"{master.name}={master.address}" for master in cluster.masters)
    return {
        **({"MASTERS": members, "ETCD_NAME": group.name} if cluster.has_balancer else {}),
        "ETCD_QUOTA": (int(quota) if re.fullmatch("[0-9]{1,19}", quota) else 0) or _ETCD_DEFAULT_QUOTA,
    }


def _kubelet_settings(kubelet: Daemon) -> dict[str, object]:
    return {
        "KEEP_SWAP": not kubelet.switch("fail-swap-on", "failSwapOn", default=True),
        "KUBELET_ROOT": kubelet_root(kubelet),
        "KUBELET_CERT_DIR": kubelet.setting("cert-dir", (), "/var/lib/kubelet/pki"),  # it does not follow --root-dir
        "KUBELET_KUBECONFIG": kubelet.setting("kubeconfig", (), "/var/lib/kubelet/kubeconfig"),
        "KUBELET_PORT": kubelet.setting("port", ("port",), "10250"),
        "RESERVED_BY_DEFAULT": " ".join(reserved_by_default(kubelet)),
        "CPU_MANAGER_POLICY": kubelet.setting("cpu-manager-policy", ("cpuManagerPolicy",), "none"),
        "MEMORY_MANAGER_POLICY": kubelet.setting("memory-manager-policy", ("memoryManagerPolicy",), "None"),
    }
