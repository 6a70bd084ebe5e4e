"""How a live resource differs from the wanted one."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from trustygen.fleet.model import DISK, FIREWALL, GROUP, IMAGE_LABEL, Resource
from trustygen.gce.compute import metadata_of
from trustygen.gce.compute_rest import last_part, relative
from trustygen.gce.machine_metadata import HISTORY_KEY, kube_env_of
from trustygen.layout import KUBE_ENV_KEY, SECRETS_KEY, USER_DATA_KEY
from trustygen.secrets.value import parse_value

_NOT_COMPARED = {DISK: ("labels", "type"), GROUP: ("targetSize",)}
# Left out of a wanted rule, but somebody may have set them since.
_FIREWALL_DEFAULTS = {"disabled": False, "sourceTags": []}


def differences(wanted: Resource, live: Resource) -> list[str]:
    """Fields that we do not set are Google's or the user's, and do not count."""
    fields = {key: value for key, value in wanted.body.items() if key not in _NOT_COMPARED.get(wanted.kind, ())}
    return list(_differences(fields | (_FIREWALL_DEFAULTS if wanted.kind == FIREWALL else {}), live.body, ""))


def _differences(wanted: Any, live: Any, place: str) -> Iterator[str]:
    if isinstance(wanted, Mapping):
        for key, value in wanted.items():
            yield from _differences(value, (live or {}).get(key), f"{place}.{key}".lstrip("."))
    elif place == "secondaryIpRanges":  # a user may add more
        for item in wanted:
            namesake = next((other for other in live or () if other["rangeName"] == item["rangeName"]), None)
            yield from _differences(item, namesake, place + "[]")
    elif isinstance(wanted, list) and len(wanted) == len(live or ()) and all(isinstance(x, Mapping) for x in wanted):
        for item, other in zip(wanted, live or (), strict=True):
            yield from _differences(item, other, place + "[]")
    elif _plain(wanted) != _plain(live):
        yield f"{place.replace('[]', '')}: {_shown(live)} -> {_shown(wanted)}"


def _plain(value: Any) -> Any:
    """Google answers with full links, may reorder lists, and leaves out what is empty."""
    if isinstance(value, list):
        return sorted(str(_plain(item)) for item in value) or None
    return relative(str(value)) if value else None


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_shown(item) for item in value) or "none"
    if isinstance(value, str):
        return last_part(value) if "projects/" in value else value
    return "none" if value is None else json.dumps(value)


def hardware_differences(wanted: Mapping[str, Any], live: Mapping[str, Any], default_account: str) -> list[str]:
    """Of an instance, or a template's properties: what only a new machine can have."""
    before, after = _hardware(live, default_account), _hardware(wanted, default_account)
    changes = [f"{name}: {before[name]} -> {after[name]}" for name in after if before[name] != after[name]]
    images = [
        body.get("labels", {}).get(IMAGE_LABEL) or _boot_disk(body).get("sourceImage", "") for body in (wanted, live)
    ]
    if images[0] != relative(images[1]):
        changes.append(f"image: now {_boot_disk(wanted)['sourceImage']}")
    return changes


def _boot_disk(body: Mapping[str, Any]) -> Mapping[str, Any]:
    disk: Mapping[str, Any] = body["disks"][0].get("initializeParams", body["disks"][0])
    return disk


def _hardware(body: Mapping[str, Any], default_account: str) -> dict[str, str]:
    account = (body.get("serviceAccounts") or [{}])[0].get("email", "none")
    alias = (body["networkInterfaces"][0].get("aliasIpRanges") or [{}])[0].get("ipCidrRange", "")
    return {
        "machine type": last_part(body["machineType"]),
        "boot disk": f"{_boot_disk(body).get('diskSizeGb')} GB",
        "service account": default_account if account == "default" else account,
        "pod range": f"/{last_part(alias)}",
    }


def metadata_differences(wanted: Mapping[str, Any], live: Mapping[str, Any]) -> list[str]:
    """Of an instance, or a template's properties. No value is shown."""
    before, after = metadata_of(live), metadata_of(wanted)
    changed = {key for key in after if before.get(key) != after[key]}
    changes = []
    old, new = kube_env_of(before), kube_env_of(after)
    if old and new and old.release_id != new.release_id:
        changes.append(f"release: {old.release_id} -> {new.release_id}")
        changed -= {USER_DATA_KEY, KUBE_ENV_KEY, HISTORY_KEY}
    if old and new and old.kubernetes_version != new.kubernetes_version:
        changes.append(f"Kubernetes: {old.kubernetes_version} -> {new.kubernetes_version}")
    if SECRETS_KEY in changed:
        changes.append(f"secrets: {_changed_secrets(before.get(SECRETS_KEY), after[SECRETS_KEY])} (values masked)")
        changed -= {SECRETS_KEY, HISTORY_KEY}
    return changes + [f"metadata: {key}" for key in sorted(changed)]


def _changed_secrets(before: str | None, after: str) -> str:
    old, new = parse_value(before or "") or {}, parse_value(after) or {}
    return ", ".join(sorted(name for name in old | new if old.get(name) != new.get(name))) if old else "sent anew"


def external_address(body: Mapping[str, Any]) -> Mapping[str, str] | None:
    """The access config of an instance, or of a template's properties."""
    configs: list[Mapping[str, str]] = body["networkInterfaces"][0].get("accessConfigs", [])
    return configs[0] if configs else None
