"""gcloud's flags as words of a shell command."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from itertools import count
from typing import NamedTuple

from trustygen.cluster.fleet.model import Flags


class MetadataFiles(NamedTuple):
    """A flag's value: the files that the script has `export metadata` write for a group."""

    group: str
    keys: tuple[str, ...]


class FreeText(NamedTuple):
    """A flag's value: entries that may hold commas, and so need a delimiter of their own."""

    entries: Mapping[str, str]

    def joined(self) -> str:
        items = [f"{key}={value}" for key, value in self.entries.items()]
        delimiter = next(mark for n in count() if (mark := f"~{n}:") not in "".join(items))
        return f"^{delimiter}^{delimiter.join(items)}"


class Repeated(NamedTuple):
    """The values of a flag that is given once for each."""

    values: tuple[str, ...]


def shell_words(flags: Flags) -> Iterator[str]:
    for name, value in flags.items():
        if isinstance(value, Mapping):
            value = [f"{key}={item}" if item is not True else key for key, item in value.items()]
        if isinstance(value, MetadataFiles):
            yield f'--{name}="' + ",".join(f"{key}=$metadata/{value.group}/{key}" for key in value.keys) + '"'
        elif isinstance(value, FreeText):
            yield f"--{name}={shlex.quote(value.joined())}"
        elif isinstance(value, Repeated):
            yield from (f"--{name}={shlex.quote(item)}" for item in value.values)
        elif value is True:
            yield f"--{name}"
        elif value is not None:
            yield f"--{name}=" + shlex.quote(",".join(value) if isinstance(value, list) else str(value))
