"""What the kinds outside Compute Engine share. A cluster that does not use one never calls its API."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable

from trustygen.cluster.fleet.model import Kind, Resource, Session
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.spec.model import Cluster


class OptionalKind(Kind):
    scope = "global"

    @abstractmethod
    def is_in_spec(self, cluster: Cluster) -> bool:
        """Whether the spec asks for resources of this kind."""

    @abstractmethod
    def is_used_by(self, cluster: Cluster, machine: Json) -> bool:
        """Whether a live instance, or a template's properties, suggest that an earlier spec did."""

    @abstractmethod
    def find_live(self, session: Session) -> Iterable[Resource]:
        """The live resources that may be the cluster's. Each body has its mark as `description`."""
