"""Whether the project's quotas cover the proposed changes. Where the use is uncertain, it is counted low."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.machine import accelerators, external_address, is_spot, scratch_disks
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP, size_after
from trustygen.cluster.fleet.model import Comparison, Resource
from trustygen.cluster.gce.compute import Compute, last_part, region_of, relative
from trustygen.cluster.gce.compute_errors import QUOTA_EXCEEDED
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.checks.machine_series import LOCAL_SSD_GB, cpu_quota_metric, disk_quota_use, gpu_quota_metric
from trustygen.findings import Finding

_HINT = "ask for more under IAM & Admin, Quotas in the Cloud console, or ask for less; --no-preflight tries anyway"


def check_quotas(
    compute: Compute, context: Comparison, wanted: Sequence[Resource], changes: Sequence[Change], *, with_surge: bool
) -> Iterator[Finding]:
    needed = _growth(_MachineUse(compute), context, wanted, changes, with_surge) if changes else Counter()
    if not needed:
        return
    places = {"globally": f"projects/{compute.project}", f"in {region_of(compute.zone)}": compute.path("region")}
    # A metric that both list is the region's here: the project's counts global resources of that kind.
    quotas = {
        quota["metric"]: (place, quota)
        for place, path in places.items()
        for quota in compute.get(path, fields="quotas").get("quotas", ())
    }
    for metric in sorted(needed.keys() & quotas.keys()):
        place, quota = quotas[metric]
        left = max(0, quota["limit"] - quota.get("usage", 0))
        if quota["limit"] >= 0 and needed[metric] > left:
            message = f"this needs {needed[metric]:,} more {metric}, and the quota {place} leaves {left:,.0f}"
            yield QUOTA_EXCEEDED.error(f"{message} of {quota['limit']:,.0f}", hint=_HINT)


class _MachineUse:
    """What one machine uses of each quota, from the body of an instance or the properties of a template."""

    def __init__(self, compute: Compute) -> None:
        self._compute = compute
        self._types: dict[str, Json] = {}

    def __call__(self, body: Mapping[str, Any]) -> Counter[str]:
        use, name = Counter(INSTANCES=1), last_part(body["machineType"])
        if name not in self._types:
            paths = (self._compute.path("zone", "machineTypes", name, zone=zone) for zone in self._compute.zones)
            self._types[name] = next(filter(None, map(self._compute.find, paths)), {})
        # Spot machines count against quotas of their own, where the project has those.
        is_counted = body.get("status") != "TERMINATED" and not is_spot(body)
        if is_counted:
            for gpu, count in accelerators(body).items():
                use.update({gpu_quota_metric(gpu): count, "GPUS_ALL_REGIONS": count})
            use["LOCAL_SSD_TOTAL_GB"] += LOCAL_SSD_GB * len(scratch_disks(body))
        if is_counted and not self._types[name].get("isSharedCpu"):
            cpus = self._types[name].get("guestCpus", 0)
            use.update({cpu_quota_metric(name): cpus, "CPUS_ALL_REGIONS": cpus})
        boot = body["disks"][0]
        if made_from := boot.get("initializeParams"):
            use.update(disk_quota_use(made_from.get("diskType", "pd-standard"), made_from["diskSizeGb"]))
        elif "source" in boot:
            use.update(disk_quota_use(self._compute.get(relative(boot["source"]))["type"], boot["diskSizeGb"]))
        use["IN_USE_ADDRESSES"] += bool(external_address(body))
        return use


def _growth(
    use: _MachineUse, context: Comparison, wanted: Sequence[Resource], changes: Sequence[Change], with_surge: bool
) -> Counter[str]:
    """The growth in use, by metric. Removed pools and other deletions free nothing, because they come last."""
    cluster, live, growth = context.cluster, context.live, Counter[str]()
    for change in (change for change in changes if change.action != "delete"):
        resource, former = change.resource, live.ours.get(change.resource.path)
        growth.update(resource.kind.quota_use(resource.body))
        growth.subtract(resource.kind.quota_use(former.body) if former else {})
        if resource.kind == INSTANCE and change.action != "update":
            growth.update(use(resource.body))
            growth.subtract(use(former.body) if former else {})
    bodies = {resource.path: resource.body for resource in (*live.ours.values(), *wanted)}
    spares: Counter[str] = Counter()  # of the largest surge, as groups are rolled one at a time
    for group in (resource for resource in wanted if resource.kind == MANAGED_GROUP):
        machines = live.machines.get(group.path, ())
        counts = Counter({group.template: size_after(cluster, live, group)})
        counts.subtract(machine.template for machine in machines if machine.id)
        stale = sum(machine.template != group.template for machine in machines)
        if surge := min(cluster.pool_of(group.group).surge, stale) if with_surge else 0:
            one = use(bodies[group.template]["properties"])
            spares |= Counter({metric: amount * surge for metric, amount in one.items()})
        for template, count in counts.items():
            # A template that is not ours is taken to be like the wanted one.
            properties = bodies.get(template, bodies[group.template])["properties"]
            growth.update({metric: amount * count for metric, amount in use(properties).items()} if count else {})
    return growth + spares
