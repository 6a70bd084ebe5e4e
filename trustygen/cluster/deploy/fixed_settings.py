"""Settings that a running cluster cannot change, as its master's metadata shows them."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Mapping

import yaml

from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.gce.machine_metadata import kube_env_of
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.cloud_config import DELIVERED
from trustygen.compiler.layout import ADDON_TABLE, ADDONS, RELEASE_ENV, USER_DATA_KEY
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

CANNOT_CHANGE = Code(
    "cannot-change",
    cause="A running cluster cannot change its network, ranges, network.cni, or DNS or master's address. Its data "
    "disk can neither shrink nor change its type. encrypt_secrets cannot be turned off, nor on for three masters.",
    cure="Set the value back. For a cluster with other values, run `trustygen down --delete-disk` first.",
)

# The built-in Service. The API server refuses to change a Service's clusterIP.
_DNS_SERVICE = re.compile(r"\bkube-dns\b.{0,300}?\bclusterIP\W{1,6}(\d+\.\d+\.\d+\.\d+)", re.DOTALL)
_CNI = re.compile(r"(?m)^CNI=(\w+)$")


def check_fixed_settings(cluster: Cluster, bundle: Bundle, master: LiveMachine) -> Iterator[Finding]:
    kube_env, report = kube_env_of(master.metadata), master.report
    # After a rollback, or before the first gate, the metadata proves nothing about what the cluster holds.
    if not (kube_env and report and report.state in ("ready", "healing") and report.release_id == kube_env.release_id):
        return
    if kube_env.release_id == bundle.release_id:
        return
    running = files_in(master.metadata.get(USER_DATA_KEY, ""))
    wanted = {file.path: file.content.decode(errors="replace") for file in bundle.files if _is_read(file.path)}
    before, after = _dns_address(running), _dns_address(wanted)
    if before and after and before != after:
        message = f"the cluster's DNS Service has the address {before}, which cannot change"
        yield CANNOT_CHANGE.error(message, cluster.origin("network", "dns"), "set network.dns back")
    if RELEASE_ENV in running and _cni(running) != _cni(wanted):
        message = f"the running cluster has network.cni: {_cni(running)}, and its pods would lose their network"
        hint = "set it back; or run `trustygen down`, which keeps the cluster's data, and then `up`"
        yield CANNOT_CHANGE.error(message, cluster.origin("network", "cni"), hint)
    was_plain = "\nENCRYPT_SECRETS=false\n" in running.get(RELEASE_ENV, "")
    if report.etcd and cluster.has_balancer and cluster.encrypt_secrets and was_plain:
        message = "the first of three masters to encrypt Secrets would write what the other two cannot read"
        hint = "shrink to one master, then set encrypt_secrets and master.count: 3 together"
        yield CANNOT_CHANGE.error(message, cluster.origin("encrypt_secrets"), hint)


def setting_in(user_data: str, name: str) -> str | None:
    """A one-word value of the release.env that the user-data holds."""
    match = re.search(rf"(?m)^{name}=([\w-]+)$", files_in(user_data).get(RELEASE_ENV, ""))
    return match[1] if match else None


def _is_read(path: str) -> bool:
    return path in (RELEASE_ENV, ADDON_TABLE, DELIVERED) or path.startswith(f"{ADDONS}/")


def files_in(user_data: str) -> dict[str, str]:
    """The settings, the add-ons and the file list, by path. Empty if somebody has edited the user-data out of shape."""
    try:
        entries = yaml.load(user_data, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["write_files"]
        return {
            entry["path"]: base64.b64decode(entry["content"]).decode(errors="replace")
            if "encoding" in entry
            else str(entry["content"])
            for entry in entries
            if _is_read(entry["path"])
        }
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError):
        return {}


def _dns_address(files: Mapping[str, str]) -> str | None:
    return next((match[1] for path in sorted(files) if (match := _DNS_SERVICE.search(files[path]))), None)


def _cni(files: Mapping[str, str]) -> str:
    """The release's network.cni. Releases from before that key do not state it."""
    match = _CNI.search(files[RELEASE_ENV])
    return match[1] if match else "builtin"
