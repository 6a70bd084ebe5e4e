"""A rendered manifest read as Kubernetes reads it, with the template's place for every value."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from trustygen.errors import InputError
from trustygen.findings import Code, Origin
from trustygen.saltbase.rendered import Rendered

MALFORMED_MANIFEST = Code(
    "malformed-manifest",
    cause="A pod or add-on is not YAML or JSON once it is rendered.",
    cure="Mend the line. Pass a variable through `| json` if its value may hold quotes, colons or line breaks.",
)

MAX_DEPTH = 100
MAX_VALUES = 200_000

_Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _KubernetesLoader(_Base):  # type: ignore[misc]
    """Go's YAML reader takes `y` and `n` for booleans, and leaves dates and `1:30` as text."""


_KubernetesLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith((":timestamp", ":value"))]
    for first, resolvers in _Base.yaml_implicit_resolvers.items()
}
_KubernetesLoader.bool_values = {**_Base.bool_values, "y": True, "n": False}
_KubernetesLoader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^[yYnN]$"), list("yYnN"))


def _number(loader: Any, node: yaml.ScalarNode) -> Any:
    return node.value if ":" in node.value else _Base.yaml_constructors[node.tag](loader, node)


_KubernetesLoader.add_constructor("tag:yaml.org,2002:int", _number)
_KubernetesLoader.add_constructor("tag:yaml.org,2002:float", _number)


@dataclass(frozen=True, eq=False)
class Document:
    """One YAML document of a file. Pools that render the same text share the instance, so it can key a cache."""

    rendered: Rendered
    data: Any = field(repr=False)
    node: yaml.Node = field(repr=False)
    repeated_keys: tuple[yaml.Node, ...] = field(default=(), repr=False)

    def origin(self, *path: str | int) -> Origin:
        """The place of the key or list item at `path`, or of its nearest parent that exists."""
        node = marked = self.node
        for step in path:
            if isinstance(node, yaml.MappingNode):
                pairs = [(key, value) for key, value in node.value if key.value == str(step)]
                if not pairs:
                    break
                marked, node = pairs[-1]
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                marked = node = node.value[step]
            else:
                break
        return self.origin_of(marked)

    def origin_of(self, node: yaml.Node) -> Origin:
        start, end = node.start_mark, node.end_mark
        length = end.column - start.column if end.line == start.line else 1
        return self.rendered.origin(start.line + 1, start.column + 1, length)


def read_documents(rendered: Rendered) -> tuple[Document, ...]:
    """Every document of the file that is not empty."""
    # JSON allows tabs where YAML does not. A space keeps every column in place.
    text = (
        re.sub(r"(?m)^[ \t]+", lambda m: " " * len(m[0]), rendered.text) if _is_json_like(rendered) else rendered.text
    )
    try:
        _refuse_runaway(text)
        loader = _KubernetesLoader(text)
        documents = []
        while loader.check_node():
            node = loader.get_node()
            repeated = tuple(dict.fromkeys(_repeated_keys(node)))  # before construction mixes in the keys of `<<`
            documents.append(Document(rendered, loader.construct_document(node), node, repeated))
    except (yaml.YAMLError, ValueError, KeyError) as error:
        mark = getattr(error, "problem_mark", None)
        origin = rendered.origin(mark.line + 1, mark.column + 1) if mark else rendered.origin(1)
        problem = getattr(error, "problem", None) or getattr(error, "reason", None) or json.dumps(str(error))
        raise InputError(MALFORMED_MANIFEST.error(f"this does not render to valid YAML: {problem}", origin)) from error
    return tuple(document for document in documents if document.data is not None)


def _repeated_keys(node: yaml.Node) -> Iterator[yaml.Node]:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _repeated_keys(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    yield key
                seen.add(key.value)
            yield from _repeated_keys(value)


def _is_json_like(rendered: Rendered) -> bool:
    return "\t" in rendered.text and re.match(r"(\s*#[^\n]*\n)*\s*\{", rendered.text) is not None


def _refuse_runaway(text: str) -> None:
    """Count what aliases expand to, and the nesting, before anything recurses into them."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(text, Loader=_Base):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = MAX_VALUES  # until it closes, an alias of it would never end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start + 1
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH or count > MAX_VALUES:
            limits = f"it is past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values"
            raise yaml.MarkedYAMLError(problem=limits, problem_mark=event.start_mark)  # type: ignore[arg-type]
