"""Reads a kube-env, saved alone or inside the description of an instance. No finding quotes a value."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from trustygen.errors import InputError
from trustygen.findings import Code, Origin
from trustygen.spec.text import read_text

BAD_KUBE_ENV = Code(
    "bad-kube-env",
    cause="A file is not a kube-env that kube-up wrote, lacks what a node needs, or belongs to another cluster.",
    cure="Save `gcloud compute instances describe NAME` of a node, and of its master, and import those.",
)

_Loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MAX_DEPTH = 50
_KEY = re.compile(r"[A-Z][A-Z0-9_]*")
_PAIR = re.compile(r"\s*([A-Z][A-Z0-9_]*): +'((?:[^']|'')*)'(?=\s|$)")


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


def read_kube_env(path: Path) -> KubeUpEnv:
    name, text = str(path), read_text(path)
    root = _compose(name, text)
    properties = _at(root, "properties") or root  # an instance template nests it
    items = _at(properties, "metadata", "items") or _at(root, "items")
    if not isinstance(items, yaml.SequenceNode):
        return KubeUpEnv(name, _values(name, root, None), {})
    metadata = {_text(_at(item, "key")): _at(item, "value") for item in items.value}
    values: dict[str, Value] = {}
    if not _text(metadata.get("kube-env")):
        raise InputError(BAD_KUBE_ENV.error("this instance's metadata has no kube-env", Origin(name)))
    for key in ("kube-env", "kube-master-certs"):
        if (node := metadata.get(key)) and _text(node):
            values |= _values(name, _compose(name, node.value, node), node)
    return KubeUpEnv(name, values, _instance(root, properties))


def _compose(name: str, text: str, within: yaml.Node | None = None) -> yaml.Node | None:
    try:
        _refuse_deep_nesting(text)
        root: yaml.Node | None = yaml.compose(text, Loader=_Loader)
    except yaml.YAMLError as error:
        # The console shows a value with its line breaks as spaces.
        pairs, position = [], 0
        while match := _PAIR.match(text, position):
            pairs.append(match[0].strip())
            position = match.end()
        if len(pairs) > 1 and not text[position:].strip():
            return _compose(name, "\n".join(pairs), within)
        mark = getattr(error, "problem_mark", None)
        origin = _origin(name, mark.line if mark else 0, within)
        raise InputError(BAD_KUBE_ENV.error("this is not YAML or JSON from here on", origin)) from None
    return root


def _refuse_deep_nesting(text: str) -> None:
    depth = 0
    for event in yaml.parse(text, Loader=_Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem_mark=event.start_mark)  # type: ignore[arg-type]


def _origin(name: str, line: int, within: yaml.Node | None) -> Origin:
    if within is None:
        return Origin(name, line + 1)
    is_block = isinstance(within, yaml.ScalarNode) and within.style == "|"
    return Origin(name, within.start_mark.line + 1 + (line + 1 if is_block else 0))


def _values(name: str, root: yaml.Node | None, within: yaml.Node | None) -> dict[str, Value]:
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    if not pairs:
        raise InputError(BAD_KUBE_ENV.error("this holds no kube-env", _origin(name, 0, within)))
    values = {}
    for key, value in pairs:  # kube-up writes some keys twice, and its readers take the last
        origin = _origin(name, key.start_mark.line, within)
        if not _KEY.fullmatch(_text(key)) or not isinstance(value, yaml.ScalarNode):
            raise InputError(
                BAD_KUBE_ENV.error("this is not a line of a kube-env, such as ZONE: 'us-central1-b'", origin)
            )
        values[key.value] = Value(value.value.strip(), origin)
    return values


def _instance(root: yaml.Node | None, properties: yaml.Node | None) -> dict[str, str]:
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


def _at(node: yaml.Node | None, *path: str | int) -> yaml.Node | None:
    for step in path:
        if isinstance(node, yaml.MappingNode):
            node = next((value for key, value in node.value if key.value == step), None)
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
        else:
            return None
    return node


def _text(node: yaml.Node | None) -> str:
    return str(node.value) if isinstance(node, yaml.ScalarNode) else ""
