"""YAML or JSON into Nodes. It works from the parser's events, so nothing is guessed and limits apply at once."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import yaml

from trustygen.errors import InputError
from trustygen.findings import Code, Finding
from trustygen.spec.source import Node, Source, Span, quoted
from trustygen.spec.syntax import BAD_YAML, explain_yaml_error, parser_input, too_deep, without_harmless_tab
from trustygen.spec.text import MAX_DEPTH, MAX_VALUES, PAST_LIMIT

DUPLICATE_KEY = Code(
    "duplicate-key",
    cause="A mapping has the same key twice. Most YAML readers would silently keep the last.",
    cure="Delete one, or move what is under the second to the first.",
)

_CHARACTERS_PER_VALUE = 100  # a long text counts as many values, so that aliases cannot multiply it
_MAX_RETRIES = 30

_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_KNOWN_TAGS = (None, "!", *(f"tag:yaml.org,2002:{t}" for t in ("str", "int", "float", "bool", "null", "map", "seq")))


def parse(source: Source, findings: list[Finding], start: int = 0) -> Node | None:
    """The one document of `source` from column `start`; None if it is empty. Raises on what cannot be read past."""
    text = " " * start + parser_input(source.text[start:])
    retries = _MAX_RETRIES
    while True:
        try:
            composer = _Composer(source, yaml.parse(text, Loader=_Loader))
            document = composer.only_document()
        except (yaml.YAMLError, UnicodeError) as error:
            mended = without_harmless_tab(text, error)
            if mended is None or not retries:
                raise InputError(explain_yaml_error(source, error)) from None  # its text may quote a secret
            text, retries = mended, retries - 1
        else:
            findings += composer.findings
            return document


def duplicate_key(key: str, first: Node, second: Node) -> Finding:
    message = f"the key {quoted(key)} is given twice; the first is on line {first.origin.line}"
    return DUPLICATE_KEY.error(message, second.origin, "delete one, or join what is under them")


class _Composer:
    def __init__(self, source: Source, events: Iterator[Any]) -> None:
        self.findings: list[Finding] = []
        self._source = source
        self._events = events
        self._anchors: dict[str, tuple[Node, int, int]] = {}  # with the values and levels that it expands to
        self._values = 0
        self._deepest = 0

    def only_document(self) -> Node | None:
        document = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and not (node := self._node(event, 1)).is_null:
                if document is not None:
                    hint = "join them, or put each in a file of its own and repeat -c"
                    raise InputError(BAD_YAML.error("a second YAML document starts here", node.origin, hint))
                document = node
        return document

    def _node(self, event: Any, depth: int) -> Node:
        start, end = event.start_mark, event.end_mark
        span = Span(start.line, start.column, max(1, end.column - start.column) if end.line == start.line else 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), span, depth)
        if event.tag not in _KNOWN_TAGS:
            message = f"the YAML tag {quoted(event.tag.replace('tag:yaml.org,2002:', '!!'))} is not supported"
            raise InputError(BAD_YAML.error(message, self._source.origin(span), "quote a value that starts with !"))

        values_before, deepest_before, self._deepest = self._values, self._deepest, 0
        self._count(1 + len(getattr(event, "value", "")) // _CHARACTERS_PER_VALUE, depth, span)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(event.value, self._source, span, not event.style and event.tag not in _TEXT_TAGS)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._children(depth)), self._source, span)
        else:
            node = Node(self._mapping(self._children(depth)), self._source, span)
        if event.anchor:
            self._anchors[event.anchor] = node, self._values - values_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _alias(self, name: str, span: Span, depth: int) -> Node:
        if name not in self._anchors:
            message = f"the alias *{name} has no complete anchor &{name} before it"
            raise InputError(BAD_YAML.error(message, self._source.origin(span), "quote a value that starts with *"))
        node, values, levels = self._anchors[name]
        self._count(values, depth + levels, span)
        return node

    def _count(self, values: int, depth: int, span: Span) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise InputError(too_deep(self._source.origin(span)))
        if self._values > MAX_VALUES:
            message = f"with its aliases expanded, this file is past the limit of {MAX_VALUES:,} values"
            raise InputError(PAST_LIMIT.error(message, self._source.origin(span)))

    def _mapping(self, children: Iterator[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        value = None
        for key in children:
            before = value
            value, name = next(children)._replace(key_span=key.span), self._key_text(key)
            if name == "<<" and key.plain:
                for part in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(part.value, dict):
                        raise InputError(BAD_YAML.error("<< takes a mapping, or a list of mappings", value.origin))
                    merged |= {inherited: node for inherited, node in part.value.items() if inherited not in merged}
            elif before and self._is_rest_of(before, key, value):
                message = "inside { }, a comma ends the value, so this is read as a key with no value"
                self.findings.append(BAD_YAML.error(message, key.origin, "put the whole value in quotes"))
            elif name in own:
                self.findings.append(duplicate_key(name, own[name], value))
            else:
                own[name] = value
        return merged | own

    def _is_rest_of(self, before: Node, key: Node, value: Node) -> bool:
        """Whether `key` is the B of `{plugins: A,B}`."""
        if not value.is_blank or not before.plain or before.is_blank:
            return False
        line, column, length = key.span
        after_key = self._source.lines[line][column + length :][:100]
        return key.plain and not after_key.lstrip().startswith(":")

    def _key_text(self, key: Node) -> str:
        if not isinstance(key.value, str):
            hint = "a spec is not a template; quote a value that starts with {"
            raise InputError(BAD_YAML.error(f"a key must be text, not {key.shown}", key.origin, hint))
        if key.plain and re.match(r"\s", key.value):
            message = f"this line is indented with a special space (U+{ord(key.value[0]):04X})"
            raise InputError(BAD_YAML.error(message, key.origin, "retype the indentation with ordinary spaces"))
        return key.value
