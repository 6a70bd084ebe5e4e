"""Reads a kube-env, alone or in an instance's description, and the flags in its values. No finding quotes a value."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, cast

import yaml

from trustygen.compiler.spec.source import read_text
from trustygen.compiler.yaml_composer import Composer, Item, Pair, Span, error_place
from trustygen.errors import InputError
from trustygen.findings import Code, Origin

BAD_KUBE_ENV = Code(
    "bad-kube-env",
    cause="A file is not a kube-env that kube-up wrote, lacks what a node needs, or belongs to another cluster.",
    cure="Save `gcloud compute instances describe NAME` of a node, and of its master, and import those.",
)

_KEY = re.compile(r"[A-Z][A-Z0-9_]*")
_PAIR = re.compile(r"\s*([A-Z][A-Z0-9_]*): +'((?:[^']|'')*)'(?=\s|$)")

_DOCKER_LETTERS = {
    "b": "bridge",
    "D": "debug",
    "g": "data-root",
    "G": "group",
    "H": "host",
    "l": "log-level",
    "p": "pidfile",
    "s": "storage-driver",
}
_FLAG = re.compile(r"--?([A-Za-z0-9][\w.-]*)(?:=(.*))?", re.ASCII | re.DOTALL)


@dataclass(frozen=True)
class Value:
    text: str = field(repr=False)
    origin: Origin


@dataclass(frozen=True)
class KubeUpEnv:
    name: str
    values: dict[str, Value]
    instance: dict[str, str]  # from a description: project, zone, machine_type, network, subnet, service_account

    @property
    def is_master(self) -> bool:
        stated = self.values.get("KUBERNETES_MASTER")
        return stated.text.lower() == "true" if stated else "MASTER_KEY" in self.values


class _Node(NamedTuple):
    line: int  # from 0
    text: str | None = None  # of a scalar
    is_literal_block: bool = False
    items: tuple[_Node, ...] | None = None
    pairs: tuple[tuple[_Node, _Node], ...] = ()  # a repeated key is kept


class _TextComposer(Composer):
    """Every scalar stays text, whatever its tag."""

    max_depth, max_values, kinds = 51, 1_000_000, None

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._lines = text.splitlines()

    def scalar(self, text: str, plain: bool, tag: str | None, span: Span) -> _Node:
        return _Node(span.line, text, not plain and self._lines[span.line].startswith("|", span.column))

    def sequence(self, items: list[Item], span: Span) -> _Node:
        return _Node(span.line, items=tuple(node for _, node in items))

    def mapping(self, pairs: list[Pair], merged: list[Item], span: Span) -> _Node:
        return _Node(span.line, pairs=tuple((key, value) for _, key, value in pairs))


def read_kube_env(path: Path) -> KubeUpEnv:
    name, text = str(path), read_text(path)
    root = _compose(name, text)
    properties = _at(root, "properties") or root  # an instance template nests it
    items = _at(properties, "metadata", "items") or _at(root, "items")
    if items is None or items.items is None:
        return KubeUpEnv(name, _values(name, root, None), {})
    metadata = {_text(_at(item, "key")): _at(item, "value") for item in items.items}
    values: dict[str, Value] = {}
    if not _text(metadata.get("kube-env")):
        raise InputError(BAD_KUBE_ENV.error("this instance's metadata has no kube-env", Origin(name)))
    for key in ("kube-env", "kube-master-certs"):
        if (node := metadata.get(key)) and _text(node):
            values |= _values(name, _compose(name, _text(node), node), node)
    return KubeUpEnv(name, values, _instance(root, properties))


def _compose(name: str, text: str, within: _Node | None = None) -> _Node | None:
    try:
        return cast(_Node | None, _TextComposer(text).only_document())
    except yaml.YAMLError as error:
        # The console shows a value with its line breaks as spaces.
        pairs, position = [], 0
        while match := _PAIR.match(text, position):
            pairs.append(match[0].strip())
            position = match.end()
        if len(pairs) > 1 and not text[position:].strip():
            return _compose(name, "\n".join(pairs), within)
        origin = _origin(name, error_place(error)[0] - 1, within)
        raise InputError(BAD_KUBE_ENV.error("this is not YAML or JSON from here on", origin)) from None


def _origin(name: str, line: int, within: _Node | None) -> Origin:
    if within is None:
        return Origin(name, line + 1)
    return Origin(name, within.line + 1 + (line + 1 if within.is_literal_block else 0))


def _values(name: str, root: _Node | None, within: _Node | None) -> dict[str, Value]:
    pairs = root.pairs if root else ()
    if not pairs:
        raise InputError(BAD_KUBE_ENV.error("this holds no kube-env", _origin(name, 0, within)))
    values = {}
    for key, value in pairs:  # kube-up writes some keys twice, and its readers take the last
        origin = _origin(name, key.line, within)
        if not _KEY.fullmatch(_text(key)) or value.text is None:
            raise InputError(
                BAD_KUBE_ENV.error("this is not a line of a kube-env, such as ZONE: 'us-central1-b'", origin)
            )
        values[_text(key)] = Value(value.text.strip(), origin)
    return values


def _instance(root: _Node | None, properties: _Node | None) -> dict[str, str]:
    def last_part(*path: str | int) -> str:
        return _text(_at(properties, *path)).rpartition("/")[2]

    project = re.search(r"/projects/([^/]+)/", _text(_at(root, "selfLink")) + _text(_at(root, "zone")))
    facts = {
        "project": project[1] if project else "",
        "zone": last_part("zone"),
        "machine_type": last_part("machineType"),
        "network": last_part("networkInterfaces", 0, "network"),
        "subnet": last_part("networkInterfaces", 0, "subnetwork"),
        "service_account": last_part("serviceAccounts", 0, "email"),
    }
    if "@" not in facts["service_account"]:  # a template may say just `default`
        facts["service_account"] = ""
    return {key: value for key, value in facts.items() if value}


def _at(node: _Node | None, *path: str | int) -> _Node | None:
    for step in path:
        if node and node.pairs:
            node = next((value for key, value in node.pairs if key.text == step), None)
        elif node and node.items and isinstance(step, int) and step < len(node.items):
            node = node.items[step]
        else:
            return None
    return node


def _text(node: _Node | None) -> str:
    return (node.text or "") if node else ""


def parse_flags(text: str, *, docker: bool = False) -> dict[str, list[str]]:
    """Each flag's values, in order. Raises ValueError with a reason that quotes nothing of `text`."""
    words = _split(text)
    if len(words) == 1 and text.strip()[0] in "'\"" and re.search(r"\s-", words[0]):
        words = _split(words[0])  # the whole line was in quotes of its own
    flags: dict[str, list[str]] = {}
    awaiting = None
    for word in words:
        match = None if re.fullmatch(r"-[\d.]+\w*", word) else _FLAG.fullmatch(word)
        if match:
            name = match[1].replace("_", "-")
            name = _DOCKER_LETTERS.get(name, name) if docker else name
            flags.setdefault(name, []).append("true" if match[2] is None else match[2])
            awaiting = name if match[2] is None else None
        elif awaiting:
            flags[awaiting][-1], awaiting = word, None
        else:
            raise ValueError("it has a word that is neither a flag nor a flag's value")
    return flags


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("it has a quote that is never closed") from None


def parse_pairs(text: str) -> dict[str, str]:
    """Parse `a=b,c=d`, as in labels and feature gates."""
    pairs = [item.strip().partition("=") for item in text.split(",") if item.strip()]
    return {key.strip(): value.strip() for key, _, value in pairs}
