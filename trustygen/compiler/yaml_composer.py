"""Composes libyaml's events into values, with anchors, merge keys and limits.

Specs, Salt's files and Kubernetes' manifests differ in what a scalar means. Each has a subclass with its own rule.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

TAG_PREFIX = "tag:yaml.org,2002:"
CORE_KINDS = ("str", "int", "float", "bool", "null", "map", "seq")

_Parser: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONSTRUCTOR = yaml.constructor.SafeConstructor()


class Span(NamedTuple):
    """A token's position in its text. Lines and columns count from 0."""

    line: int
    column: int
    length: int = 1


Item = tuple[Span, Any]
Pair = tuple[Span, Any, Any]  # the key's place, the key and the value


class ComposeError(yaml.MarkedYAMLError):
    """Well-formed YAML that is refused, such as an unsupported tag or an undefined alias."""

    def __init__(self, problem: str, span: Span, hint: str | None = None) -> None:
        super().__init__(problem=problem, problem_mark=yaml.Mark("", 0, span.line, span.column, None, 0))
        self.span, self.hint = span, hint


class LimitError(ComposeError):
    """The YAML is too deep or too large. Limits apply while reading, so aliases cannot multiply the work."""


class Composer(ABC):
    max_depth: int
    max_values: int
    kinds: tuple[str, ...] | None = CORE_KINDS  # the !!tags that are accepted; None: any
    characters_per_value: int | None = None  # a long text counts as several values

    def __init__(self, text: str) -> None:
        self._next_event = _Parser(text).get_event
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # with the values and levels that it expands to
        self._values = 0
        self._deepest = 0

    @abstractmethod
    def scalar(self, text: str, plain: bool, tag: str | None, span: Span) -> Any:
        """Convert a scalar's text to its value. `plain` means that it has no quotes."""

    @abstractmethod
    def sequence(self, items: list[Item], span: Span) -> Any: ...

    @abstractmethod
    def mapping(self, pairs: list[Pair], merged: list[Item], span: Span) -> Any:
        """Build a mapping. `merged` holds those that `<<` names, each with that key's place; an earlier one wins."""

    def merged_mappings(self, value: Any) -> list[Any] | None:
        """The mappings in the value of a `<<`; None if it holds anything else."""
        parts = value if isinstance(value, list) else [value]
        return parts if all(isinstance(part, dict) for part in parts) else None

    def documents(self) -> Iterator[Item]:
        """Yield each document's position and value. Raises yaml.YAMLError."""
        while (event := self._next_event()) is not None:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 1)

    def only_document(self) -> Any:
        """The value of the text's one document, or None if it has none. Raises yaml.YAMLError."""
        documents = list(self.documents())
        if len(documents) > 1:
            raise ComposeError("a second document starts here", documents[1][0])
        return documents[0][1] if documents else None

    def _node(self, event: Any, depth: int) -> Item:
        start, end = event.start_mark, event.end_mark
        span = Span(start.line, start.column, (end.column - start.column or 1) if end.line == start.line else 1)
        kind = type(event)
        if kind is yaml.AliasEvent:
            return span, self._alias(event.anchor, span, depth)
        if event.tag not in (None, "!") and self.kinds and event.tag.removeprefix(TAG_PREFIX) not in self.kinds:
            problem = f"the YAML tag {event.tag.replace(TAG_PREFIX, '!!')[:70]!r} is not supported"
            raise ComposeError(problem, span, "quote a value that starts with !")
        values_before, deepest_before, self._deepest = self._values, self._deepest, 0
        if kind is yaml.ScalarEvent:
            extra = len(event.value) // self.characters_per_value if self.characters_per_value else 0
            self._count(1 + extra, depth, span)
            value = self.scalar(event.value, not event.style, event.tag, span)
        else:
            self._count(1, depth, span)
            value = self._sequence(span, depth) if kind is yaml.SequenceStartEvent else self._mapping(span, depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - values_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return span, value

    def _sequence(self, span: Span, depth: int) -> Any:
        items = []
        while type(event := self._next_event()) is not yaml.SequenceEndEvent:
            items.append(self._node(event, depth + 1))
        return self.sequence(items, span)

    def _mapping(self, span: Span, depth: int) -> Any:
        pairs: list[Pair] = []
        merged: list[Item] = []
        while type(event := self._next_event()) is not yaml.MappingEndEvent:
            place, key = self._node(event, depth + 1)
            _, value = self._node(self._next_event(), depth + 1)
            if getattr(event, "value", None) != "<<" or event.style:
                pairs.append((place, key, value))
            elif (parts := self.merged_mappings(value)) is not None:
                merged += ((place, part) for part in parts)
            else:
                raise ComposeError("<< takes a mapping, or a list of mappings", place)
        return self.mapping(pairs, merged, span)

    def _alias(self, name: str, span: Span, depth: int) -> Any:
        if name not in self._anchors:
            problem = f"the alias *{name} has no complete anchor &{name} before it"
            raise ComposeError(problem, span, "quote a value that starts with *")
        value, values, levels = self._anchors[name]
        self._count(values, depth + levels, span)
        return value

    def _count(self, values: int, depth: int, span: Span) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > self.max_depth:
            raise LimitError(f"this is nested deeper than the limit of {self.max_depth} levels", span)
        if self._values > self.max_values:
            problem = f"with its aliases expanded, this file is past the limit of {self.max_values:,} values"
            raise LimitError(problem, span)


def implied_kind(text: str) -> str:
    """What YAML 1.1 takes an unquoted scalar for: str, int, float, bool, null, timestamp and so on."""
    for tag, pattern in yaml.resolver.Resolver.yaml_implicit_resolvers.get(text[:1], ()):
        if pattern.match(text):
            return str(tag.removeprefix(TAG_PREFIX))
    return "str"


def typed_scalar(text: str, kind: str, span: Span) -> Any:
    """The value of an int, float, bool or null by YAML 1.1. Any other kind stays text."""
    if kind not in ("int", "float", "bool", "null"):
        return text
    try:
        return getattr(_CONSTRUCTOR, f"construct_yaml_{kind}")(yaml.ScalarNode(TAG_PREFIX + kind, text))
    except (ValueError, LookupError) as error:
        raise ComposeError(f"this is not a valid {kind}", span, "put it in quotes") from error


def error_place(error: Exception) -> tuple[int, int]:
    """The line and column of a parser's or composer's error, counted from 1."""
    mark = getattr(error, "problem_mark", None)
    return (mark.line + 1, mark.column + 1) if mark else (1, 1)


def error_reason(error: Exception) -> str:
    return str(getattr(error, "problem", None) or getattr(error, "reason", None) or error)
