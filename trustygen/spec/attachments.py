"""The spec's entries that name other files: pods, add-ons, files, artifacts and the manifest tree."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from trustygen.errors import InputError
from trustygen.findings import Code, did_you_mean
from trustygen.spec.model import Artifacts, ArtifactSource, KeyPath, Template, UserFile
from trustygen.spec.source import may_hold_key
from trustygen.spec.text import CANNOT_READ, read_bytes, read_text
from trustygen.spec.validate import MISSING_KEY, dotted
from trustygen.spec.values import Values
from trustygen.targets import Role

CONFLICTING_KEYS = Code(
    "conflicting-keys",
    cause="An entry of the spec has two keys that exclude each other.",
    cure="Delete one of them. In a later layer, null removes a key that an earlier one set.",
)
UNKNOWN_POOL = Code(
    "unknown-pool",
    cause="A pod or file is meant for a pool that the spec does not have.",
    cure="Mend the name, or add the pool.",
)

T = TypeVar("T")
Entry = dict[str, Any]


class Attachments:
    """Reads each entry, and rejects one that is wrong so that the others are still read."""

    def __init__(self, values: Values, spec: Entry, *, pools_known: bool) -> None:
        self._values = values
        self._origin = values.origin
        self._spec = spec
        self._pools_known = pools_known

    def pods(self) -> tuple[Template, ...]:
        return self._each(("pods",), self._spec["pods"], self._pod)

    def addons(self) -> tuple[Template, ...]:
        return self._each(("addons",), self._spec["addons"], self._addon)

    def files(self) -> tuple[UserFile, ...]:
        return self._each(("files",), self._spec["files"], self._file)

    def manifests(self) -> Path | None:
        return self._one(("manifests",), self._spec["manifests"], lambda at, _: self._local(at, folder_too=True))

    def artifacts(self) -> Artifacts:
        entries = dict(self._spec["artifacts"])
        images = self._each(("artifacts", "images"), entries.pop("images"), self._artifact)
        single = {name: self._one(("artifacts", name), entry, self._artifact) for name, entry in entries.items()}
        return Artifacts(images=images, **single)

    def _one(self, at: KeyPath, entry: Any, read: Callable[[KeyPath, Any], T]) -> T | None:
        if entry is None:
            return None
        try:
            return read(at, entry)
        except InputError as error:
            self._values.reject(at, *error.findings)
            return None

    def _each(self, at: KeyPath, entries: list[Any], read: Callable[[KeyPath, Any], T | None]) -> tuple[T, ...]:
        results = (self._one((*at, index), entry, read) for index, entry in enumerate(entries))
        return tuple(result for result in results if result is not None)

    def _pod(self, at: KeyPath, entry: Entry) -> Template:
        roles, pools = self._audience(at, entry)
        path = self._local((*at, "file"))
        return Template(str(path), read_text(path, self._origin(*at, "file")), roles, pools, self._origin(*at))

    def _addon(self, at: KeyPath, _: str) -> Template:
        path = self._local(at)
        return Template(str(path), read_text(path, self._origin(*at)), ("master",), (), self._origin(*at))

    def _file(self, at: KeyPath, entry: Entry) -> UserFile:
        roles, pools = self._audience(at, entry)
        if self._either(at, entry, "content", "file") == "content":
            content = entry["content"].encode(errors="replace")
        else:
            content = read_bytes(self._local((*at, "file")), self._origin(*at, "file"))
        return UserFile(entry["path"], content, int(entry["mode"], 8), roles, pools, self._origin(*at, "path"))

    def _artifact(self, at: KeyPath, entry: Entry) -> ArtifactSource | None:
        if any(path[:-1] == at for path in self._values.rejected):
            return None  # what it now seems to lack is what was rejected
        is_local = self._either(at, entry, "path", "url") == "path"
        digest = None
        if not is_local or entry["sha256"] or entry["sha512"]:
            algorithm = self._either(at, entry, "sha256", "sha512")
            digest = f"{algorithm}:{entry[algorithm]}"
        if entry["roles"] and "images" not in at:
            message = f"both roles need {dotted(at)}: only an image archive takes roles"
            raise InputError(CONFLICTING_KEYS.error(message, self._origin(*at, "roles")))
        roles: tuple[Role, ...] = tuple(entry["roles"] or ("master", "node"))
        if not is_local:
            return ArtifactSource(None, (entry["url"], *entry["mirrors"]), digest, self._origin(*at), roles)
        if entry["mirrors"]:
            message = f"{dotted(at)} has mirrors, which go with url and not with path"
            raise InputError(CONFLICTING_KEYS.error(message, self._origin(*at, "mirrors")))
        return ArtifactSource(self._local((*at, "path")), (), digest, self._origin(*at), roles)

    def _either(self, at: KeyPath, entry: Entry, first: str, second: str) -> str:
        given = [key for key in (first, second) if entry[key] is not None]
        if not given:
            raise InputError(MISSING_KEY.error(f"{dotted(at)} needs {first} or {second}", self._origin(*at)))
        if len(given) > 1:
            message = f"{dotted(at)} has both {first} and {second}"
            raise InputError(CONFLICTING_KEYS.error(message, self._origin(*at, second), "keep one"))
        return given[0]

    def _audience(self, at: KeyPath, entry: Entry) -> tuple[tuple[Role, ...], tuple[str, ...]]:
        pools = tuple(entry["pools"] or ())
        roles: list[Role] = entry["roles"] or (["node"] if pools else ["master", "node"])
        if pools and "node" not in roles:
            message = f"{dotted(at)} names pools, but its roles leave out node"
            raise InputError(CONFLICTING_KEYS.error(message, self._origin(*at, "pools")))
        known, findings = self._spec["pools"], []
        for index, pool in enumerate(pools):
            if self._pools_known and pool not in known:
                hint = did_you_mean(pool, known) or f"the pools are: {', '.join(list(known)[:10]) or 'none'}"
                findings.append(
                    UNKNOWN_POOL.error(f"there is no pool {pool!r}", self._origin(*at, "pools", index), hint)
                )
        if findings:
            raise InputError(*findings)
        return tuple(sorted(set(roles))), pools

    def _local(self, at: KeyPath, *, folder_too: bool = False) -> Path:
        """The path at `at`, relative to the file that names it. It must exist."""
        node = self._values.nodes[at]
        typed = str(node.value).strip()
        if "\n" in typed or may_hold_key(typed):
            raise InputError(CANNOT_READ.error(f"{dotted(at)} must be a path, not a file's content", node.origin))
        # os.path's tests answer False to a name that is too long or holds a NUL, where pathlib's raise.
        wanted = os.path.exists if folder_too else os.path.isfile
        spellings = [node.source.folder / os.path.expanduser(text) for text in (typed, typed.replace("\\", "/"))]  # noqa: PTH111
        for path in spellings:
            if wanted(path):
                return path
        path = spellings[0]
        reason = "it is not a regular file" if os.path.lexists(path) and not folder_too else "there is no such file"
        hint = f"the path is relative to {node.source.name}" if node.source.folder != Path() else None
        if "://" in typed:
            message = f"{dotted(at)} must be a local path: a build downloads nothing"
            raise InputError(CANNOT_READ.error(message, node.value_origin, "save the file beside the spec"))
        if "*" in typed or (os.path.isdir(path) and not folder_too):  # noqa: PTH112
            hint = "name each file by itself; a folder or a pattern is not expanded"
        raise InputError(CANNOT_READ.error(f"cannot read {path}: {reason}", node.value_origin, hint))
