"""The spec's lists of entries, and the files that they name: pods, add-ons, files, jobs, artifacts and the tree."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from trustygen.compiler.nested import KeyPath, dotted
from trustygen.compiler.spec.model import (
    Artifacts,
    ArtifactSource,
    PreparedFile,
    UserFile,
    UserJob,
)
from trustygen.compiler.spec.source import CANNOT_READ, MAX_FILE_BYTES, PAST_LIMIT, may_hold_key, quoted, read_bytes
from trustygen.compiler.spec.validate import BAD_VALUE, MISSING_KEY
from trustygen.compiler.spec.values import Values
from trustygen.compiler.spec.workloads import (
    AddonEntry,
    Chart,
    Kustomization,
    RemoteAddon,
    RemoteChart,
    SecretAddon,
    Template,
)
from trustygen.compiler.targets import Role
from trustygen.errors import InputError
from trustygen.findings import Code, Origin, did_you_mean
from trustygen.text import decode_text

CONFLICTING_KEYS = Code(
    "conflicting-keys",
    cause="An entry of the spec has two keys that exclude each other.",
    cure="Delete one of them. In a later layer, null removes a key that an earlier one set.",
)
UNKNOWN_POOL = Code(
    "unknown-pool",
    cause="A pod, file or job is meant for a pool that the spec does not have.",
    cure="Mend the name, or add the pool.",
)

MAX_TOTAL_BYTES = 128 << 20
MAX_FOLDER_ENTRIES = 5000

_MANIFEST_NAME = re.compile(r".+\.(ya?ml|json)(\.(j2|jinja2?))?", re.IGNORECASE)
# The key that gives each kind of add-on its source, and the others that it takes beside `namespace`.
_ADDON_KEYS = {
    "file": ("template",),
    "url": ("sha256", "template"),
    "chart": ("name", "values", "template", "repo", "version", "sha256"),
    "kustomize": (),
    "secret": ("keys", "type"),
}
_SECRET_TYPES = {".dockerconfigjson": "kubernetes.io/dockerconfigjson", "tls.crt tls.key": "kubernetes.io/tls"}

T = TypeVar("T")
Entry = dict[str, Any]


class Attachments:
    """Reads each entry, and rejects one that is wrong so that the others are still read."""

    def __init__(self, values: Values, spec: Entry, *, pools_known: bool) -> None:
        self._values = values
        self._origin = values.origin
        self._spec = spec
        self._pools_known = pools_known
        self._bytes_named = 0

    def pods(self) -> tuple[Template, ...]:
        return self._each(("pods",), self._spec["pods"], self._pod)

    def addons(self) -> tuple[AddonEntry, ...]:
        entries = self._each(("addons",), self._spec["addons"], self._addon)
        return tuple(addon for entry in entries for addon in entry)

    def jobs(self) -> tuple[UserJob, ...]:
        return self._each(("jobs",), self._spec["jobs"], self._job)

    def contents(
        self, at: KeyPath, paths: list[Any], parse: Callable[[Path, bytes, Origin | None], T]
    ) -> tuple[T, ...]:
        """What `parse` makes of each file of the list at `at`."""

        def read(at: KeyPath, _: str) -> T:
            path = self._local(at)
            return parse(path, self._read(path, at), self._origin(*at))

        return self._each(at, paths, read)

    def files(self) -> tuple[UserFile, ...]:
        return self._each(("files",), self._spec["files"], self._file)

    def manifests(self) -> Path | None:
        return self._one(("manifests",), self._spec["manifests"], lambda at, _: self._local(at, folder_too=True))

    def secrets_folder(self) -> Path | None:
        """It is relative to the file that names it, and need not exist yet."""
        if not (typed := self._spec["secrets_folder"]):
            return None
        return self._values.nodes["secrets_folder",].source.folder / os.path.expanduser(str(typed).strip())  # noqa: PTH111

    def artifacts(self) -> Artifacts:
        entries = dict(self._spec["artifacts"])
        images = self._each(("artifacts", "images"), entries.pop("images"), self._artifact)
        prepared = self._each(("artifacts", "prepared"), entries.pop("prepared"), self._prepared_file)
        single = {name: self._one(("artifacts", name), entry, self._artifact) for name, entry in entries.items()}
        return Artifacts(images=images, prepared=prepared, runtime_stands_in=False, **single)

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
        roles, pools = self._roles_and_pools(at, entry)
        return replace(self._template(at, entry, self._local((*at, "file"))), roles=roles, pools=pools)

    def _addon(self, at: KeyPath, entry: Entry) -> list[AddonEntry]:
        if any(path[: len(at)] == at for path in self._values.rejected):
            return []  # what it now seems to lack is what was rejected
        kind = self._exactly_one_of(at, entry, *_ADDON_KEYS)
        for key in entry:
            if entry[key] not in (None, {}) and key not in (kind, "namespace", *_ADDON_KEYS[kind]):
                takers = " or ".join(name for name, keys in _ADDON_KEYS.items() if key in keys)
                message = f"{dotted(at)} has {key}, which goes with {takers} and not with {kind}"
                raise InputError(CONFLICTING_KEYS.error(message, self._origin(*at, key)))
        readers = {"url": self._remote_addon, "chart": self._chart, "kustomize": self._overlay, "secret": self._secret}
        found = self._manifests(at, entry) if kind == "file" else [readers[kind](at, entry)]
        return [replace(addon, namespace=entry["namespace"]) for addon in found]

    def _overlay(self, at: KeyPath, entry: Entry) -> AddonEntry:
        path = self._local((*at, "kustomize"), folder_too=True)
        is_own_file = path.stem.lower() == "kustomization" and not path.is_dir()
        if not (is_own_file or path.is_dir()):
            message = f"{path} is not a folder with a kustomization.yaml"
            raise InputError(CANNOT_READ.error(message, self._origin(*at, "kustomize")))
        return Kustomization(path.parent if is_own_file else path, self._origin(*at), None)

    def _secret(self, at: KeyPath, entry: Entry) -> AddonEntry:
        keys = dict(sorted((entry["keys"] or {}).items()))
        if not keys or not all(keys.values()):
            hint = "write keys: {KEY: NAME}, with the names given to `trustygen secrets add`"
            raise InputError(MISSING_KEY.error(f"{dotted(at)} needs keys beside secret", self._origin(*at), hint))
        kind = entry["type"] or _SECRET_TYPES.get(" ".join(keys), "Opaque")
        return SecretAddon(entry["secret"], keys, kind, self._origin(*at), None)

    def _chart(self, at: KeyPath, entry: Entry) -> AddonEntry:
        address, values = entry["chart"], entry["values"] or {}
        is_remote = bool(entry["repo"]) or "://" in address
        has_versions = bool(entry["repo"]) or address.startswith("oci://")
        if is_remote and not re.fullmatch(r"[\w.-]+" if entry["repo"] else r"(oci|https?)://[^\s/]+/[!-~]+", address):
            hint = "write oci://REGISTRY/NAME, the https address of a .tgz, or a name alone beside repo"
            raise InputError(BAD_VALUE.error(f"{dotted(at)}.chart names no chart", self._origin(*at, "chart"), hint))
        for key, is_needed in (("version", has_versions), ("sha256", is_remote)):
            if is_needed and not entry[key]:
                hint = "give its version, and as sha256 what sha256sum prints for the file that `helm pull` saves"
                raise InputError(MISSING_KEY.error(f"{dotted(at)} needs {key} for this chart", self._origin(*at), hint))
            if entry[key] and not is_needed:
                message = f"{dotted(at)} has {key}, which a chart takes only from a repository or a registry"
                raise InputError(CONFLICTING_KEYS.error(message, self._origin(*at, key), "add repo, or take it out"))
        remote = RemoteChart(address.rstrip("/"), entry["repo"], entry["version"], f"sha256:{entry['sha256']}")
        source = remote if is_remote else self._local((*at, "chart"), folder_too=True)
        if isinstance(values, str):
            values = self._template(at, entry, self._local((*at, "values")))
        last = source.resolve().name if isinstance(source, Path) else source.address.partition("?")[0].split("/")[-1]
        name = entry["name"] or re.sub(r"(-v?\d+\.\d.*)?\.(tgz|tar\.gz)$", "", last).strip("-")
        return Chart(source, name, values, entry["template"] is not False, self._origin(*at), None)

    def _manifests(self, at: KeyPath, entry: Entry) -> list[AddonEntry]:
        path = self._local((*at, "file"), folder_too=True)
        if not path.is_dir():
            return [self._template(at, entry, self._local((*at, "file")))]
        return [
            replace(self._template(at, entry, file), folder=path) for file in _manifests_in(path, self._origin(*at))
        ]

    def _remote_addon(self, at: KeyPath, entry: Entry) -> AddonEntry:
        if not entry["sha256"]:
            hint = "download the file once, and give what sha256sum prints for it"
            raise InputError(MISSING_KEY.error(f"{dotted(at)} needs sha256 beside url", self._origin(*at), hint))
        if entry["template"]:
            message = f"{dotted(at)} cannot be a template: a build downloads nothing"
            raise InputError(CONFLICTING_KEYS.error(message, self._origin(*at, "template"), "save it beside the spec"))
        return RemoteAddon(entry["url"], f"sha256:{entry['sha256']}", self._origin(*at))

    def _template(self, at: KeyPath, entry: Entry, path: Path) -> Template:
        content = self._read(path, (*at, "file"))
        text, verbatim = decode_text(content, str(path)), None
        if entry["template"] is False:
            # UTF-16 and UTF-32 hold NULs, and kubelet reads neither.
            verbatim = text.encode() if b"\0" in content else content
        return Template(str(path), text, ("master",), (), self._origin(*at), verbatim)

    def _job(self, at: KeyPath, entry: Entry) -> UserJob:
        roles, pools = self._roles_and_pools(at, entry)
        run, origin = tuple(entry["run"]), self._origin(*at, "run")
        if not run[0].strip():
            raise InputError(BAD_VALUE.error(f"{dotted(at)}.run names no program", origin))
        if isinstance(self._values.nodes[(*at, "run")].value, str):
            run = ("/bin/sh", "-c", *run)
        elif re.search(r"^\s|^-|^[^/]*\s|\s[-/]|\s$", run[0]):
            hint = "give each word as an item of the list, or write the whole line as text for /bin/sh"
            raise InputError(BAD_VALUE.error(f"{quoted(run[0])} is not the name of a program", origin, hint))
        env = dict(sorted(entry["env"].items()))
        after, before = tuple(entry["after"] or ()), tuple(entry["before"])
        return UserJob(entry["name"], entry["kind"], run, env, after, before, roles, pools, self._origin(*at, "name"))

    def _read(self, path: Path, at: KeyPath) -> bytes:
        """Read a file, counting it against the total size limit. Past the limit, only the first file is reported."""
        if self._bytes_named > MAX_TOTAL_BYTES:
            raise InputError
        with suppress(OSError):
            size = path.stat().st_size
            self._bytes_named += size if size <= MAX_FILE_BYTES else 0
        if self._bytes_named > MAX_TOTAL_BYTES:
            message = f"with {path}, the spec's files are larger than the limit of {MAX_TOTAL_BYTES >> 20} MiB in all"
            hint = "have a job download large files, and list images under artifacts.images"
            raise InputError(PAST_LIMIT.error(message, self._origin(*at), hint))
        return read_bytes(path, self._origin(*at))

    def _file(self, at: KeyPath, entry: Entry) -> UserFile:
        roles, pools = self._roles_and_pools(at, entry)
        is_local = self._exactly_one_of(at, entry, "content", "file", "secret") == "file"
        source = self._local((*at, "file")) if is_local else None
        content = self._read(source, (*at, "file")) if source else (entry["content"] or "").encode(errors="replace")
        mode = int(entry["mode"] or ("0600" if entry["secret"] else "0644"), 8)
        return UserFile(entry["path"], content, mode, roles, pools, self._origin(*at, "path"), entry["secret"], source)

    def _artifact(self, at: KeyPath, entry: Entry) -> ArtifactSource | None:
        if any(path[:-1] == at for path in self._values.rejected):
            return None  # what it now seems to lack is what was rejected
        is_local = self._exactly_one_of(at, entry, "path", "url") == "path"
        digest = None
        if not is_local or entry["sha256"] or entry["sha512"]:
            algorithm = self._exactly_one_of(at, entry, "sha256", "sha512")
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

    def _prepared_file(self, at: KeyPath, entry: Entry) -> PreparedFile | None:
        if any(path[: len(at)] == at for path in self._values.rejected):
            return None
        self._exactly_one_of(at, entry, "sha256")
        roles: list[Role] = entry["roles"] or (["node"] if entry["pools"] else ["master", "node"])
        # A pool that has left the spec since the mirror was made does no harm.
        return PreparedFile(
            entry["kind"],
            entry["from"],
            self._local((*at, "path")),
            f"sha256:{entry['sha256']}",
            tuple(roles),
            tuple(entry["pools"] or ()),
            tuple(entry["images"]),
            entry["manifest"],
        )

    def _exactly_one_of(self, at: KeyPath, entry: Entry, *keys: str) -> str:
        given = [key for key in keys if entry[key] is not None]
        if not given:
            message = f"{dotted(at)} needs {' or '.join(keys)}"
            raise InputError(MISSING_KEY.error(message, self._origin(*at)))
        if len(given) > 1:
            message = f"{dotted(at)} has both {given[0]} and {given[1]}"
            raise InputError(CONFLICTING_KEYS.error(message, self._origin(*at, given[1]), "keep one"))
        return given[0]

    def _roles_and_pools(self, at: KeyPath, entry: Entry) -> tuple[tuple[Role, ...], tuple[str, ...]]:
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
            hint = "write {url: URL, sha256: DIGEST}" if at[0] == "addons" else "save the file beside the spec"
            hint = "name it under `resources` in a local kustomization.yaml" if at[-1] == "kustomize" else hint
            raise InputError(CANNOT_READ.error(message, node.value_origin, hint))
        if "*" in typed or (os.path.isdir(path) and not folder_too):  # noqa: PTH112
            hint = "name each file by itself; a pattern is not expanded, and a folder only under addons"
        raise InputError(CANNOT_READ.error(f"cannot read {path}: {reason}", node.value_origin, hint))


def _manifests_in(folder: Path, origin: Origin | None) -> list[Path]:
    """The manifests under a folder, at any depth, sorted by path. Hidden files and folders are skipped."""

    def walk(parent: Path) -> Iterator[Path]:
        for path in parent.iterdir():
            if not path.name.startswith("."):
                yield path
                if path.is_dir():
                    yield from walk(path)

    try:
        entries = list(islice(walk(folder), MAX_FOLDER_ENTRIES + 1))
    except OSError as error:
        raise InputError(CANNOT_READ.error(f"cannot read {error.filename}: {error.strerror}", origin)) from error
    if len(entries) > MAX_FOLDER_ENTRIES:
        raise InputError(PAST_LIMIT.error(f"{folder} holds more than {MAX_FOLDER_ENTRIES:,} files", origin))
    found = sorted(path for path in entries if _MANIFEST_NAME.fullmatch(path.name) and not path.is_dir())
    if not found:
        raise InputError(CANNOT_READ.error(f"{folder} holds no .yaml, .yml or .json file", origin))
    for path in found:
        if not path.is_file():
            raise InputError(CANNOT_READ.error(f"cannot read {path}: it is not a regular file", origin))
        if key := {"kustomization": "kustomize", "Chart": "chart"}.get(path.stem):
            message = f"{path.parent} is not a folder of plain manifests: it has {path.name}"
            raise InputError(CANNOT_READ.error(message, origin, f"list it as {{{key}: {path.parent}}}"))
    return found
