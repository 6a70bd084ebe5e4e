"""The output folder of `build`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, SupportsBytes

from trustygen.atomic import exchange_folder, recover, write_files
from trustygen.compiler.emit.bundle import Bundle, Deferred
from trustygen.compiler.emit.cloud_settings import cloud_settings
from trustygen.compiler.emit.kube_env import KubeEnv
from trustygen.compiler.emit.release import DAMAGED_BUILD, read_release
from trustygen.compiler.layout import KUBE_ENV_KEY
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, require_format
from trustygen.findings import Code, Origin

RELEASE = "release.tar.gz"
_CHECKSUM, _CLOUD_CONFIG, _METADATA = f"{RELEASE}.sha256", "cloud-config.yaml", "metadata.json"
_SETTINGS, _SETTINGS_FORMAT = "settings.json", 1

FOREIGN_OUTPUT = Code(
    "foreign-output",
    cause="A folder that build would replace holds something that build did not write.",
    cure="Move that away, or choose another folder with -o.",
)
SECRETS_IN_DIST = Code(
    "secrets-in-dist",
    cause="Secrets were to be written into the output of build, which is meant to be safe to share.",
    cure="Choose another folder with -o, or leave -o out.",
)


class Dist(NamedTuple):
    bundles: Sequence[Bundle]
    settings: Mapping[str, Mapping[str, str]]  # by the bundle's name; builds before trustygen 0.3 record none

    @classmethod
    def of(cls, cluster: Cluster, bundles: Sequence[Bundle]) -> Dist:
        groups = {group.name: group for group in cluster.groups}
        return cls(bundles, {bundle.name: cloud_settings(cluster, groups[bundle.name]) for bundle in bundles})


def refuse_secrets_in_dist(folder: Path) -> None:
    """Raise InputError if `folder` is a build's output, a role's folder in it, or a folder beside those."""
    here = folder.absolute()
    # `build -o .` makes the project itself hold releases, so its other folders are not judged by their parent.
    holders = [here] if here.parent == Path.cwd() else [here, here.parent]
    marks = [here, *(holder / name for holder in holders for name in ("master", "node"))]
    marks += (path for holder in holders for path in holder.glob("node-*"))
    if any((mark / _CHECKSUM).is_file() for mark in marks):
        message = f"{folder} is part of the output of build, which never holds a secret; nothing was written"
        raise InputError(SECRETS_IN_DIST.error(message, hint="choose another folder, or leave -o out"))


def write_dist(folder: Path, cluster: Cluster, bundles: Sequence[Bundle]) -> None:
    """Replace these bundles' folders, all or none. With any pool's, the folders of pools that are gone go too."""
    recover(folder)
    names = {bundle.name for bundle in bundles}
    for name in sorted(names):
        if foreign := _foreign_entry(folder / name):
            raise InputError(FOREIGN_OUTPUT.error(f"build did not write {foreign}, and will not replace it"))
    stale: tuple[str, ...] = ()
    if any(bundle.role == "node" for bundle in bundles):
        earlier = (path.parent for pattern in ("node", "node-*") for path in folder.glob(f"{pattern}/{RELEASE}"))
        stale = tuple(path.name for path in earlier if path.name not in names and not _foreign_entry(path))
    files: dict[str, SupportsBytes] = {
        f"{bundle.name}/{name}": content for bundle in bundles for name, content in _files(bundle).items()
    }
    for name, settings in Dist.of(cluster, bundles).settings.items():
        text = json.dumps({"format": _SETTINGS_FORMAT, "settings": settings}, indent=2)
        files[f"{name}/{_SETTINGS}"] = f"{text}\n".encode()
    if not _exchange(folder, files, names | set(stale)):
        write_files(folder, files, remove=stale)


def _exchange(folder: Path, files: dict[str, SupportsBytes], replaced: set[str]) -> bool:
    """Replace the whole output folder at once, if it holds nothing but builds."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        kept = [path for path in folder.iterdir() if path.name not in replaced]
        if any(path.is_symlink() or not (path / RELEASE).is_file() or _foreign_entry(path) for path in kept):
            return False
        others = {f"{path.name}/{file.name}": Deferred(file.read_bytes) for path in kept for file in path.iterdir()}
    except OSError:
        return False  # write_files reports it
    return exchange_folder(folder, files | others)


