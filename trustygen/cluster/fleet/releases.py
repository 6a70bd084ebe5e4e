"""Pairs the releases that machines run, or that an earlier build holds, with those of a new build."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from trustygen.cluster.deploy.stage import Staged, stage
from trustygen.cluster.fleet.deployed import Deployed, Effect
from trustygen.cluster.fleet.file_diff import FileChange, file_changes
from trustygen.cluster.fleet.pruning import Pruning, contents_in, contents_of, fetch_addon, pruning_between
from trustygen.cluster.fleet.release_records import ReleaseName
from trustygen.cluster.gce.parallel import each
from trustygen.cluster.gce.storage import Storage
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.release import read_release

_SHA256_DIGITS = 64


@dataclass(frozen=True)
class ReleaseChange:
    machines: tuple[str, ...]  # master, node, node-POOL, or the names of instances
    effect: Effect
    files: tuple[FileChange, ...] | None  # None: the old release cannot be found in the bucket
    pruning: Pruning = field(default_factory=Pruning)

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
        elif files := file_changes(before[name], after[name]):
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
        changes.append(ReleaseChange((item.name,), item.effect, file_changes(old, new) if old else None, pruning))
    return _merged(changes)


def unstaged(deployed: Iterable[Deployed]) -> tuple[Staged, ...]:
    """What the bucket has lost of the releases that machines run and are to keep. New machines could not fetch it."""
    kept = {i.bundle.name: i.bundle for i in deployed if i.bundle and i.bundle.release_id == i.running.id}
    bundles = [bundle for bundle in kept.values() if bundle.bucket]
    objects = stage(bundles, dry_run=True, check_write_access=False)
    return tuple(item for item in objects if item.action != "present")


def _staged(storage: Storage, release: ReleaseName) -> Bundle | None:
    start = f"releases/{release.sha256}"
    for name in [f"{start}.tar.gz"] if len(release.sha256) == _SHA256_DIGITS else storage.names(start):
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
