"""gcloud's commands as words of a shell script."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from itertools import count
from typing import NamedTuple

# True is a flag without a value, and None no flag. A list or a mapping is joined with commas; a tuple repeats the flag.
Flags = Mapping[str, object]


class Command(NamedTuple):
    """A gcloud command, without its project and location."""

    verb: str
    name: str
    flags: Flags


class ShellText(str):
    """A flag's value that is quoted already, and may name the script's variables."""


def free_text(entries: Mapping[str, str]) -> str:
    """Join entries that may hold commas, and so need a delimiter of their own."""
    items = [f"{key}={value}" for key, value in entries.items()]
    delimiter = next(mark for n in count() if (mark := f"~{n}:") not in "".join(items))
    return f"^{delimiter}^{delimiter.join(items)}"


def shell_words(flags: Flags) -> Iterator[str]:
    for name, value in flags.items():
        if isinstance(value, Mapping):
            value = [f"{key}={item}" if item is not True else key for key, item in value.items()]
        if isinstance(value, ShellText):
            yield f"--{name}={value}"
        elif isinstance(value, tuple):
            yield from (f"--{name}={shlex.quote(item)}" for item in value)
        elif value is True:
            yield f"--{name}"
        elif value is not None:
            yield f"--{name}=" + shlex.quote(",".join(value) if isinstance(value, list) else str(value))
