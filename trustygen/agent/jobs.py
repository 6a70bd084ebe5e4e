"""What each job does, and the other commands that the scripts give the agent."""

import os

from .addons import passes
from .backup.request import expect_restore
from .base.machine import MANIFESTS, Machine
from .base.releases import Release
from .base.steps import in_order, side_by_side, when
from .base.system import require_tools
from .boot import (
    artifacts,
    disk,
    facts,
    first_boot,
    images,
    install,
    join,
    kernel,
    kube_proxy,
    kubelet,
    legacy,
    metrics_filter,
    network,
    pki,
    runtime,
    secrets,
    trust,
)
from .clients.containers import restart_pods
from .datastore import encryption, etcd, seat
from .identity.sealing import publish_key
from .monitor.evidence import collect
from .monitor.pause import pause
from .monitor.service import serve
from .nodes.registry_login import answer_kubelet
from .nodes.shutdown import end_pods_at_shutdown
from .update.verdict import print_verdict
from .update.watch import watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable  # noqa: F401 (a type comment uses it)


def _is_master(machine: Machine) -> bool:
    return machine.is_master


def _has_external_master(machine: Machine) -> bool:
    return machine.has_external_master


def _is_legacy(machine: Machine) -> bool:
    return machine.is_legacy


_prepare_host = in_order(
    facts.set_host_name,
    kernel.swap_off,
    kernel.load_modules,
    kernel.restore_sysctls,
    kernel.tune,
    kernel.set_sysctls,
    kernel.reserve_ports,
    kernel.mount_cgroups,
    runtime.supply_nsenter,
    when(network.has_alias_range, network.write_cni_config, network.claim_pod_range),
    network.set_firewall,
    metrics_filter.close_to_outsiders,
    lambda machine: os.makedirs(machine.path(MANIFESTS), exist_ok=True),
)
prepare_etcd = in_order(etcd.check_upgrade_rule, encryption.prepare, expect_restore, etcd.prepare)
_prepare_storage = in_order(
    when(_is_master, publish_key, disk.mount_master_disk, prepare_etcd),
    disk.mount_local_ssds,
    secrets.adopt,
    pki.unpack,
    when(_is_legacy, legacy.create_mounted_files),
)


def _install(machine: Machine, release_id: str) -> None:
    install.install(machine, Release(machine, release_id))
    first_boot.begin(machine)


def _kube_proxy(machine: Machine, *options: str) -> None:
    kube_proxy.install(machine)
    if "--no-wait" not in options:
        kube_proxy.await_pod(machine)


COMMANDS = {
    # The jobs. kube-release is a script, which ends with `install`.
    "kube-prepare": in_order(
        lambda machine: require_tools("curl", "ip", "iptables", "iptables-restore", "openssl", "tar"),
        side_by_side(
            in_order(facts.learn, facts.check_master_address, side_by_side(_prepare_host, _prepare_storage)),
            trust.trust_certificates,
            runtime.install,
        ),
        runtime.stop_foreign,
    ),
    "kube-download": images.obtain_and_load_early,
    "kube-images": in_order(kubelet.link_programs, side_by_side(kubelet.check_program, images.load_for_kubelet)),
    "kube-proxy": _kube_proxy,
    "kube-join": join.join,
    "kube-addons": lambda machine: passes.install(machine, seat.leads(machine)),
    "kube-health-monitor": serve,
    "kube-update": watch,
    "install": _install,
    "before-kubelet": in_order(
        when(_has_external_master, kubelet.drop_empty_credentials), kubelet.drop_stale_state, kernel.swap_off
    ),
    "keep-addons": passes.keep,
    "registry-login": answer_kubelet,
    "spot-shutdown": end_pods_at_shutdown,
    # What an update asks of the release that it installs. preload fetches all that it needs, and switches nothing.
    "preload": in_order(
        when(_is_master, etcd.check_upgrade_rule),
        first_boot.finish,
        runtime.obtain,
        lambda machine: artifacts.obtain(machine, "kubernetes", "cni", "image"),
        images.preload,
        metrics_filter.close_to_outsiders,  # before the new manifests open the ports
    ),
    "restart-pod": restart_pods,
    "gate": print_verdict,
    # For people.
    "collect": collect,
    "pause": pause,
}  # type: dict[str, Callable[..., int | None]]
