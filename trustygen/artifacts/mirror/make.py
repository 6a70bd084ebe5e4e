"""Makes a mirror: originals in downloads/, prepared files in files/, and last the layer that names them."""

from __future__ import annotations

import fcntl
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from trustygen.artifacts.downloads import MIRROR_FETCH_FAILED, BucketReader, Downloads
from trustygen.artifacts.mirror import programs, registry
from trustygen.artifacts.mirror.archives import ScratchFolder
from trustygen.artifacts.mirror.images import Image, archive_of, images_in
from trustygen.artifacts.mirror.layer import LAYER, PreviousMirror, layer_text, read_previous
from trustygen.artifacts.mirror.wanted import STILL_PULLED, always_pulled, roles_and_pools, wanted_images
from trustygen.artifacts.pack.blob import Blob, write_blob
from trustygen.atomic import recover, write_file, writing
from trustygen.compiler.plan.artifacts import file_digest
from trustygen.compiler.plan.document import Document, read_documents
from trustygen.compiler.plan.images import ImageName
from trustygen.compiler.plan.model import Artifact, Plan
from trustygen.compiler.plan.planner import Planner
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster, PreparedFile
from trustygen.compiler.targets import Role
from trustygen.errors import InputError, OperationError
from trustygen.findings import Code, Finding, has_errors
from trustygen.progress import SILENT, Progress
from trustygen.text import decode

MIRROR_BUSY = Code(
    "mirror-busy", cause="Another `trustygen mirror` is writing to that folder.", cure="Wait until it has ended."
)


@dataclass(frozen=True)
class Options:
    registries: Mapping[str, str] = field(default_factory=dict)  # the address that serves for a registry's host
    extra_images: Sequence[str] = ()
    skipped_images: Sequence[str] = ()  # shell patterns
    refresh: bool = False  # ask what each tag stands for now
    runtime: bool = True  # False: the machines' image has one
    read_bucket: BucketReader | None = None  # for gs:// addresses


@dataclass(frozen=True)
class Mirror:
    layer: Path
    files: tuple[PreparedFile, ...]
    changed: bool
    warnings: tuple[Finding, ...]


def make_mirror(cluster: Cluster, folder: Path, options: Options | None = None, progress: Progress = SILENT) -> Mirror:
    """Make or update the mirror in `folder`. A failure leaves the previous one whole, and keeps the downloads."""
    options, layer = options or Options(), folder / LAYER
    cluster = replace(cluster, artifacts=replace(cluster.artifacts, prepared=()))
    planner = Planner(cluster)
    plans = [planner.plan(group) for group in cluster.groups]
    if has_errors(planner.problems):
        raise InputError(*planner.problems)
    with _locked(folder):
        earlier = read_previous(layer)
        downloads = Downloads(folder / "downloads", progress, options.read_bucket, MIRROR_FETCH_FAILED)
        builder = _MirrorBuilder(cluster, plans, folder, downloads)
        builder.add_artifacts(without=() if options.runtime else ("runtime", "runc"))
        addons = builder.add_addons()
        extra = _extra_images(options, earlier, wanted_images(cluster, plans, addons, ()))
        builder.add_images(addons, replace(options, extra_images=extra), {} if options.refresh else earlier.manifests)
        files = tuple(sorted(set(builder.files), key=lambda file: (file.kind, file.path, file.source)))
        text = layer_text(files, folder, extra)
        if changed := not layer.exists() or layer.read_bytes() != text:
            write_file(layer, text)
        for path in set(folder.glob("files/*")) - {file.path for file in files}:
            if path.relative_to(folder).as_posix() in earlier.paths:
                path.unlink()
    return Mirror(layer, files, changed or builder.wrote, tuple(dict.fromkeys(builder.warnings)))


def _extra_images(options: Options, earlier: PreviousMirror, of_spec: Collection[ImageName]) -> list[str]:
    """The --image names of this run and of earlier ones, less those that `skipped_images` matches."""
    names = set(map(ImageName.parse, (*options.extra_images, *earlier.extra_images)))
    names |= set(map(ImageName.parse, earlier.unexplained_images)) - set(of_spec)
    return sorted(str(name) for name in names if not any(_matches(name, p) for p in options.skipped_images))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with writing(folder):
        (folder / "downloads").mkdir(parents=True, exist_ok=True)
        lock = (folder / "downloads" / "lock").open("w")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise OperationError(MIRROR_BUSY.error(f"another trustygen is making the mirror in {folder}")) from error
        recover(folder / "files")
        yield


