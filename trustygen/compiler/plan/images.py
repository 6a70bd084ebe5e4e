"""The container images that a plan's machines run, and how their names are read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from trustygen.compiler.plan.model import Plan, Pod
from trustygen.findings import Origin

DOCKER_HUB = "docker.io"


class ImageName(NamedTuple):
    """A reference with what a runtime would assume filled in."""

    registry: str
    repository: str
    tag: str
    digest: str  # empty unless the reference has one

    @classmethod
    def parse(cls, reference: str) -> ImageName:
        name, _, digest = reference.partition("@")
        name, tag = name.rsplit(":", 1) if ":" in name.rpartition("/")[2] else (name, "latest")
        first, slash, rest = name.partition("/")
        names_registry = slash and ("." in first or ":" in first or first == "localhost")
        registry, repository = (first, rest) if names_registry else (DOCKER_HUB, name)
        if registry in (DOCKER_HUB, "index.docker.io"):
            registry, repository = DOCKER_HUB, repository if "/" in repository else f"library/{repository}"
        return cls(registry, repository, tag, digest)

    def __str__(self) -> str:
        return f"{self.registry}/{self.repository}" + (f"@{self.digest}" if self.digest else f":{self.tag}")


def containers_in(value: object) -> Iterator[dict[str, Any]]:
    """Every container, at any depth of a Kubernetes object."""
    if isinstance(value, dict):
        if isinstance(value.get("image"), str) and "name" in value:
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from containers_in(item)


def static_pod_images(plan: Plan) -> set[ImageName]:
    """The images of the plan's static pods, and the sandbox image, which every pod needs."""
    references = [container["image"] for pod in plan.pods for container in containers_in(pod.document.data)]
    return set(map(ImageName.parse, (*references, str(plan.settings["PAUSE_IMAGE"]))))


def etcd_container(pods: Iterable[Pod]) -> tuple[str, Origin] | None:
    """The image of the cluster's etcd, and the line of the manifest that names it."""
    for pod in pods:
        if pod.component == "etcd" and (container := next(containers_in(pod.document.data), None)):
            return container["image"], pod.document.origin("spec", "containers", 0, "image")
    return None
