"""The metadata key that names a machine's release: flat YAML with single-quoted values, so that sed can read it."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, fields

from trustygen.compiler.layout import KUBE_ENV_KEY
from trustygen.errors import require_format

KUBE_ENV_FORMAT = 1
_FORMAT_KEY = "TRUSTYGEN_FORMAT"


@dataclass(frozen=True)
class KubeEnv:
    """A value that does not apply is empty."""

    cluster_name: str
    role: str
    pool: str
    kubernetes_version: str
    release_id: str
    release_url: str
    release_sha256: str
    bucket_url: str
    storage_endpoint: str
    autoscaler_env_vars: str = ""  # cluster-autoscaler reads it from templates

    def text(self) -> str:
        values = {_FORMAT_KEY: str(KUBE_ENV_FORMAT)} | {key.upper(): value for key, value in asdict(self).items()}
        return "".join("{}: '{}'\n".format(key, value.replace("'", "''")) for key, value in values.items() if value)

    @classmethod
    def parse(cls, text: str) -> KubeEnv | None:
        """Parse a kube-env, or return None if trustygen did not write it."""
        values = {key: value.replace("''", "'") for key, value in re.findall(r"(?m)^(\w+): '(.*)'\r?$", text)}
        if _FORMAT_KEY not in values:
            return None
        if values[_FORMAT_KEY].isdecimal():
            require_format(KUBE_ENV_KEY, int(values[_FORMAT_KEY][:9]), KUBE_ENV_FORMAT)
        return cls(**{item.name: values.get(item.name.upper(), "") for item in fields(cls)})
