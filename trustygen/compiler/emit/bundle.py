"""The finished bytes for one group."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

from trustygen.compiler.emit.kube_env import KubeEnv
from trustygen.compiler.layout import KUBE_ENV_KEY, USER_DATA_KEY
from trustygen.compiler.plan.model import Artifact, File
from trustygen.compiler.targets import Role


class Deferred:
    """Lazily computed bytes. They are never stored, so that memory does not grow with each pool's release."""

    def __init__(self, make: Callable[[], bytes]) -> None:
        self._make = make

    @classmethod
    def joining(cls, *pieces: bytes) -> Deferred:
        return cls(partial(b"".join, pieces))

    def __bytes__(self) -> bytes:
        return self._make()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Deferred) and bytes(self) == bytes(other)

    def __hash__(self) -> int:
        return hash(bytes(self))


@dataclass(frozen=True)
class Bundle:
    cluster: str
    role: Role
    name: str  # the group's
    pool: str | None  # that of a group of nodes
    kubernetes: str  # such as v1.23.17
    bucket: str | None
    release_id: str
    files: tuple[File, ...] = field(repr=False)
    artifacts: tuple[Artifact, ...] = field(repr=False)
    deferred_cloud_config: Deferred = field(repr=False)
    deferred_release: Deferred = field(repr=False)
    release_only: tuple[str, ...] = ()  # the files that do not fit in the user-data
    project: str | None = None  # None if the spec named none, or the release is of trustygen 0.2
    autoscaler_env_vars: str = field(default="", compare=False)  # not in the release: empty when read from one

    @property
    def cloud_config(self) -> bytes:
        return bytes(self.deferred_cloud_config)

    @property
    def release(self) -> bytes:
        """The content of release.tar.gz."""
        return bytes(self.deferred_release)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.release).hexdigest()

    @property
    def object_name(self) -> str:
        """The release's name under the bucket's prefix."""
        return f"releases/{self.sha256}.tar.gz"

    @property
    def release_url(self) -> str | None:
        return f"{self.bucket}/{self.object_name}" if self.bucket else None

    def metadata(self, storage_endpoint: str | None = None) -> dict[str, str]:
        """The instance metadata, secrets apart. `storage_endpoint` stands in for Cloud Storage's own address."""
        kube_env = KubeEnv(
            cluster_name=self.cluster,
            role=self.role,
            pool=self.pool or "",
            kubernetes_version=self.kubernetes,
            release_id=self.release_id,
            release_url=self.release_url or "",
            release_sha256=self.sha256,
            bucket_url=self.bucket or "",
            storage_endpoint=storage_endpoint or "",
            autoscaler_env_vars=self.autoscaler_env_vars,
        )
        return {USER_DATA_KEY: self.cloud_config.decode("ascii"), KUBE_ENV_KEY: kube_env.text()}
