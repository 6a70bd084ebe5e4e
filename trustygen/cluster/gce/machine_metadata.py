"""The metadata and labels that make an instance one of ours, and what can be read back from them."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

import yaml

from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.cloud_config import DELIVERED
from trustygen.compiler.emit.kube_env import KubeEnv
from trustygen.compiler.layout import (
    ADDON_TABLE,
    ADDONS,
    KUBE_ENV_KEY,
    MANIFESTS,
    POOL_TABLE,
    RELEASE_ENV,
    SECRETS_KEY,
    USER_DATA_KEY,
)
from trustygen.errors import InputError, require_format
from trustygen.findings import Code

METADATA_FULL = Code(
    "metadata-full",
    cause="With its secrets and the keys that it already has, an instance's metadata would pass Google's limit.",
    cure="Remove keys that the instance no longer needs, or make the spec's files smaller.",
)

CLUSTER_LABEL, ROLE_LABEL, POOL_LABEL = "trustygen-cluster", "trustygen-role", "trustygen-pool"
GUEST_ATTRIBUTES_KEY = "enable-guest-attributes"
HISTORY_KEY = "trustygen-history"
DECLARED_KEY = "trustygen-declared"  # on a master: which of its labels and metadata keys came from the spec
REVISION_KEY = "trustygen-revision"  # of the secrets folder from which a master was last updated
RETRY_KEY = "trustygen-retry"  # any new value has the machine try a failed update again
_HISTORY_FORMAT = 3  # format 2 lacks `team_copy`, and format 1 `encryption` too
_TOTAL_BYTES = 512_000


@dataclass(frozen=True)
class History:
    """What we must know of a master's secrets, which are sealed."""

    ca: str = ""  # the CA's fingerprint
    secrets: str = ""  # the digest of those that it is to have
    encryption: str = ""  # the fingerprint of its key for encrypt_secrets
    team_copy: bool = False  # Secret Manager holds a copy

    def text(self) -> str:
        return json.dumps({"format": _HISTORY_FORMAT, **asdict(self)})

    @classmethod
    def read(cls, metadata: Mapping[str, str]) -> History:
        try:
            values = json.loads(metadata[HISTORY_KEY])
            require_format(HISTORY_KEY, int(values.pop("format")), _HISTORY_FORMAT)
            return cls(**values)
        except (KeyError, ValueError, TypeError, AttributeError):
            return cls()


def machine_metadata(bundle: Bundle, secrets_value: str | None, storage_endpoint: str | None = None) -> dict[str, str]:
    secrets = {} if secrets_value is None else {SECRETS_KEY: secrets_value}
    return {**bundle.metadata(storage_endpoint), **secrets, GUEST_ATTRIBUTES_KEY: "TRUE"}


def endpoint_for_machines(endpoint: str | None = None) -> str | None:
    """The stand-in for Cloud Storage that holds the releases, if there is one and a machine could reach it."""
    endpoint = endpoint or os.environ.get("STORAGE_EMULATOR_HOST")
    host = urlsplit(endpoint or "").hostname or "localhost"
    return None if host in ("localhost", "::1") or host.startswith("127.") else (endpoint or "").rstrip("/")


def kube_env_of(metadata: Mapping[str, str]) -> KubeEnv | None:
    """The machine's kube-env, or None unless trustygen wrote it."""
    return KubeEnv.parse(metadata.get(KUBE_ENV_KEY, ""))


def has_role(metadata: Mapping[str, str], cluster_name: str, role: str) -> bool:
    """Whether trustygen gave the machine this role in this cluster."""
    kube_env = kube_env_of(metadata)
    return kube_env is not None and (kube_env.cluster_name, kube_env.role) == (cluster_name, role)


def is_reference(metadata: Mapping[str, str]) -> bool:
    """Whether trustygen 0.2 has told the machine to fetch its secrets from Secret Manager."""
    return metadata.get(SECRETS_KEY, "").startswith("trustygen-secrets-reference ")


def foreign_keys(metadata: Mapping[str, str]) -> list[str]:
    """The keys in our way that somebody else wrote."""
    is_ours = {
        USER_DATA_KEY: metadata.get(USER_DATA_KEY, "").partition("\n")[2].startswith("# trustygen release "),
        KUBE_ENV_KEY: kube_env_of(metadata) is not None,
        SECRETS_KEY: metadata.get(SECRETS_KEY, "").startswith("trustygen-secrets"),
        "user-data-encoding": False,  # cloud-init would try to decode our plain text
    }
    return [key for key, ours in is_ours.items() if metadata.get(key, "").strip() and not ours]


def require_room(owner: str, metadata: Mapping[str, str]) -> None:
    sizes = {key: len(key) + len(value.encode()) for key, value in metadata.items()}
    if (total := sum(sizes.values())) > _TOTAL_BYTES:
        largest = ", ".join(f"{key} ({sizes[key]:,})" for key in sorted(sizes, key=lambda key: -sizes[key])[:3])
        message = f"the metadata of {owner} would take {total:,} bytes, and Compute Engine allows {_TOTAL_BYTES:,}"
        raise InputError(METADATA_FULL.error(message, hint=f"the largest keys are {largest}"))


def is_setting(path: str) -> bool:
    """Whether a release's file holds settings, an add-on or the list of files."""
    return path in (RELEASE_ENV, ADDON_TABLE, POOL_TABLE, DELIVERED) or path.startswith(f"{ADDONS}/")


def files_in(user_data: str, is_wanted: Callable[[str], bool] = is_setting) -> dict[str, str]:
    """The wanted files, by path. Empty if somebody has edited the user-data out of shape."""
    try:
        entries = yaml.load(user_data, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["write_files"]
        return {
            entry["path"]: base64.b64decode(entry["content"]).decode(errors="replace")
            if "encoding" in entry
            else str(entry["content"])
            for entry in entries
            if is_wanted(entry["path"])
        }
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError):
        return {}


def setting_of(files: Mapping[str, str], name: str) -> str | None:
    """A one-word value of the release.env among these files."""
    match = re.search(rf"(?m)^{name}=([\w-]+)$", files.get(RELEASE_ENV, ""))
    return match[1] if match else None


def api_server_flags(user_data: str) -> dict[str, str]:
    """The flags in the API server's manifest, each with its last value."""
    manifests = files_in(user_data, lambda path: path == f"{MANIFESTS}/kube-apiserver.manifest")
    return dict(re.findall(r'"--([\w-]+)=?([^"]*)"', "".join(manifests.values())))


class System(NamedTuple):
    """What a machine cannot change while it runs."""

    init: str
    runtime: str

    def __str__(self) -> str:
        return f"{self.init} and {self.runtime}"


def system_in(user_data: str) -> System | None:
    files = files_in(user_data)
    init, runtime = setting_of(files, "INIT"), setting_of(files, "RUNTIME")
    return System(init, runtime) if init and runtime else None
