"""The calls that a state file declares, whichever of Salt's spellings it uses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from trustygen.compiler.saltbase.diagnostics import BAD_TREE
from trustygen.compiler.saltbase.salt_yaml import PlacedDict
from trustygen.errors import InputError
from trustygen.findings import Origin

KEYWORDS = ("include", "exclude", "extend")


@dataclass(frozen=True)
class Declaration:
    """One function of one state, for one name."""

    file: PlacedDict
    id: Any
    function: str  # such as file.managed
    name: str
    holders: dict[str, PlacedDict]  # for each argument, the mapping in which it is written

    def get(self, argument: str) -> Any:
        return self.holders[argument][argument] if argument in self.holders else None

    def origin(self, argument: str | None = None) -> Origin:
        return self.holders[argument].origin(argument) if argument in self.holders else self.file.origin(self.id)


def declarations(file: PlacedDict, state_id: Any) -> Iterator[Declaration]:
    body = file[state_id]
    if isinstance(body, str):
        body = {body: []}
    if not isinstance(body, dict):
        raise InputError(BAD_TREE.error(f"the state {state_id} must name a function", file.origin(state_id)))
    for function, items in body.items():
        if not isinstance(items, list | None):
            raise InputError(BAD_TREE.error(f"the arguments of {function} must be a list", file.origin(state_id)))
        holders: dict[str, PlacedDict] = {}
        for item in items or ():
            if isinstance(item, PlacedDict):
                holders.update(dict.fromkeys(item, item))
            elif "." not in str(function):
                function = f"{function}.{item}"
        names = holders["names"]["names"] if "names" in holders else None
        if not isinstance(names, list):
            names = [holders["name"]["name"] if "name" in holders else state_id]
        for name in names:
            if isinstance(name, dict) and len(name) == 1:  # a name with arguments of its own
                ((name, more),) = name.items()
                own = [item for item in more if isinstance(item, PlacedDict)] if isinstance(more, list) else []
                yield Declaration(file, state_id, str(function), str(name), holders | {k: i for i in own for k in i})
            else:
                yield Declaration(file, state_id, str(function), str(name), holders)