def _files(bundle: Bundle) -> dict[str, Deferred]:
    return {
        _CLOUD_CONFIG: bundle.deferred_cloud_config,
        RELEASE: bundle.deferred_release,
        _CHECKSUM: Deferred(lambda: f"{bundle.sha256}  {RELEASE}\n".encode()),
        _METADATA: Deferred(lambda: _metadata_json(bundle)),
    }


def _metadata_json(bundle: Bundle) -> bytes:
    items = [{"key": key, "value": value} for key, value in bundle.metadata().items()]
    return json.dumps({"items": items}, indent=2).encode() + b"\n"


def _foreign_entry(folder: Path) -> Path | None:
    """The first entry that build did not write."""
    if not folder.is_dir():
        return folder if folder.exists() else None
    ours = (RELEASE, _CHECKSUM, _CLOUD_CONFIG, _METADATA, _SETTINGS, ".DS_Store")
    return next((path for path in sorted(folder.iterdir()) if path.name not in ours), None)


def read_dist(folder: Path) -> tuple[Bundle, ...]:
    """The bundles of an earlier build, or of one of its folders, exactly as they were written."""
    return tuple(map(_read_bundle, _bundle_folders(folder)))


def read_dist_with_settings(folder: Path) -> Dist:
    bundles = {path: _read_bundle(path) for path in _bundle_folders(folder)}
    files = {bundle.name: path / _SETTINGS for path, bundle in bundles.items()}
    return Dist(tuple(bundles.values()), {name: _read_settings(path) for name, path in files.items() if path.exists()})


def _bundle_folders(folder: Path) -> list[Path]:
    recover(folder)
    releases = [folder / RELEASE] if (folder / RELEASE).is_file() else sorted(folder.glob(f"[!.]*/{RELEASE}"))
    if not releases:
        raise InputError(DAMAGED_BUILD.error(f"{folder} holds no build", hint="name the folder that build wrote"))
    return [release.parent for release in releases]


def _read_settings(path: Path) -> dict[str, str]:
    try:
        stored = json.loads(path.read_bytes())
        require_format("this file", stored["format"], _SETTINGS_FORMAT, Origin(str(path)))
        return {key: str(value) for key, value in stored["settings"].items()}
    except (OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(DAMAGED_BUILD.error("this is not as build wrote it", Origin(str(path)))) from error


def _read_bundle(folder: Path) -> Bundle:
    try:
        found = {name: (folder / name).read_bytes() for name in (RELEASE, _CHECKSUM, _CLOUD_CONFIG, _METADATA)}
        metadata = {item["key"]: item["value"] for item in json.loads(found[_METADATA])["items"]}
        kube_env = KubeEnv.parse(metadata[KUBE_ENV_KEY])
    except OSError as error:
        raise InputError(DAMAGED_BUILD.error(f"cannot read {error.filename}: {error.strerror}")) from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            DAMAGED_BUILD.error("this is not as build wrote it", Origin(str(folder / _METADATA)))
        ) from error
    bundle = read_release(found[RELEASE], (kube_env and kube_env.bucket_url) or None, str(folder / RELEASE))
    agrees = {
        _CHECKSUM: found[_CHECKSUM].split()[:1] == [bundle.sha256.encode()],
        _CLOUD_CONFIG: found[_CLOUD_CONFIG] == bundle.cloud_config,
        _METADATA: kube_env is not None and kube_env.release_sha256 == bundle.sha256,
    }
    for name, agreed in agrees.items():
        if not agreed:
            message = f"this does not match the {RELEASE} beside it: one of them changed after the build"
            raise InputError(DAMAGED_BUILD.error(message, Origin(str(folder / name)), "build again"))
    return bundle
