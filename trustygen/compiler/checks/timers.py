"""Timers of different components that must fit each other. Each component accepts its own, so none objects."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from trustygen.compiler.checks.flags.programs import config_origin, flag_origin
from trustygen.compiler.flagtables.values import parse_duration
from trustygen.compiler.plan.defaults import default_flags, with_user_flags
from trustygen.compiler.plan.model import Daemon, Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding, Origin

HEARTBEAT_TOO_RARE = Code(
    "heartbeat-too-rare",
    cause="kubelet's heartbeats are too far apart for the controller manager's grace period, so healthy nodes are "
    "marked unreachable, and their pods leave their Services.",
    cure="Make node-monitor-grace-period at least two heartbeats, which come at a quarter of nodeLeaseDurationSeconds.",
)
HISTORY_FILLS_ETCD = Code(
    "history-fills-etcd",
    cause="etcd keeps every revision until it is compacted. Here that happens never, or only after the cluster's "
    "own lease renewals have filled the quota. etcd then refuses all writes.",
    cure="Remove etcd-compaction-interval, or shorten it. If a job of yours compacts etcd, waive the finding.",
)

_GRACE, _COMPACTION = "node-monitor-grace-period", "etcd-compaction-interval"
_RENEWALS_PER_LEASE = 4
_LEAST_BYTES_PER_RENEWAL = 256  # a lower bound: a Lease's key, names, times and managed fields take more


class Timer(NamedTuple):
    seconds: float
    origin: Origin | None  # None: a default


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    if not cluster.kubernetes.is_modern or cluster.master.external:
        return
    renewal = _lease_renewal(cluster, plan.daemons["kubelet"])
    yield from _check_heartbeat(cluster, plan.daemons["kubelet"], renewal)
    if plan.group.is_master:
        yield from _check_compaction(cluster, int(str(plan.settings["ETCD_QUOTA"])), renewal)


def _value(cluster: Cluster, component: str, flag: str) -> str:
    flags = with_user_flags(default_flags(cluster, component), cluster.components[component].flags)
    return flags.get(flag, ("",))[-1]


def _flag(cluster: Cluster, component: str, flag: str, default: float) -> Timer:
    """A value that does not parse counts as the default, since the flag checks report it."""
    seconds = parse_duration(_value(cluster, component, flag))
    return Timer(default, None) if seconds is None else Timer(seconds, flag_origin(cluster, component, flag))


def _lease_renewal(cluster: Cluster, kubelet: Daemon) -> Timer:
    given = parse_duration(kubelet.setting(None, ("nodeLeaseDurationSeconds",), "") + "s") or 0
    origin = config_origin(cluster, "kubelet", "nodeLeaseDurationSeconds")
    return Timer((given if given > 0 else 40) / _RENEWALS_PER_LEASE, origin)


def _check_heartbeat(cluster: Cluster, kubelet: Daemon, renewal: Timer) -> Iterator[Finding]:
    # A report of the Node's status counts too. With no news it is sent at the first update after its own period.
    update = parse_duration(kubelet.setting("node-status-update-frequency", ("nodeStatusUpdateFrequency",), "")) or 10
    report = parse_duration(kubelet.setting(None, ("nodeStatusReportFrequency",), "")) or update
    heartbeat = min(renewal.seconds, max(update, report))
    default = 50 if cluster.kubernetes.has_longer_node_grace else 40
    grace = _flag(cluster, "kube-controller-manager", _GRACE, default)
    if grace.seconds >= 2 * heartbeat:
        return
    message = f"kubelet's heartbeats are {heartbeat:g}s apart, and --{_GRACE} is {grace.seconds:g}s"
    origin = grace.origin or renewal.origin
    hint = f"set {_GRACE} to {2 * heartbeat:g}s or more, or lower kubelet's nodeLeaseDurationSeconds"
    if grace.seconds <= heartbeat:
        yield HEARTBEAT_TOO_RARE.error(f"{message}, so healthy nodes are marked unreachable", origin, hint)
    else:
        yield HEARTBEAT_TOO_RARE.warning(f"{message}, so one lost heartbeat marks a node unreachable", origin, hint)


def _check_compaction(cluster: Cluster, quota: int, renewal: Timer) -> Iterator[Finding]:
    election = _flag(cluster, "kube-controller-manager", "leader-elect-retry-period", 2)
    machines = len(cluster.masters) + sum(max(pool.initial_size, pool.max_size or 0) for pool in cluster.pools.values())
    writes = machines / renewal.seconds + (1 / election.seconds if election.seconds > 0 else 0)
    interval = _flag(cluster, "kube-apiserver", _COMPACTION, 300)
    # Each compaction goes up to the revision that the one before it saw.
    kept = min(2 * interval.seconds if interval.seconds > 0 else math.inf, _kept_by_etcd(cluster, writes))
    if kept * writes * _LEAST_BYTES_PER_RENEWAL < quota:
        return
    origin = interval.origin or flag_origin(cluster, "etcd", "quota-backend-bytes")
    limit = f"its quota of {quota / 2**20:g} MiB"
    if math.isinf(kept):
        message = f"with --{_COMPACTION}=0 nothing compacts etcd's history, so it grows until etcd reaches {limit}"
        yield HISTORY_FILLS_ETCD.warning(message, origin, "delete the line, or set etcd's auto-compaction-retention")
    else:
        message = f"etcd keeps {kept:,.0f}s of history before it is compacted, and lease renewals alone fill {limit}"
        yield HISTORY_FILLS_ETCD.warning(message, origin, "compact more often, or raise etcd's quota-backend-bytes")


def _kept_by_etcd(cluster: Cluster, writes_per_second: float) -> float:
    """The seconds of history that etcd's own compaction keeps."""
    retention = _value(cluster, "etcd", "auto-compaction-retention")
    if retention.isdecimal() and _value(cluster, "etcd", "auto-compaction-mode") == "revision":
        return float(retention) / writes_per_second or math.inf
    return parse_duration(f"{retention}h" if retention.isdecimal() else retention) or math.inf
