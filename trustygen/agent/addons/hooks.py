"""Runs Helm's install and upgrade hooks, once for each change of an add-on. It never waits: the next pass goes on."""

import contextlib

from ..clients.web import Unreachable
from .inventory import NEVER_PRUNED, Inventory
from .objects import DIGEST, Objects, Problem, annotated, field, label_of
from .pods import COMPLETE, outcome_of, why_not_ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PRE, POST, _DONE = _STAGES = ("pre", "post", "done")
_EVENTS = frozenset(stage + "-" + action for stage in (PRE, POST) for action in ("install", "upgrade"))


def _words(item: "Any", annotation: str) -> "set[str]":
    text = str(field(item, "metadata", "annotations", "helm.sh/" + annotation) or "")
    return {word.strip().lower() for word in text.split(",")} - {""}


def events_of(item: "Any") -> "set[str]":
    return _words(item, "hook") & _EVENTS


def never_runs(item: "Any") -> bool:
    """Helm 2's crd-install marks an ordinary definition."""
    return bool(_words(item, "hook") - {"crd-install"}) and not events_of(item)


def _order(hook: "Any") -> "tuple[int, str]":
    """As Helm's: by weight, then by name, and then as it printed them."""
    weight = "".join(_words(hook, "hook-weight"))
    try:
        return int(weight), hook["metadata"]["name"]
    except ValueError:
        return 0, hook["metadata"]["name"]


class Hooks:
    """The hooks of one add-on. `is_installed` says whether its objects were applied before."""

    def __init__(
        self, objects: Objects, inventory: Inventory, name: str, digest: str, hooks: "list[Any]", is_installed: bool
    ) -> None:
        self._objects, self._inventory, self._name, self._hooks = objects, inventory, name, sorted(hooks, key=_order)
        earlier = inventory.hooks.get(name)
        if not earlier or earlier[0] != digest[:16]:
            is_upgrade = (earlier[1] == "upgrade" or earlier[2] == _DONE) if earlier else is_installed
            inventory.hooks[name] = [digest[:16], "upgrade" if is_upgrade else "install", PRE]
        self._record = inventory.hooks[name]

    def run(self, stage: str, may_act: bool) -> None:
        """Returns once the stage is over. Raises Problem until then, or Unreachable."""
        digest, action, reached = self._record
        hooks, stamp = [hook for hook in self._hooks if stage + "-" + action in events_of(hook)], digest + "-" + stage
        following = _STAGES[_STAGES.index(stage) + 1 :]
        if reached == stage:
            if hooks and not may_act:
                raise Problem("", "the leading master runs its hooks", True)
            for hook in hooks:
                self._run(hook, stamp, "the {}-{} hook {}".format(stage, action, label_of(hook)))
            self._record[2] = following[0]
            with contextlib.suppress(Unreachable):  # the add-on may be what mends a webhook that refuses this
                self._inventory.save()
        # Until the stage is on record, the hooks' objects are what shows that they have run.
        if self._inventory.stored["hooks"].get(self._name) in [[digest, action, each] for each in following]:
            for hook in filter(_is_deleted_after_success, hooks):
                live = self._objects.get(hook)
                if field(live, "metadata", "annotations", DIGEST) == stamp:
                    self._objects.delete(live)

    def _run(self, hook: "Any", stamp: str, subject: str) -> None:
        wanted = annotated(hook, DIGEST, stamp)
        if field(hook, "spec", "ttlSecondsAfterFinished") is not None:  # it could vanish before a pass sees it end
            wanted["spec"] = dict(hook["spec"], ttlSecondsAfterFinished=None)
        try:
            live = self._objects.get(hook)
            if field(live, "metadata", "annotations", DIGEST) != stamp:
                is_replaced = live and hook["kind"] not in NEVER_PRUNED
                live = self._objects.replace(live, wanted) if is_replaced else self._objects.apply(wanted)
        except Unreachable as error:
            raise Problem(subject, error) from error
        self._inventory.add(live)
        outcome = outcome_of(live) if hook["kind"] in ("Job", "Pod") else COMPLETE
        if not outcome:
            raise Problem(subject, why_not_ready(self._objects.api, live) or "it has not ended", True)
        if outcome != COMPLETE:
            raise Problem(subject, outcome + "; delete it to have it run again", False)


def _is_deleted_after_success(hook: "Any") -> bool:
    expires = field(hook, "spec", "ttlSecondsAfterFinished") is not None
    return hook["kind"] not in NEVER_PRUNED and (expires or "hook-succeeded" in _words(hook, "hook-delete-policy"))
