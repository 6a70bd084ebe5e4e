"""What both `up` and `inject` check before they give a machine its metadata."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.deploy.versions import check_master_change
from trustygen.cluster.gce.bucket_access import BucketAccess
from trustygen.cluster.gce.machine_metadata import files_in, is_setting, setting_of
from trustygen.cluster.gce.storage import VIEWER_ROLE
from trustygen.cluster.secrets.model import Secrets
from trustygen.compiler import known_bad
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.known_bad import ordinal
from trustygen.compiler.layout import RELEASE_ENV
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Version
from trustygen.errors import InputError
from trustygen.findings import Code, Finding

WRONG_ENCRYPTION_KEY = Code(
    "wrong-encryption-key",
    cause="The cluster's Secrets are encrypted with another key than the secrets folder's encryption.json.",
    cure="Run `trustygen secrets pull`, or get the folder from whoever turned encrypt_secrets on.",
)
BUCKET_UNREADABLE = Code(
    "bucket-unreadable",
    cause="Neither the bucket nor its project lets the machines' service account read releases and artifacts.",
    cure=f"Grant the account {VIEWER_ROLE} on the bucket.",
)
MASTER_FIRST = Code(
    "master-first",
    cause="The master does not exist, or lacks a change that this command would depend on or apply unseen.",
    cure="Update the masters first: run `trustygen up` without --pool, or `trustygen inject --role master`.",
)
CANNOT_CHANGE = Code(
    "cannot-change",
    cause="A running cluster cannot change its network, ranges, network.cni, or DNS or master's address. Its data "
    "disk can neither shrink nor change its type. encrypt_secrets cannot be turned off.",
    cure="Set the value back. For a cluster with other values, run `trustygen down --delete-disk` first.",
)

# The built-in Service. The API server refuses to change a Service's clusterIP.
_DNS_SERVICE = re.compile(r"\bkube-dns\b.{0,300}?\bclusterIP\W{1,6}(\d+\.\d+\.\d+\.\d+)", re.DOTALL)
ETCD_UPGRADE = Code(
    "etcd-upgrade",
    cause="etcd moves one minor version at a time, and to 3.6 only once every member runs 3.5.32 or later. Otherwise "
    "removed members can return, and the cluster lose its quorum.",
    cure="Run `trustygen upgrade`, or apply the spec at the running version of Kubernetes first, with the pinned etcd.",
)

# Within one entry of write_files, whether its content is a block or a quoted string.
_IMAGE = re.compile(r"""(?s)path: \S+/etcd\.manifest\n(?:(?!\n  - path: ).)*?\bimage[\\"]*:\W+([^\s"'\\]+)""")


def require_same_secrets(cluster: Cluster, secrets: Secrets, machine: LiveMachine) -> None:
    """Raise unless the folder has the machine's CA and encryption key, and its revision or a later one."""
    machine.check_secrets(secrets)
    require_same_key(cluster, secrets, machine.name, machine.encryption_fingerprint)


def check_master_updates(
    cluster: Cluster, running: Version | None, updates: Iterable[tuple[Bundle, LiveMachine]]
) -> list[Finding]:
    """Why masters whose data is of version `running` cannot take these bundles. Of three, the first speaks for all."""
    if refusals := list(check_master_change(cluster, running)):
        return refusals
    for bundle, master in updates:
        if refusals := [*_check_fixed_settings(cluster, bundle, master), *_check_etcd_upgrade(cluster, bundle, master)]:
            return refusals
    return []


def check_bucket_readable(cluster: Cluster, access: BucketAccess, account: str) -> Iterator[Finding]:
    """An error if the account cannot read releases, without which no machine boots; a warning if that is unknown."""
    verdict, origin = access.may_read(account), cluster.origin("gce", "bucket")
    hint = access.how_to_grant(account, VIEWER_ROLE)
    if verdict is False:
        yield BUCKET_UNREADABLE.error(f"neither {access.url} nor its project lets {account} read it", origin, hint)
    elif verdict is None:
        message = f"cannot tell whether {account} may read {access.url}, from what you may see of it and of its project"
        yield BUCKET_UNREADABLE.warning(message, origin, f"to be sure, {hint}")


def require_still_encrypted(cluster: Cluster, owner: str, fingerprint: str | None) -> None:
    """Raise if the spec turns encryption off for `owner`, a master or its disk, whose key has this fingerprint."""
    if fingerprint and not cluster.encrypt_secrets:
        message = f"{owner} holds encrypted Secrets, which the API server could not read without encrypt_secrets"
        raise InputError(CANNOT_CHANGE.error(message, cluster.origin("encrypt_secrets"), "set encrypt_secrets: true"))


def require_same_key(cluster: Cluster, secrets: Secrets, owner: str, fingerprint: str | None) -> None:
    require_still_encrypted(cluster, owner, fingerprint)
    if fingerprint and fingerprint not in secrets.encryption_fingerprints(cluster):
        message = f"{owner} holds Secrets that are encrypted with another key than the one in {secrets.folder}"
        raise InputError(WRONG_ENCRYPTION_KEY.error(message, hint=WRONG_ENCRYPTION_KEY.cure))


def _check_fixed_settings(cluster: Cluster, bundle: Bundle, master: LiveMachine) -> Iterator[Finding]:
    """Refuse to change what a running cluster cannot, as far as its master's metadata shows it."""
    kube_env, report = master.kube_env, master.report
    # After a rollback, or before the first gate, the metadata proves nothing about what the cluster holds.
    if not (kube_env and report and report.state in ("ready", "healing") and report.release_id == kube_env.release_id):
        return
    if kube_env.release_id == bundle.release_id:
        return
    running = files_in(master.user_data)
    wanted = {file.path: file.content.decode(errors="replace") for file in bundle.files if is_setting(file.path)}
    before, after = _dns_address(running), _dns_address(wanted)
    if before and after and before != after:
        message = f"the cluster's DNS Service has the address {before}, which cannot change"
        yield CANNOT_CHANGE.error(message, cluster.origin("network", "dns"), "set network.dns back")
    cni, wanted_cni = (setting_of(files, "CNI") or "builtin" for files in (running, wanted))  # older releases lack it
    if RELEASE_ENV in running and cni != wanted_cni:
        message = f"the running cluster has network.cni: {cni}, and its pods would lose their network"
        hint = "set it back; or run `trustygen down`, which keeps the cluster's data, and then `up`"
        yield CANNOT_CHANGE.error(message, cluster.origin("network", "cni"), hint)


def _dns_address(files: Mapping[str, str]) -> str | None:
    return next((match[1] for path in sorted(files) if (match := _DNS_SERVICE.search(files[path]))), None)


def _check_etcd_upgrade(cluster: Cluster, bundle: Bundle, master: LiveMachine) -> Iterator[Finding]:
    """Hold etcd's rule for upgrades against a live master. The agent holds it against the master's disk."""
    given = _etcd_in(master.user_data)
    wanted = _etcd_in(bundle.cloud_config.decode())
    least = known_bad.etcd_upgrades_from(wanted) if wanted else None
    if not (given and wanted and least) or ordinal(given)[:2] >= ordinal(wanted)[:2]:
        return
    name, kube_env, report = master.name, master.kube_env, master.report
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


def etcd_image_in(user_data: str) -> str | None:
    match = _IMAGE.search(user_data)
    return match[1] if match else None


def _etcd_in(user_data: str) -> str | None:
    return known_bad.etcd_version(etcd_image_in(user_data) or "")
