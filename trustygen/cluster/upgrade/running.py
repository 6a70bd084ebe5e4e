"""Where a cluster stands, by its machines and their disks. There is no state file, so an upgrade resumes from this."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from trustygen.cluster.deploy.guards import etcd_image_in
from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.deploy.versions import parse_version
from trustygen.cluster.fleet.kinds.disk import DISK, VERSION_LABEL
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.machine import image_of, service_account
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP, pool_of
from trustygen.cluster.fleet.model import Live
from trustygen.cluster.fleet.survey import survey
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.machine_metadata import System, api_server_flags, kube_env_of, system_in
from trustygen.compiler.layout import USER_DATA_KEY
from trustygen.compiler.spec.accounts import DEFAULT_ACCOUNT, account_of
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import OLDEST_MINOR, Version
from trustygen.errors import InputError
from trustygen.findings import Code

CANNOT_UPGRADE = Code(
    "cannot-upgrade",
    cause="`upgrade` needs a cluster that `up` has made and finished changing, and a way on which each step builds.",
    cure="Follow the hint, and run it again.",
)


@dataclass(frozen=True)
class RunningPool:
    oldest: Version
    images: Mapping[System, str]  # of each system that its templates have
    machines: frozenset[str]
    # The masters of the spec would not admit its machines: it has left the spec, or has another account there.
    is_disowned: bool = False

    @property
    def systems(self) -> frozenset[System]:
        return frozenset(self.images)


@dataclass(frozen=True)
class Running:
    version: Version  # the newest on which a master has passed its gate
    systems: frozenset[System]  # the masters'
    etcd_image: str | None
    masters: tuple[str, ...]
    pools: Mapping[str, RunningPool]
    api_flags: Mapping[str, str]  # of any master's API server
    is_serving: bool = True  # some master is
    is_settled: bool = True  # every master is, and `up` has seen each pass its gate on this minor


def look_at_cluster(compute: Compute, cluster: Cluster) -> Running:
    live = survey(compute, cluster, needs_access=False)
    masters = [LiveMachine(compute, instance.body) for instance in live.of_kind(INSTANCE)]
    serving = [master for master in masters if master.is_serving]
    proven = [parse_version(disk.labels.get(VERSION_LABEL, "")) for disk in live.of_kind(DISK)]
    versions = [*proven, *(master.version for master in serving)]
    version = max(filter(None, versions), default=None)
    if version is None:
        message = f"{cluster.name} has no master that `up` made and that has run"
        hint = "`trustygen up` makes a new cluster at any version; upgrade machines of your own with `inject`"
        raise InputError(CANNOT_UPGRADE.error(message, cluster.origin("name"), hint))
    if not version.is_modern:
        message = f"{cluster.name} runs {version}, and no way leads from there to 1.{OLDEST_MINOR} or later"
        raise InputError(CANNOT_UPGRADE.error(message, cluster.origin("kubernetes"), "make a new cluster"))
    if len(proven) != len(cluster.masters):
        message = f"{cluster.name} has the disks of {len(proven)} masters, and the spec has {len(cluster.masters)}"
        hint = f'masters do not come or go in an upgrade: first run `trustygen up` with kubernetes: "{version.number}"'
        raise InputError(CANNOT_UPGRADE.error(message, cluster.origin("master", "count"), hint))
    return Running(
        version,
        frozenset(filter(None, (system_in(master.user_data) for master in masters))),
        next(filter(None, (etcd_image_in(master.user_data) for master in masters)), None),
        tuple(master.name for master in masters),
        _pools(cluster, live, version),
        {flag: value for master in masters for flag, value in api_server_flags(master.user_data).items()},
        is_serving=bool(serving),
        is_settled=len(serving) == len(proven) and all(each and each.minor == version.minor for each in versions),
    )


def _pools(cluster: Cluster, live: Live, masters: Version) -> dict[str, RunningPool]:
    templates: dict[str, set[str]] = {}
    machines: dict[str, set[str]] = {}
    for group in live.of_kind(MANAGED_GROUP):
        name, members = pool_of(cluster, live, group), live.machines[group.path]
        # The group's own template counts too: an autoscaler may make a machine of it at any time.
        templates.setdefault(name, set()).update([group.template, *(member.template for member in members)])
        machines.setdefault(name, set()).update(member.name for member in members)
    pools = {}
    for name, paths in templates.items():
        ours = [live.ours[path] for path in paths if path in live.ours]
        kube_envs = filter(None, (kube_env_of(template.metadata) for template in ours))
        accounts = {_plain(service_account(template.body["properties"]).get("email", "")) for template in ours}
        wanted = cluster.node_groups.get(name)
        pools[name] = RunningPool(
            min(filter(None, (parse_version(env.kubernetes_version) for env in kube_envs)), default=masters),
            {
                system: image_of(template.body["properties"])
                for template in ours
                if (system := system_in(template.metadata.get(USER_DATA_KEY, "")))
            },
            frozenset(machines[name]),
            is_disowned=wanted is None or bool(accounts - {_plain(account_of(cluster, wanted))}),
        )
    return pools


def _plain(account: str) -> str:
    return DEFAULT_ACCOUNT if account.endswith("-compute@developer.gserviceaccount.com") else account
