"""How the releases that machines run, or that an earlier build holds, differ from a new build's. Secrets are masked."""

from __future__ import annotations

import difflib
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from trustygen.agent.base.redact import redact
from trustygen.cluster.deploy.stage import Staged, stage
from trustygen.cluster.fleet.deployed import Deployed, Effect, ReleaseName, deployed_on
from trustygen.cluster.fleet.pruning import Pruning, contents_in, contents_of, fetch_addon, pruning_between
from trustygen.cluster.gce.compute import Compute, metadata_of
from trustygen.cluster.gce.machine_metadata import has_role
from trustygen.cluster.gce.parallel import each
from trustygen.cluster.gce.storage import Storage
from trustygen.compiler import layout
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.release import read_release
from trustygen.compiler.plan.model import File
from trustygen.compiler.spec.model import Cluster
from trustygen.redaction import mask_credentials

_SHA256_DIGITS = 64
_CONTEXT_LINES = 2
_HOLDS_SECRETS = re.compile(rb"""PRIVATE KEY-----|["']?kind["']?: *["']?Secret\b""")
_SECRET_VARIABLE = re.compile(r"""(?i)name"?: *\S*(pass|secret|token|key|credential)""")
_VALUE = re.compile(r"""(value"?: *).+""")
_IN_CERTIFICATES = re.compile(rb"(?m)^(?:API_NAMES|BALANCER_ADDRESS|ETCD_NAMES|CERTIFICATE_LIFETIME)=.*")
_LARGEST_SHOWN = 128 * 1024  # comparing lines takes quadratic time
_NEVER_WHOLLY_SECRET = (f"{layout.MANIFESTS}/", f"{layout.SETTINGS}/")


@dataclass(frozen=True)
class FileChange:
    path: str
    action: Literal["added", "removed", "changed"]
    restarts: tuple[str, ...]
    lines: tuple[str, ...]  # a unified diff without its header, or one line on why there is none


@dataclass(frozen=True)
class ReleaseChange:
    machines: tuple[str, ...]  # master, node, node-POOL, or the names of instances
    effect: Effect
    files: tuple[FileChange, ...] | None  # None: the old release cannot be found in the bucket
    pruning: Pruning = field(default_factory=Pruning)
    running: Bundle | None = field(default=None, compare=False, repr=False)  # the old release, as the bucket has it

    @property
    def restarts(self) -> tuple[str, ...]:
        return tuple(sorted({name for file in self.files or () for name in file.restarts}))


def between_builds(old: Sequence[Bundle], new: Sequence[Bundle]) -> list[ReleaseChange]:
    """Compare two builds. A role that only one of them holds is skipped, unless they share no role."""
    roles = {bundle.role for bundle in old} & {bundle.role for bundle in new} or {"master", "node"}
    before, after = ({bundle.name: bundle for bundle in side if bundle.role in roles} for side in (old, new))
    changes = []
    for name in before | after:
        if name not in before or name not in after:
            changes.append(ReleaseChange((name,), "added" if name in after else "removed", ()))
        elif files := _file_changes(before[name], after[name]):
            effect: Effect = "in-place" if after[name].role == "master" else "replaced"
            pruning = pruning_between(contents_of(before[name]), after[name])
            changes.append(ReleaseChange((name,), effect, files, pruning))
    return _merged(changes)


def against_deployed(deployed: Iterable[Deployed]) -> list[ReleaseChange]:
    distinct = {(item.name, item.running, item.effect): item for item in deployed}.values()
    behind = [item for item in distinct if not item.bundle or item.bundle.release_id != item.running.id]
    wanted = {item.running for item in behind if item.bundle and item.running.sha256 and item.running.bucket}
    storages = {url: Storage(url) for url in {release.bucket for release in wanted}}
    staged = dict(each(lambda release: (release, _staged(storages[release.bucket], release)), wanted))
    changes = []
    for item in behind:
        if (new := item.bundle) is None:
            changes.append(ReleaseChange((item.name,), "removed", ()))
            continue
        old = staged.get(item.running)
        contents = contents_of(old) if old else contents_in(item.user_data, new)
        pruning = pruning_between(contents, new, partial(fetch_addon, new))
        files = _file_changes(old, new) if old else None
        changes.append(ReleaseChange((item.name,), item.effect, files, pruning, old))
    return _merged(changes)


def pruning_changes(compute: Compute, cluster: Cluster, instance: str, bundle: Bundle) -> list[ReleaseChange]:
    """The change of the instance's release, if it is a master already, which may delete add-ons' objects."""
    if bundle.role != "master":
        return []
    metadata = metadata_of(compute.instance(instance))
    # After a rollback nothing here records the running release, and the metadata's is the nearest known.
    found = deployed_on(instance, metadata, None, bundle) if has_role(metadata, cluster.name, "master") else None
    return against_deployed([found]) if found else []


