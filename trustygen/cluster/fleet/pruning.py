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
from trustygen.agent.addons.webhooks import GATEKEEPERS
from trustygen.agent.base.redact import redact
from trustygen.artifacts.downloads import Downloads
from trustygen.cluster.gce.machine_metadata import files_in
from trustygen.cluster.gce.storage import Storage, download_object
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.cloud_config import DELIVERED
from trustygen.compiler.layout import ADDON_TABLE
from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.apis import cluster_wide_kinds
from trustygen.compiler.plan.document import objects_in, read_documents
from trustygen.compiler.plan.model import STAGED
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.errors import InputError, OperationError
from trustygen.progress import SILENT
from trustygen.text import decode

Fetch = Callable[[str, str], bytes | None]  # an add-on by its URL and digest; None if it cannot be had
_Manifest = tuple[bytes, str]  # with its entry's namespace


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
    """The objects that the master deletes. `old` is the running release's files, or None if they are lost.

    Without prune_addons those are only webhooks. A release without a table of add-ons recorded none, and loses none.
    """
    after = _AddonTable(contents_of(new))
    if old is None:
        return Pruning(unknown=("list of the last release",) if after.prune else ())
    before, unknown = _AddonTable(old), []

    def read(table: _AddonTable, other: _AddonTable) -> Iterator[_Manifest]:
        """The add-ons that only `table` has, and that no release file holds."""
        unknown.extend(table.missing)
        for (digest, namespace), row in table.remote.items():
            if (digest, namespace) in other.remote:
                continue
            if (content := fetch(row["url"], digest)) is None:
                unknown.append(row["name"])
            else:
                yield content, namespace

    gone = _objects([*before.manifests - after.manifests, *read(before, after)])
    for staying in (after.manifests, read(after, before)):
        for identity in _objects(staying) if gone else ():
            gone.pop(identity, None)
    if not after.prune:
        return Pruning(deleted=tuple(label for identity, label in sorted(gone.items()) if identity.kind in GATEKEEPERS))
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
        self.manifests = {
            (contents[row["path"]], row.get("namespace", "")) for row in rows if row.get("path") in contents
        }
        self.missing: list[str] = [row["name"] for row in rows if "path" in row and row["path"] not in contents]
        self.remote = {(row["digest"], row.get("namespace", "")): row for row in rows if "url" in row}


def _objects(manifests: Iterable[_Manifest]) -> dict[_Identity, str]:
    found: list[tuple[Any, str]] = []
    for content, default in manifests:
        text = decode(content, "replace")
        with suppress(InputError):  # the master cannot have applied it either
            documents = read_documents(Rendered("an add-on", text, text))
            found += [(data, default) for document in documents for _, data in objects_in(document.data)]
    cluster_wide, objects = cluster_wide_kinds(data for data, _ in found), {}
    for data, default in found:
        if name := value_at(data, "metadata", "name"):
            version, kind = str(data.get("apiVersion")), str(data.get("kind"))
            namespace = "" if (version, kind) in cluster_wide else str(data["metadata"].get("namespace") or default)
            label = f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"
            objects[_Identity(version.rpartition("/")[0], kind, namespace or "default", str(name))] = redact(label)
    return objects
