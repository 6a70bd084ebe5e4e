"""Takes out of an object the fields that a controller has taken over, by the server's record of who set what."""

import copy
import json
import re

from .objects import FIELD_MANAGER, field

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# The server knows a writer only by its program's name. A fight with a controller does more harm than a change that
# stays and is reported, so every other name counts as a controller's.
_PEOPLES_TOOLS = re.compile(
    "(?i)before-first-apply|unknown|kubectl|oc$|helm$|k9s|curl|wget|httpie|python|openapi-generator|swagger-codegen"
    "|mozilla|node-fetch|dashboard|headlamp|lens|terraform|hashicorp|pulumi|ansible|" + FIELD_MANAGER
)


def without_controllers_fields(wanted: "Any", live: "Any") -> "tuple[Any, list[str]]":
    """Also returns `FIELD to MANAGER` for each."""
    entries = field(live, "metadata", "managedFields") or []
    ours = [entry for entry in entries if (entry.get("manager"), entry["operation"]) == (FIELD_MANAGER, "Apply")]
    theirs = [entry for entry in entries if not _PEOPLES_TOOLS.match(entry.get("manager") or "unknown")]
    rest, taken = copy.deepcopy(wanted) if theirs else wanted, []
    own = ours[0].get("fieldsV1", {}) if ours else {}  # the server drops our entry with our last field
    for entry in theirs:
        fields = {step: below for step, below in entry.get("fieldsV1", {}).items() if step != "f:status"}
        for path in _remove(rest, fields, own, ""):
            taken.append("{} to {}".format(path[1:], entry["manager"]))
    return rest, taken


def _remove(wanted: "Any", theirs: "Any", ours: "Any", path: str) -> "Iterator[str]":
    """Delete from `wanted` what they own and we do not, and yield each path."""
    for step, below in sorted(theirs.items()):
        place = _place_of(wanted, step)
        if place is None:
            continue
        here = path + ("[{}]" if isinstance(wanted, list) else ".{}").format(place)
        if step not in ours and (not below or (isinstance(wanted, list) and "." in below)):
            del wanted[place]
            yield here
        else:
            yield from _remove(wanted[place], below, ours.get(step, {}), here)


def _place_of(value: "Any", step: str) -> "Any":
    """The key or index that a step of fieldsV1 names: f:FIELD, k:KEYS or v:VALUE."""
    kind, _, name = step.partition(":")
    if kind == "f" and isinstance(value, dict):
        return name if name in value else None
    if kind not in ("k", "v") or not isinstance(value, list):
        return None
    sought = json.loads(name)

    def matches(item: "Any") -> bool:
        if kind == "k" and isinstance(item, dict):  # a key may be left to its default, as a port's protocol
            return all(item.get(key, each) == each for key, each in sought.items())
        return bool(item == sought)

    return next((index for index, item in enumerate(value) if matches(item)), None)
