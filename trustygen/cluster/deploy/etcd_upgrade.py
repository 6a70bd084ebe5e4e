"""etcd's rule for upgrades, held against a live master. The agent holds it against the master's disk."""

from __future__ import annotations

import re
from collections.abc import Iterator

from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.gce.machine_metadata import kube_env_of
from trustygen.compiler import known_bad
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.known_bad import ordinal
from trustygen.compiler.layout import USER_DATA_KEY
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

ETCD_UPGRADE = Code(
    "etcd-upgrade",
    cause="etcd moves one minor version at a time, and to 3.6 only once every member runs 3.5.32 or later. Otherwise "
    "removed members can return, and the cluster lose its quorum.",
    cure="Apply the spec at the running version of Kubernetes first, with the pinned etcd, and then upgrade.",
)

# Within one entry of write_files, whether its content is a block or a quoted string.
_IMAGE = re.compile(r"""(?s)path: \S+/etcd\.manifest\n(?:(?!\n  - path: ).)*?\bimage[\\"]*:\W+([^\s"'\\]+)""")


def check_etcd_upgrade(cluster: Cluster, bundle: Bundle, master: LiveMachine) -> Iterator[Finding]:
    given = _etcd_in(master.metadata.get(USER_DATA_KEY, ""))
    wanted = _etcd_in(bundle.cloud_config.decode())
    least = known_bad.etcd_upgrades_from(wanted) if wanted else None
    if not (given and wanted and least) or ordinal(given)[:2] >= ordinal(wanted)[:2]:
        return
    name, kube_env, report = master.instance["name"], kube_env_of(master.metadata), master.report
    if ordinal(given) < ordinal(least):
        state = f"has etcd {given}"
    elif cluster.has_balancer and report and kube_env and report.release_id != kube_env.release_id:
        # Its own disk would tell it to refuse, but only after the other members had moved.
        state = f"has not taken the release that has etcd {given}"
    else:
        return
    origin = cluster.origin("components", "etcd", "image") or cluster.origin("kubernetes")
    running = f' with kubernetes: "{master.version.number}"' if master.version else ""
    hint = f"first apply the spec{running} and an etcd {least.rpartition('.')[0]} of {least} or later"
    yield ETCD_UPGRADE.error(f"{name} {state}, and etcd {wanted} may only follow {least} or later", origin, hint)


def _etcd_in(user_data: str) -> str | None:
    match = _IMAGE.search(user_data)
    return known_bad.etcd_version(match[1]) if match else None