class _MirrorBuilder:
    def __init__(self, cluster: Cluster, plans: Sequence[Plan], folder: Path, downloads: Downloads) -> None:
        self._cluster, self._plans, self._folder, self._downloads = cluster, plans, folder, downloads
        self.files: list[PreparedFile] = []
        self.warnings: list[Finding] = []
        self.wrote = False

    def add_artifacts(self, without: Sequence[str]) -> None:
        users: dict[Artifact, list[Plan]] = defaultdict(list)
        for plan in self._plans:
            for artifact in plan.artifacts:
                if artifact.kind not in without:
                    users[artifact].append(plan)
        for artifact, plans in users.items():
            original = artifact.local_path or self._downloads.from_addresses(artifact.urls, artifact.digest)
            entry = PreparedFile(artifact.kind, artifact.digest, Path(), "", tuple(sorted({p.role for p in plans})))
            with self._scratch_folder(f"the {artifact.kind} artifact") as scratch:
                if artifact.kind == "kubernetes":
                    self._add_kubernetes(entry, original, plans, scratch)
                elif artifact.kind == "image":
                    self._add_image_archive(entry, original, scratch)
                elif artifact.kind == "cni":
                    plugins = str(plans[0].settings["CNI_PLUGINS"]).split()
                    self._add(entry, "cni.tar", programs.cni_archive(original, plugins, scratch))
                elif artifact.kind == "runtime":
                    self._add(entry, f"{self._cluster.runtime}.tar", programs.runtime_archive(original, scratch))
                else:
                    self._add(entry, artifact.kind, Blob.of(original))

    def add_addons(self) -> list[Document]:
        """Fetch the add-ons that have a URL, keep what rendering fetched, and return the objects of all add-ons."""
        documents: list[Document] = []
        for addon in (addon for plan in self._plans for addon in plan.addon_files):
            documents += addon.documents
            if fetched := addon.fetched:
                name = addon.name + fetched.path.suffix
                self._add(PreparedFile("addon", fetched.pin, Path(), "", ("master",)), name, Blob.of(fetched.path))
            if addon.url and addon.digest:
                original = self._downloads.from_addresses([addon.url], addon.digest)
                text = decode(original.read_bytes(), "replace")
                documents += read_documents(Rendered(addon.name, text, text))
                self._add(PreparedFile("addon", addon.digest, Path(), "", ("master",)), addon.name, Blob.of(original))
        return documents

    def add_images(self, addons: list[Document], options: Options, pinned: Mapping[str, str]) -> None:
        self.warnings += always_pulled((*addons, *(pod.document for plan in self._plans for pod in plan.pods)))
        for name, groups in wanted_images(self._cluster, self._plans, addons, options.extra_images).items():
            groups = {group for group in groups if not self._supplies(name, group)}
            if not groups or any(_matches(name, pattern) for pattern in options.skipped_images):
                continue
            if name.digest and self._cluster.runtime == "docker":
                self.warnings.append(STILL_PULLED.warning(f"Docker can load no image under a digest, such as {name}"))
                continue
            pulled = registry.pull(name, pinned.get(str(name)), self._downloads, options.registries)
            roles, pools = roles_and_pools(self._cluster, groups)
            entry = PreparedFile("image", str(name), Path(), "", roles, pools, manifest=pulled.manifest)
            with self._scratch_folder(str(name)) as scratch:
                self._add_image(entry, Image((str(name),), pulled.config, pulled.layers), scratch)

    def _supplies(self, name: ImageName, group: Group) -> bool:
        return any(group.gets(file) and name in map(ImageName.parse, file.images) for file in self.files)

    def _add_kubernetes(self, entry: PreparedFile, tarball: Path, plans: list[Plan], scratch: ScratchFolder) -> None:
        images: dict[Role, set[tuple[str, str]]] = {role: set() for role in entry.roles}
        for plan in plans:
            images[plan.role].update(plan.images.items())
        for part in programs.kubernetes_parts(tarball, images, scratch):
            own = replace(entry, kind="image" if part.is_image else "kubernetes", roles=part.roles, images=part.images)
            self._add(own, f"{part.name}.tar", part.content)

    def _add_image_archive(self, entry: PreparedFile, archive: Path, scratch: ScratchFolder) -> None:
        images = images_in("an archive of artifacts.images", archive, scratch)
        if images and all(image.names for image in images):
            for image in images:
                self._add_image(entry, image, scratch)
        else:  # only the runtime knows what to make of it
            self._add(entry, "images.tar", Blob.of(scratch.inflated("an archive of artifacts.images", archive)))

    def _add_image(self, entry: PreparedFile, image: Image, scratch: ScratchFolder) -> None:
        short_name = ImageName.parse(image.names[0]).repository.rpartition("/")[2]
        self._add(replace(entry, images=image.names), f"{short_name}.tar", archive_of(image, scratch))

    def _add(self, entry: PreparedFile, name: str, content: Blob) -> None:
        """Store a file under a name made from its digest, so that no file of the previous mirror is changed."""
        digest, plain = content.sha256(), Path(re.sub(r"[^A-Za-z0-9._-]", "_", name)[-100:])
        path = self._folder / "files" / f"{plain.stem}-{digest[:12]}{plain.suffix}"
        if not (path.is_file() and file_digest(path) == f"sha256:{digest}"):
            write_blob(path, content, compress=False)
            self.wrote = True
        self.files.append(replace(entry, path=path, digest=f"sha256:{digest}"))

    @contextmanager
    def _scratch_folder(self, what: str) -> Iterator[ScratchFolder]:
        path = self._folder / "downloads" / "scratch"
        shutil.rmtree(path, ignore_errors=True)  # a killed run's
        try:
            with self._downloads.progress.task(f"preparing {what}"), writing(path):
                path.mkdir()
                yield ScratchFolder(path)
        finally:
            shutil.rmtree(path, ignore_errors=True)


def _matches(name: ImageName, pattern: str) -> bool:
    return fnmatchcase(str(name), pattern) or fnmatchcase(str(name), str(ImageName.parse(pattern)))
