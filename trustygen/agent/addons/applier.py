"""One pass over the add-ons: it applies what differs, runs hooks, prunes, and records each add-on's state."""

import contextlib
import json

from ..base.machine import RUN, Machine
from ..base.redact import redact
from ..base.system import log, read_text, write_file
from ..clients.kube import Api
from ..clients.kubectl import Kubectl
from ..clients.web import Unreachable
from . import pods, webhooks
from .addon_states import APPLIED, FAILED, LEFT_BEHIND, PENDING, STATES, read_states
from .hooks import POST, PRE, Hooks
from .inventory import Inventory, digest_of
from .keeper import Keeper
from .objects import Objects, Problem, annotated, label_of
from .sources import Addon, clean_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

PRUNING = "pruning"  # the subject of a problem that is none of any add-on's own
_CLAIMED = RUN + "/addons-claimed"
FOUNDATIONS = ("Namespace", "CustomResourceDefinition")
_NAMESPACES = "/api/v1/namespaces"


def listed_addons(machine: Machine) -> "tuple[list[Addon], bool]":
    """The add-ons, ours first, and whether to prune."""
    table = json.loads(read_text(machine.settings_file("addons.json")))
    # An old saltbase tree may bring an add-on manager, which then applies the tree's own.
    has_manager = any(pod.name == "kube-addon-manager" for pod in machine.pods) and machine.is_legacy
    return [Addon(row) for row in table["addons"] if row["user"] or not has_manager], bool(table["prune"])


@contextlib.contextmanager
def _noting(addon: Addon, subject: str = "") -> "Iterator[None]":
    """What goes wrong with one add-on holds no other."""
    try:
        yield
    except Problem as problem:
        addon.problems.append(problem)
    except Unreachable as error:
        addon.problems.append(Problem(subject, error))


