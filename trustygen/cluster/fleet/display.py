"""Changes as lines to read, and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from trustygen.agent.base.redact import redact
from trustygen.cluster.fleet.changes import Change, Rollout
from trustygen.cluster.fleet.deployed import Lag
from trustygen.cluster.fleet.proposal import Proposal, Rotation
from trustygen.cluster.fleet.pruning import Pruning
from trustygen.cluster.fleet.releases import ReleaseChange
from trustygen.wording import abridged, counted

_SIGNS = {"create": "+", "update": "~", "replace": "!", "delete": "-", "keep": "="}
_NAMES_SHOWN = 6


def plan_lines(plan: Proposal, *, offline: bool = False) -> list[str]:
    """The plan as text. File diffs come first, so that the resources, and then the losses, end the output."""
    sections = [
        *(list(_release_lines(release)) for release in plan.releases),
        [_lag_line(lag) for lag in plan.lags],
        [redact(f"~ {item.key}: {item.old} -> {item.new}") for item in plan.settings],
        [f"+ stage {item.url} ({', '.join(item.groups)}: it is not in the bucket)" for item in plan.unstaged],
        as_lines(plan.changes),
        _rotation_lines(plan.rotation) if plan.rotation else [],
        [*(line for rollout in plan.rollouts for line in _rollout_lines(rollout)), *pod_lines(plan.bare_pods)],
        pruning_lines(plan.releases, offline=offline),
        [f"! loss: {loss.message}" for loss in plan.losses],
    ]
    return [line for section in sections if section for line in ("", *section)][1:]


def _release_json(release: ReleaseChange) -> dict[str, Any]:
    fields = asdict(replace(release, running=None))
    del fields["running"]
    return fields | {"restarts": release.restarts}


def plan_json(plan: Proposal) -> dict[str, Any]:
    return as_json(plan.changes) | {
        "changed": not plan.is_empty,
        "rollouts": [asdict(rollout) for rollout in plan.rollouts],
        "releases": [_release_json(release) for release in plan.releases],
        "lags": [asdict(lag) for lag in plan.lags],
        "settings": [asdict(setting) for setting in plan.settings],
        "rotation": asdict(plan.rotation) if plan.rotation else None,
        "unstaged": [item.url for item in plan.unstaged],
        "bare_pods": plan.bare_pods,
        "losses": [{"code": loss.code, "message": loss.message} for loss in plan.losses],
    }


def as_lines(changes: Sequence[Change]) -> list[str]:
    return [line for change in changes for line in _change_lines(change)]


def as_json(changes: Sequence[Change]) -> dict[str, Any]:
    return {
        "changed": any(change.action != "keep" for change in changes),
        "resources": [
            {"action": c.action, "kind": c.resource.kind.collection, "name": c.resource.name, "details": c.details}
            for c in changes
        ],
        "rollouts": [],
        "releases": [],
    }


def pruning_lines(releases: Sequence[ReleaseChange], *, offline: bool = False) -> list[str]:
    return list(dict.fromkeys(line for release in releases for line in _pruning_lines(release.pruning, offline)))


def _rotation_lines(rotation: Rotation) -> list[str]:
    later = ", and in phase 3 drains and replaces every node" if rotation.drains else ""
    return [f"~ {rotation.summary}", f"    This run goes on to the end{later}."]


def _lag_line(lag: Lag) -> str:
    head = f"{abridged(lag.machines, _NAMES_SHOWN)}: runs release {lag.running}"
    if lag.cause == "unfinished":
        return f"{head}, and has not moved to {lag.wanted} yet"
    cause = lag.cause.replace("-", " ")
    if lag.running == lag.wanted:
        return f"{head}, and its new secrets were {cause}" + ("; the update is tried again" if lag.retried else "")
    return f"{head}, because {lag.wanted} was {cause}" + (f"; {lag.wanted} is tried again" if lag.retried else "")


def pod_lines(bare_pods: Sequence[str] | None) -> list[str]:
    if bare_pods is None:
        return ["~ any pods without a controller end for good; the API could not be asked which there are"]
    return [f"- end pod {name} (no controller will bring it back)" for name in bare_pods]


def _change_lines(change: Change) -> Iterator[str]:
    head = f"{_SIGNS[change.action]} {change.action} {change.resource}"
    if len(change.details) == 1:
        yield f"{head} ({change.details[0]})"
    else:
        yield from (head, *(f"    {detail}" for detail in change.details))
    if change.action == "replace" and change.resource.made_for:
        yield "    its disk, with the cluster's data, stays; its API server is away until it has booted"


def _rollout_lines(rollout: Rollout) -> Iterator[str]:
    head, pace = f"pool {rollout.pool}:", f"{rollout.batch} at a time"
    if rollout.removed:
        yield f"{head} drain and remove {counted(rollout.removed, 'machine')}, {pace}"
    if rollout.updated:
        yield f"{head} update {counted(rollout.updated, 'machine')} in place, {pace}"
    if rollout.replaced:
        pace = f"adding up to {counted(rollout.surge, 'spare machine')} first" if rollout.surge else pace
        yield f"{head} drain and replace {counted(rollout.replaced, 'machine')}, {pace}"


def _pruning_lines(pruning: Pruning, offline: bool) -> Iterator[str]:
    yield from (f"- prune {name}" for name in pruning.deleted)
    yield from (f"= keep {name} (it leaves the add-ons, and its kind is never pruned)" for name in pruning.kept)
    reason = "is a URL, which diff does not fetch offline" if offline else "cannot be read"
    yield from (f"~ add-on {name} {reason}: whatever no add-on holds any more is pruned" for name in pruning.unknown)


def _release_lines(release: ReleaseChange) -> Iterator[str]:
    restarts = "" if release.files is None else f", restarting {', '.join(release.restarts) or 'nothing'}"
    effects = {
        "in-place": f"updated in place{restarts}",
        "replaced": "replaced by new machines",
        "added": "only in the new build",
        "removed": "not in the new build",
    }
    yield f"{abridged(release.machines, _NAMES_SHOWN)}: {effects[release.effect]}"
    if release.files is None:
        yield "  the running release is no longer in the bucket, or no longer recorded, so its files cannot be compared"
    for file in release.files or ():
        yield f"  {file.action} {file.path}"
        if file.restarts and release.effect == "in-place":
            yield f"    restarts {', '.join(file.restarts)}"
        yield from (f"    {line}" for line in file.lines)
