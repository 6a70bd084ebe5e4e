"""The keys of kubelet's and kube-proxy's configuration files, and the options of the container runtimes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from trustygen.data_folders import schema_table

EACH = "*"  # in a path: any item of a list, or any key of a map


class Key(NamedTuple):
    type: str  # object, map, list, string, bool, integer, number, duration or any
    since: int  # the first and last minor that has it
    until: int


class ConfigKeys(NamedTuple):
    oldest: int
    newest: int
    keys: Mapping[tuple[str, ...], Key]


@cache
def config_keys(component: str) -> ConfigKeys:
    content = schema_table(f"flags/config/{component}.json")
    keys = {tuple(path.split("/")): Key(*entry) for path, entry in content["keys"].items()}
    return ConfigKeys(content["oldest"], content["newest"], keys)


def runtime_options(runtime: str) -> Mapping[str, list[str]]:
    """The `flags`, and for Docker the `keys`, of all releases together, as a machine may use its image's own."""
    options: Mapping[str, list[str]] = schema_table("flags/config/runtimes.json")[runtime]
    return options