def unstaged(deployed: Iterable[Deployed]) -> tuple[Staged, ...]:
    """What the bucket has lost of the releases that machines run and are to keep. New machines could not fetch it."""
    kept = {i.bundle.name: i.bundle for i in deployed if i.bundle and i.bundle.release_id == i.running.id}
    bundles = [bundle for bundle in kept.values() if bundle.bucket]
    objects = stage(bundles, dry_run=True, check_write_access=False)
    return tuple(item for item in objects if item.action != "present")


def _staged(storage: Storage, release: ReleaseName) -> Bundle | None:
    start = f"releases/{release.sha256}"
    names = [f"{start}.tar.gz"]
    if len(release.sha256) != _SHA256_DIGITS and storage.has_bucket():
        names = storage.names(start)
    for name in names:
        stored = storage.read(name)
        if stored and hashlib.sha256(stored[0]).hexdigest().startswith(release.sha256):
            return read_release(stored[0], release.bucket, storage.url(name))
    return None


def _merged(changes: Iterable[ReleaseChange]) -> list[ReleaseChange]:
    """Merge groups whose files change in the same way. The context lines shown are the first group's."""
    merged: dict[object, ReleaseChange] = {}
    for change in changes:
        edits = tuple(
            (file.path, file.action, *(line for line in file.lines if line[0] not in " @"))
            for file in change.files or ()
        )
        key = change.effect, change.files is None, edits, change.pruning
        first = merged.get(key, replace(change, machines=()))
        merged[key] = replace(first, machines=tuple(dict.fromkeys(first.machines + change.machines)))
    return list(merged.values())


def _file_changes(old: Bundle, new: Bundle) -> tuple[FileChange, ...]:
    before, after = ({file.path: file for file in bundle.files} for bundle in (old, new))
    return tuple(
        FileChange(
            path,
            "added" if path not in before else "removed" if path not in after else "changed",
            _restarts(before.get(path), after.get(path) or before[path], new.role),
            tuple(_lines(before.get(path), after.get(path))),
        )
        for path in sorted(before | after)
        if before.get(path) != after.get(path)
    )


def _restarts(old: File | None, new: File, role: str) -> tuple[str, ...]:
    """The file's readers; and where a master issues new certificates because of it, also the readers of those."""
    is_masters_settings = role == "master" and new.path == layout.RELEASE_ENV
    if is_masters_settings and old and _IN_CERTIFICATES.findall(old.content) != _IN_CERTIFICATES.findall(new.content):
        return tuple(sorted({*new.restarts, *layout.POD_COMPONENTS, "kubelet"}))
    return new.restarts


def _lines(old: File | None, new: File | None) -> Iterator[str]:
    if old and new and old.mode != new.mode:
        yield f"mode: {old.mode:04o} -> {new.mode:04o}"
    contents = [file.content if file else b"" for file in (old, new)]
    if contents[0] == contents[1]:
        return
    if any(_is_secret(file) for file in (old, new) if file):
        yield "(content masked)"
    elif any(b"\0" in content for content in contents):
        yield f"(binary: {len(contents[0]):,} -> {len(contents[1]):,} bytes)"
    elif any(len(content) > _LARGEST_SHOWN for content in contents):
        yield f"(too large to show: {len(contents[0]):,} -> {len(contents[1]):,} bytes)"
    else:
        before, after = (content.decode(errors="backslashreplace").splitlines() for content in contents)
        yield from _unified(before, after) if before != after else ["(only line endings differ)"]


def _is_secret(file: File) -> bool:
    is_private = not file.mode & 0o004 and not file.path.startswith(_NEVER_WHOLLY_SECRET)
    return is_private or bool(_HOLDS_SECRETS.search(file.content))


def _unified(before: list[str], after: list[str]) -> Iterator[str]:
    """The real lines are compared and the masked ones shown, so that a changed secret still shows as a change."""
    old, new = (mask_credentials("\n".join(lines)).split("\n") for lines in (before, after))
    for hunk in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT_LINES):
        yield f"@@ -{hunk[0][1] + 1},{hunk[-1][2] - hunk[0][1]} +{hunk[0][3] + 1},{hunk[-1][4] - hunk[0][3]} @@"
        for action, old_start, old_end, new_start, new_end in hunk:
            yield from ((" " if action == "equal" else "-") + _masked(old, n) for n in range(old_start, old_end))
            if action != "equal":
                yield from ("+" + _masked(new, n) for n in range(new_start, new_end))


def _masked(lines: list[str], index: int) -> str:
    line = lines[index]
    if any(_SECRET_VARIABLE.search(near) for near in lines[max(0, index - 1) : index + 1]):
        line = _VALUE.sub(r"\1[redacted]", line)
    return redact(line)
