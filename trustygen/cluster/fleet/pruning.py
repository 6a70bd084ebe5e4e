"""Which objects of the add-ons leave the cluster when the master goes from one release to another."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trustygen.agent.addons.inventory import NEVER_PRUNED
from trustygen.agent.base.redact import redact
from trustygen.artifacts.downloads import Downloads
from trustygen.cluster.gce.machine_metadata import files_in
from trustygen.cluster.gce.storage import Storage, download_object
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.cloud_config import DELIVERED
from trustygen.compiler.layout import ADDON_TABLE
from trustygen.compiler.plan.document import read_documents
from trustygen.compiler.plan.model import STAGED
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.errors import InputError, OperationError
from trustygen.progress import SILENT
from trustygen.text import decode

Fetch = Callable[[str, str], bytes | None]  # an add-on by its URL and digest; None if it cannot be had


@dataclass(frozen=True)
class Pruning:
    deleted: tuple[str, ...] = ()  # each as `Kind namespace/name`
    kept: tuple[str, ...] = ()  # they leave the spec, and are of a kind that is never deleted
    unknown: tuple[str, ...] = ()  # changed add-ons that cannot be read, so their objects are not known


class _Identity(NamedTuple):
    api_group: str
    kind: str
    namespace: str
    name: str


def contents_of(bundle: Bundle) -> dict[str, bytes]:
    return {file.path: file.content for file in bundle.files}


def contents_in(user_data: str, new: Bundle) -> dict[str, bytes] | None:
    """The add-ons of a user-data's release. One that was too large for it is known only if `new` has it too."""
    contents = {path: text.encode() for path, text in files_in(user_data).items()}
    by_digest = {hashlib.sha256(file.content).hexdigest(): file.content for file in new.files}
    rows = (line.split(" ", 3) for line in contents.get(DELIVERED, b"").decode().splitlines())
    return contents | {row[-1]: by_digest[row[0]] for row in rows if row[0] in by_digest} or None


def pruning_between(old: Mapping[str, bytes] | None, new: Bundle, fetch: Fetch = lambda url, digest: None) -> Pruning:
    """The objects that prune_addons removes. `old` is the running release's files, or None if they are lost.

    A release without a table of add-ons recorded no objects, and so loses none.
    """
    after = _AddonTable(contents_of(new))
    if not after.prune:
        return Pruning()
    if old is None:
        return Pruning(unknown=("list of the last release",))
    before, unknown = _AddonTable(old), []

    def read(table: _AddonTable, other: _AddonTable) -> Iterator[bytes]:
        """The add-ons that only `table` has, and that no release file holds."""
        unknown.extend(table.missing)
        for digest in (digest for digest in table.remote if digest not in other.remote):
            if (manifest := fetch(table.remote[digest]["url"], digest)) is None:
                unknown.append(table.remote[digest]["name"])
            else:
                yield manifest

    gone = _objects([*before.manifests - after.manifests, *read(before, after)])
    for staying in (after.manifests, read(after, before)):
        for identity in _objects(staying) if gone else ():
            gone.pop(identity, None)
    return Pruning(
        deleted=tuple(label for identity, label in sorted(gone.items()) if identity.kind not in NEVER_PRUNED),
        kept=tuple(label for identity, label in sorted(gone.items()) if identity.kind in NEVER_PRUNED),
        unknown=tuple(dict.fromkeys(map(redact, unknown))),
    )


def fetch_addon(new: Bundle, url: str, digest: str) -> bytes | None:
    """Get an add-on from where the master gets it, or from the mirror's file that is to be staged there."""
    local = next((item.local_path for item in new.artifacts if item.digest == digest), None)
    with suppress(OperationError, OSError), tempfile.TemporaryDirectory() as folder:
        if local:
            return local.read_bytes()
        if url.startswith(STAGED):
            stored = Storage(new.bucket or "").read(url.removeprefix(STAGED))
            return stored[0] if stored else None
        return Downloads(Path(folder), SILENT, read_bucket=download_object).from_addresses([url], digest).read_bytes()
    return None


class _AddonTable:
    def __init__(self, contents: Mapping[str, bytes]) -> None:
        table = json.loads(contents.get(ADDON_TABLE, b"{}"))
        rows = table.get("addons", ())
        self.prune = bool(table.get("prune"))
        self.manifests = {contents[row["path"]] for row in rows if row.get("path") in contents}
        self.missing: list[str] = [row["name"] for row in rows if "path" in row and row["path"] not in contents]
        self.remote: dict[str, dict[str, str]] = {row["digest"]: row for row in rows if "url" in row}


def _objects(manifests: Iterable[bytes]) -> dict[_Identity, str]:
    objects: dict[_Identity, str] = {}
    for manifest in manifests:
        text = decode(manifest, "replace")
        try:
            documents = read_documents(Rendered("an add-on", text, text))
        except InputError:
            continue  # the master cannot have applied it either
        for document in documents:
            objects.update(_identities(document.data))
    return objects


def _identities(data: Any) -> Iterator[tuple[_Identity, str]]:
    if not isinstance(data, dict):
        return
    kind, metadata = str(data.get("kind")), data.get("metadata")
    if kind.endswith("List") and isinstance(data.get("items"), list):
        for item in data["items"]:
            yield from _identities(item)
    elif isinstance(metadata, dict) and metadata.get("name"):
        namespace, name = str(metadata.get("namespace") or ""), str(metadata["name"])
        api_group = str(data.get("apiVersion")).rpartition("/")[0]
        label = f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"
        yield _Identity(api_group, kind, namespace or "default", name), redact(label)
