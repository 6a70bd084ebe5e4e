"""Asks the registries whether they have the images that the cluster's own components will pull."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.artifacts.mirror.registry import is_on_loopback, why_missing
from trustygen.cluster.gce.parallel import in_parallel
from trustygen.compiler.nested import texts_in
from trustygen.compiler.pipeline import Build
from trustygen.compiler.plan.images import ImageName, containers_in
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding, Origin

IMAGE_NOT_FOUND = Code(
    "image-not-found",
    cause="The registry says that it lacks an image of etcd, CoreDNS, the pod sandbox or another component, or has "
    "it only for other processors. Machines could not start that component.",
    cure="Mend the image's name, or push it. If machines get it in another way, pass --no-preflight.",
)


def check_images(build: Build, *, is_emulated: bool) -> list[Finding]:
    """Only a registry's plain no is a finding: machines may reach, or log in to, one that this computer cannot.

    A real machine does not share this computer's loopback, and a stand-in for Compute Engine asks nothing else.
    """
    wanted = {
        name: origin
        for plan in build.plans
        for name, origin in _pulled(build.cluster.as_seen_by(plan.group), plan)
        if is_on_loopback(name.registry) == is_emulated
    }
    return [
        IMAGE_NOT_FOUND.error(f"machines cannot pull {name}: {reason}", wanted[name], IMAGE_NOT_FOUND.cure)
        for name, reason in zip(wanted, in_parallel(why_missing, wanted), strict=True)
        if reason
    ]


def _pulled(cluster: Cluster, plan: Plan) -> Iterator[tuple[ImageName, Origin | None]]:
    """The images of our components that the group's machines get from the registry in their name."""
    has_archives = any(each.kind == "image" and not each.prepared_from for each in plan.artifacts)  # of any content
    runtime = cluster.components[cluster.runtime]
    settings = [*runtime.flags, *(step for path, _ in texts_in(runtime.config) for step in path)]
    if has_archives or {"config_path", "mirrors", "registry-mirror", "registry-mirrors"}.intersection(settings):
        return
    documents = [pod.document for pod in plan.pods if pod.component]
    documents += (document for addon in plan.addon_files if not addon.user for document in addon.documents)
    references = [container["image"] for document in documents for container in containers_in(document.data)]
    mirrored = (name for file in cluster.artifacts.prepared for name in file.images)
    at_hand = set(map(ImageName.parse, (*plan.images.values(), *mirrored)))
    for reference in (*references, str(plan.settings["PAUSE_IMAGE"])):
        if (name := ImageName.parse(reference)) not in at_hand:
            yield name, _origin(cluster, reference)


def _origin(cluster: Cluster, reference: str) -> Origin | None:
    for name, user in cluster.components.items():
        for path, text in texts_in({"image": user.image, "flags": user.flags, "config": user.config}):
            if text == reference:
                return cluster.origin("components", name, *(step for step in path if isinstance(step, str)))
    return None
