"""Puts a mirror's files in place of a plan's downloads."""

from __future__ import annotations

from dataclasses import replace

from trustygen.compiler.plan.artifacts import staged_url
from trustygen.compiler.plan.images import ImageName, containers_in, static_pod_images
from trustygen.compiler.plan.model import Addon, Artifact, Plan
from trustygen.compiler.spec.model import Cluster, PreparedFile
from trustygen.findings import Code, Finding

NOT_MIRRORED = Code(
    "not-mirrored",
    cause="The mirror lacks a download or an image, so machines need the internet or a registry for it.",
    cure="Run `trustygen mirror` again after a change of the spec or of trustygen. Waive what you left out on purpose.",
)
_RUNTIME = ("runtime", "runc")
_HINT = "run `trustygen mirror` again"


def with_prepared_files(cluster: Cluster, plan: Plan, problems: list[Finding]) -> Plan:
    """The plan with the mirror's files for its downloads, warning of any it lacks. `stage` verifies the files."""
    files = [file for file in cluster.artifacts.prepared if plan.group.gets(file)]
    chosen = [file for file in files if file.is_from_registry]
    kept: list[Artifact] = []
    lacking: list[str] = []
    for artifact in plan.artifacts:
        parts = [file for file in files if file.source == artifact.digest]
        if _can_replace(artifact, parts, plan):
            chosen += parts
            continue
        kept.append(artifact)
        is_left_out = artifact.kind in _RUNTIME and not any(file.kind in _RUNTIME for file in files)  # --no-runtime
        if not (artifact.local_path or artifact.urls[0].startswith("gs://") or is_left_out):
            lacking.append(f"the {artifact.kind} download")

    addons: list[Addon] = []
    for addon in plan.addon_files:
        if file := next((file for file in files if file.kind == "addon" and file.source == addon.digest), None):
            chosen.append(file)
            addon = replace(addon, url=staged_url(file.path, file.digest), digest=file.digest)
        elif addon.url and not addon.url.startswith("gs://"):
            lacking.append(f"the add-on {addon.name}")
        addons.append(addon)

    # An archive that the mirror has not seen may hold any image.
    if not any(artifact.kind == "image" for artifact in kept):
        lacking += (f"the image {name}" for name in _images_to_pull(cluster, plan, chosen))
    origin = cluster.origin("artifacts", "prepared")
    problems += (NOT_MIRRORED.warning(f"the mirror lacks {what}", origin, _HINT) for what in lacking)

    split_off = {name for file in chosen if file.kind == "image" for name in file.images}
    artifacts = sorted({*kept, *map(_staged, chosen)}, key=lambda artifact: (artifact.kind, artifact.digest))
    return replace(
        plan,
        artifacts=tuple(artifacts),
        images={name: tag for name, tag in plan.images.items() if tag not in split_off},
        addon_files=tuple(addons),
    )


def _can_replace(artifact: Artifact, parts: list[PreparedFile], plan: Plan) -> bool:
    wanted_images = set(plan.images.values()) if artifact.kind == "kubernetes" else set()
    has_images = wanted_images <= {name for part in parts for name in part.images}
    return has_images and any(part.kind == artifact.kind for part in parts)


def _images_to_pull(cluster: Cluster, plan: Plan, own: list[PreparedFile]) -> list[ImageName]:
    """The images that the mirror lacks. An add-on's pods may run on any machine, so any group's files count."""
    here = (*plan.images.values(), *(name for file in own for name in file.images))
    anywhere = (name for file in cluster.artifacts.prepared for name in file.images)
    of_addons = {ImageName.parse(found["image"]) for addon in plan.addons for found in containers_in(addon.data)}
    of_pods = static_pod_images(plan) - set(map(ImageName.parse, here))
    return sorted(of_pods | (of_addons - set(map(ImageName.parse, anywhere)) if of_addons else set()))


def _staged(file: PreparedFile) -> Artifact:
    return Artifact(file.kind, file.digest, (staged_url(file.path, file.digest),), file.path, file.source)
