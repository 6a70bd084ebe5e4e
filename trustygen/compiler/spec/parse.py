"""Parses a spec's YAML or JSON into Nodes, whose scalars stay text."""

from __future__ import annotations

import re
from typing import Any

import yaml

from trustygen.compiler.spec.files import MAX_DEPTH, MAX_VALUES, PAST_LIMIT
from trustygen.compiler.spec.source import Node, Source, quoted
from trustygen.compiler.spec.syntax import BAD_YAML, explain_yaml_error, parser_input, without_harmless_tab
from trustygen.compiler.yaml_composer import TAG_PREFIX, ComposeError, Composer, Item, LimitError, Pair, Span
from trustygen.errors import InputError
from trustygen.findings import Code, Finding

DUPLICATE_KEY = Code(
    "duplicate-key",
    cause="A mapping has the same key twice. Most YAML readers would silently keep the last.",
    cure="Delete one, or move what is under the second to the first.",
)

_MAX_RETRIES = 30


def parse(source: Source, findings: list[Finding], start: int = 0) -> Node | None:
    """The one document of `source` from column `start`; None if it is empty. Raises on what cannot be read past."""
    text = " " * start + parser_input(source.text[start:])
    retries = _MAX_RETRIES
    while True:
        try:
            composer = _SpecComposer(source, text)
            document = composer.only_document()
        except ComposeError as error:
            code = PAST_LIMIT if isinstance(error, LimitError) else BAD_YAML
            raise InputError(code.error(str(error.problem), source.origin(error.span), error.hint)) from None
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


class _SpecComposer(Composer):
    max_depth, max_values, characters_per_value = MAX_DEPTH, MAX_VALUES, 100

    def __init__(self, source: Source, text: str) -> None:
        super().__init__(text)
        self.findings: list[Finding] = []
        self._source = source

    def only_document(self) -> Node | None:
        document = None
        for _, node in self.documents():
            if not node.is_null:
                if document is not None:
                    hint = "join them, or put each in a file of its own and repeat -c"
                    raise InputError(BAD_YAML.error("a second YAML document starts here", node.origin, hint))
                document = node
        return document

    def scalar(self, text: str, plain: bool, tag: str | None, span: Span) -> Node:
        return Node(text, self._source, span, plain and tag not in ("!", f"{TAG_PREFIX}str"))

    def sequence(self, items: list[Item], span: Span) -> Node:
        return Node([node for _, node in items], self._source, span)

    def merged_mappings(self, value: Node) -> list[Any] | None:
        parts = value.value if isinstance(value.value, list) else [value]
        return super().merged_mappings([part.value for part in parts])

    def mapping(self, pairs: list[Pair], merged: list[Item], span: Span) -> Node:
        inherited: dict[str, Node] = {}
        for _, part in merged:
            inherited |= {name: node for name, node in part.items() if name not in inherited}
        own: dict[str, Node] = {}
        before = None
        for _, key, node in pairs:
            value, name = node._replace(key_span=key.span), self._key_text(key)
            if before and self._is_rest_of(before, key, value):
                message = "inside { }, a comma ends the value, so this is read as a key with no value"
                self.findings.append(BAD_YAML.error(message, key.origin, "put the whole value in quotes"))
            elif name in own:
                self.findings.append(duplicate_key(name, own[name], value))
            else:
                own[name] = value
            before = value
        return Node(inherited | own, self._source, span)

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
