"""Reads the keys that describe a master's or a pool's instances."""

from __future__ import annotations

from typing import Any

from trustygen.compiler.spec.groups import InstanceOptions

SCOPE_PREFIX = "https://www.googleapis.com/auth/"
# Those of gcloud's aliases that are not the last part of their URL.
_SCOPE_ALIASES = {
    "compute-ro": "compute.readonly",
    "compute-rw": "compute",
    "logging-write": "logging.write",
    "monitoring-read": "monitoring.read",
    "monitoring-write": "monitoring.write",
    "service-control": "servicecontrol",
    "service-management": "service.management.readonly",
    "sql-admin": "sqlservice.admin",
    "storage-full": "devstorage.full_control",
    "storage-ro": "devstorage.read_only",
    "storage-rw": "devstorage.read_write",
    "trace": "trace.append",
    "userinfo-email": "userinfo.email",
}
_PLAIN_KEYS = ("image", "boot_disk_type", "service_account", "secure_boot", "spot", "local_ssds")


def with_instance_options(entry: dict[str, Any]) -> dict[str, Any]:
    """The entry with those keys gathered under `options`. All is sorted, so that reordering replaces no machine."""
    rest = dict(entry)
    instance = rest.pop("instance")
    scopes = (scope.removeprefix(SCOPE_PREFIX) for scope in filter(None, rest.pop("scopes")))
    options = InstanceOptions(
        **{key: rest.pop(key) for key in _PLAIN_KEYS if key in entry},
        scopes=tuple(sorted({SCOPE_PREFIX + _SCOPE_ALIASES.get(scope, scope) for scope in scopes})),
        accelerators=dict(sorted(rest.pop("accelerators", {}).items())),
        labels=dict(sorted(instance["labels"].items())),
        tags=tuple(sorted(set(filter(None, instance["tags"])))),
        metadata=dict(sorted(instance["metadata"].items())),
    )
    return rest | {"options": options}