class Pass:
    """`is_install` for a boot or an update, else it is upkeep. Of three masters, one `leads`. Raises Unreachable."""

    def __init__(self, machine: Machine, is_install: bool, leads: bool) -> None:
        self._machine, self._is_install, self._leads = machine, is_install, leads
        self.addons, self._prune = listed_addons(machine)
        self._earlier = {row["name"]: row for row in read_states(machine)}
        self._api = Api.as_admin(machine)
        self._objects = Objects(machine, self._api)
        self._inventory = Inventory(self._objects, machine.minor)
        self._keeper = Keeper(self._objects, self._inventory)
        for addon in self.addons:
            with _noting(addon):
                addon.read(machine)
        self._release = digest_of(
            [[addon.name, addon.namespace, addon.row.get("digest") or addon.digest] for addon in self.addons]
        )

    @property
    def is_superseded(self) -> bool:
        """Whether another master has since installed other add-ons, which this one must not undo."""
        has_claimed = read_text(self._machine.path(_CLAIMED)) == self._release
        return has_claimed and self._inventory.applier.get("release", self._release) != self._release

    def run(self) -> None:
        machine = self._machine
        if not machine.is_legacy:
            self._clear_the_way()
        for is_users in (False, True):  # ours first: no webhook of the user's can refuse them yet
            addons = [addon for addon in self.addons if addon.is_read and addon.is_users == is_users]
            for addon in addons:
                self._lay_foundations(addon)
            for addon in addons:
                with _noting(addon):
                    (self._apply_file if machine.is_legacy else self._apply)(addon)
                with _noting(addon, "the list of applied objects"):
                    self._inventory.save()
        # Only now: an object may have moved from one add-on to another.
        if not any(addon.problems for addon in self.addons):
            self._settle()
        write_file(machine.path(STATES), json.dumps([self._state_of(addon) for addon in self.addons]))

    def _clear_the_way(self) -> None:
        """Remove and mend webhooks, and leave each object to the last add-on that has it."""
        for addon in self.addons:
            for items in (addon.objects, addon.hooks):
                items[:] = [annotated(i, webhooks.MARK, addon.name) if _is_gatekeeper(i) else i for i in items]
        wanted = {label_of(item) for addon in self.addons for item in addon.objects + addon.hooks}
        unread = {addon.name for addon in self.addons if not addon.is_read}
        webhooks.remove_departed(self._objects, self._inventory, wanted, unread)
        last = {self._objects.identity(item): item for addon in self.addons for item in addon.objects}
        kept = set(map(id, last.values()))
        for addon in self.addons:
            addon.objects = [item for item in addon.objects if id(item) in kept]
            for item in filter(_is_gatekeeper, addon.objects if self._is_install else ()):
                with contextlib.suppress(Unreachable):  # an error comes again with the whole add-on
                    if self._objects.get(item):
                        self._keeper.keep(addon, item)
        if self._machine["MASTERS"]:
            self._inventory.applier["release"] = self._release
            with contextlib.suppress(Unreachable):
                self._inventory.save()
                write_file(self._machine.path(_CLAIMED), self._release)

    def _lay_foundations(self, addon: Addon) -> None:
        """Make the namespaces and definitions that any add-on may need. An error comes again with the whole add-on."""
        for item in (item for item in addon.objects if item["kind"] in FOUNDATIONS):
            with contextlib.suppress(Unreachable):
                if digest_of(self._objects.identity(item)) not in self._inventory.digests:
                    self._keeper.keep(addon, item)
        with contextlib.suppress(Unreachable):
            if addon.namespace and not self._api.attempt("GET", _NAMESPACES + "/" + addon.namespace):
                self._api.attempt("POST", _NAMESPACES, {"metadata": {"name": addon.namespace}})

    def _apply(self, addon: Addon) -> None:
        hooks = self._hooks_of(addon) if addon.hooks else None
        if hooks:
            hooks.run(PRE, self._leads)
        for item in addon.objects:
            if _is_gatekeeper(item):
                with _noting(addon, "the list of applied objects"):  # while it still can be written
                    self._inventory.save()
            with _noting(addon, label_of(item)):
                addon.live += filter(None, [self._keeper.keep(addon, item)])
            if addon.problems and "deadline exceeded" in str(addon.problems[-1]):
                break  # a silent webhook would cost as long for each of the rest
        if hooks and not addon.problems:
            hooks.run(POST, self._leads)

    def _hooks_of(self, addon: Addon) -> Hooks:
        own = (item for item in addon.objects if item["kind"] not in FOUNDATIONS and not _is_gatekeeper(item))
        is_installed = not self._inventory.identities().isdisjoint(map(self._objects.identity, own))
        return Hooks(self._objects, self._inventory, addon.name, addon.digest, addon.hooks, is_installed)

    def _apply_file(self, addon: Addon) -> None:
        """Kubernetes 1.9 and older have no record of who set a field, so a file is only applied until it succeeds."""
        kubectl, result = Kubectl(self._machine, addon.namespace), None
        if self._is_install or self._earlier.get(addon.name, {}).get("state") != APPLIED:
            result = kubectl.apply(addon.manifest, validate=addon.is_users)
        addon.live = kubectl.applied_objects(addon.manifest)
        for live in addon.live:
            self._inventory.add(live)
        if result and not result.ok:
            raise Problem("", " ".join(line[:400] for line in result.errors.splitlines()[:3]))

    def _settle(self) -> None:
        identities = {self._objects.identity(item) for addon in self.addons for item in addon.objects + addon.hooks}
        uids = {live["metadata"]["uid"] for addon in self.addons for live in addon.live}
        for name in set(self._inventory.hooks) - {addon.name for addon in self.addons if addon.hooks}:
            del self._inventory.hooks[name]
        with _noting(self.addons[-1] if self.addons else Addon({"name": "", "user": False}), PRUNING):
            left = self._inventory.settle(identities, uids, self._prune)
            self._inventory.save()
            write_file(self._machine.path(LEFT_BEHIND), ", ".join(left))
        clean_cache(self._machine, self.addons)

    def _state_of(self, addon: Addon) -> "dict[str, Any]":
        now, earlier = int(self._machine.clock.uptime()), self._earlier.get(addon.name, {})
        problems = sorted(addon.problems, key=lambda problem: problem.may_pass)
        # Each thing that an add-on waits for has the whole deadline.
        awaited = problems[0].subject if problems else None
        since = earlier.get("since", now) if earlier.get("awaited") == awaited and not self._is_install else now
        may_pass = problems and problems[0].may_pass and now - since < self._machine.number("DEADLINE_PODS")
        message = "; ".join(addon.without_secrets(str(problem))[:500] for problem in problems[:3])
        if not message and addon.yielded:
            message = "leaves " + ", ".join(sorted(set(addon.yielded))[:3])
        restored = ["the master put back {} ({})".format(each, addon.name) for each in addon.restored]
        for line in restored + ([addon.name + ": " + message] if message not in ("", earlier.get("message")) else []):
            log(redact(line))
        return {
            "name": addon.name,
            "state": PENDING if may_pass else FAILED if problems else APPLIED,
            "message": message,
            "digest": addon.digest,
            "awaited": awaited,
            "since": since,
            "pods": pods.summary(self._api, [] if self._machine.is_legacy else addon.live),
            "restored": (earlier.get("restored", []) + [[now, line] for line in restored])[-5:],
        }


def _is_gatekeeper(item: "Any") -> bool:
    return item["kind"] in webhooks.GATEKEEPERS
