"""Which machines need which image of a registry."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trustygen.compiler.downloads import image_for
from trustygen.compiler.plan.document import Document
from trustygen.compiler.plan.images import ImageName, containers_in, static_pod_images
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Role
from trustygen.findings import Code, Finding

STILL_PULLED = Code(
    "still-pulled",
    cause="Machines will ask a registry for this image whatever the mirror holds.",
    cure="Name it by a tag other than `latest`, with no `imagePullPolicy: Always`; with Docker, not by digest.",
)


def wanted_images(
    cluster: Cluster, plans: Sequence[Plan], addons: Sequence[Document], extra: Iterable[str]
) -> dict[ImageName, set[Group]]:
    """The images of static pods, add-ons and `verify`, and the `extra` ones for nodes."""
    everyone = {plan.group for plan in plans}
    nodes = {group for group in everyone if not group.is_master} or everyone
    wanted: dict[ImageName, set[Group]] = defaultdict(set)
    for plan in plans:
        for name in static_pod_images(plan) - set(map(ImageName.parse, plan.images.values())):
            wanted[name].add(plan.group)
    for document in addons:
        for container in containers_in(document.data):
            # A master is tainted.
            wanted[ImageName.parse(container["image"])] |= everyone if _tolerates(document.data) else nodes
    for reference in extra:
        wanted[ImageName.parse(reference)] |= nodes
    wanted[ImageName.parse(image_for("busybox", cluster.kubernetes))] |= everyone
    return dict(sorted(wanted.items()))


def always_pulled(documents: Iterable[Document]) -> Iterator[Finding]:
    for container in (found for document in documents for found in containers_in(document.data)):
        name = ImageName.parse(container["image"])
        default = "Always" if name.tag == "latest" and not name.digest else "IfNotPresent"
        if (container.get("imagePullPolicy") or default) == "Always":
            yield STILL_PULLED.warning(f"the container {container['name']} pulls {name} whenever it starts")


def roles_and_pools(cluster: Cluster, groups: set[Group]) -> tuple[tuple[Role, ...], tuple[str, ...]]:
    """The groups' roles and pools. If all pools are among them none is named, so later pools count too."""
    pools = {group.pool for group in groups if group.pool}
    return tuple(sorted({group.role for group in groups})), () if pools == set(cluster.pools) else tuple(sorted(pools))


def _tolerates(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value.get("tolerations")) or any(map(_tolerates, value.values()))
    return isinstance(value, list) and any(map(_tolerates, value))
