"""Parses a spec's YAML or JSON into Nodes, whose scalars stay text, and rewords the parser's errors."""

from __future__ import annotations

import json
import re
from typing import Any

import yaml

from trustygen.compiler.spec.source import MAX_DEPTH, MAX_VALUES, PAST_LIMIT, Node, Source, quoted
from trustygen.compiler.yaml_composer import TAG_PREFIX, ComposeError, Composer, Item, LimitError, Pair, Span
from trustygen.errors import InputError
from trustygen.findings import Code, Finding

DUPLICATE_KEY = Code(
    "duplicate-key",
    cause="A mapping has the same key twice. Most YAML readers would silently keep the last.",
    cure="Delete one, or move what is under the second to the first.",
)
BAD_YAML = Code(
    "bad-yaml",
    cause="A spec is not one well-formed YAML or JSON document.",
    cure="Mend the line. Quote a value that holds `: ` or ` #`, or starts with one of `{ [ * & ! % @`.",
)
TAB_INDENT = Code(
    "tab-indent",
    cause="A line of a spec is indented with a tab, which YAML forbids.",
    cure="Indent with spaces.",
)

_MAX_RETRIES = 30

_ESCAPE = re.compile(r"(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})|\\.")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_ALIGN = "line it up with the other entries of its block; if it is, look for a stray quote or a missing colon"

# What the parser says, what we say, and the cure.
_WORDING = (
    (
        "mapping values are not allowed",
        "a colon is out of place here",
        "check this line's indentation and the colon of the line above; quote a value that holds ': '",
    ),
    ("could not find expected ':'", "this line has no colon after its key", "write KEY: VALUE, with the space"),
    ("expected key", "this line does not fit the block above it", _ALIGN),
    ("expected <block end>", "this line does not fit the block above it", _ALIGN),
    ("expected '-' indicator", "this line does not fit the list above it", _ALIGN),
    ("expected ',' or ']'", "this [ is not closed, or a comma is missing after it", None),
    ("expected ',' or '}'", "this { is not closed, or a comma is missing after it", None),
    ("unexpected end of stream", "this quote is never closed", None),
    ("unknown escape", "this backslash starts no escape that YAML knows", "use single quotes, which keep backslashes"),
    ("cannot start any token", "a value cannot start with this character", "put the value in quotes"),
)
# What comes with text pasted from a web page or another tool. The parser may notice only a few lines later.
_PASTED = (
    (r"\s*(```)", "this is a Markdown code fence", "delete the fences"),
    (r"\s*(//)", "// does not start a comment", "write #, or delete the line"),
    (r"[^#'\"]*?[:-]([\u00a0\u2000-\u200b\u202f\u3000])", "this is not an ordinary space", "retype it"),
)
_REPORTED_AT_THEIR_START = ("could not find expected ':'", "expected ',' or", "unexpected end of stream")


def parse(source: Source, findings: list[Finding], start: int = 0) -> Node | None:
    """The one document of `source` from column `start`; None if it is empty. Raises on what cannot be read past."""
    text = " " * start + _parser_input(source.text[start:])
    retries = _MAX_RETRIES
    while True:
        try:
            composer = _SpecComposer(source, text)
            document = composer.only_document()
        except ComposeError as error:
            code = PAST_LIMIT if isinstance(error, LimitError) else BAD_YAML
            raise InputError(code.error(str(error.problem), source.origin(error.span), error.hint)) from None
        except (yaml.YAMLError, UnicodeError) as error:
            mended = _without_harmless_tab(text, error)
            if mended is None or not retries:
                raise InputError(_explain_yaml_error(source, error)) from None  # its text may quote a secret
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


def _parser_input(text: str) -> str:
    """Rewrite the two things that JSON allows and libyaml refuses: tab indents and surrogate pairs."""
    if not text.lstrip().startswith("{"):
        return text
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    text = text.replace("\t", " ")
    return _ESCAPE.sub(lambda m: "\\U{:08x}".format(ord(json.loads(f'"{m[1]}"'))) if m[1] else m[0], text)


def _without_harmless_tab(text: str, error: Exception) -> str | None:
    """If the parser stopped at a tab on a blank or comment line, the text without that tab."""
    mark = getattr(error, "problem_mark", None)
    lines = text.split("\n")
    if mark is None or mark.line >= len(lines) or not re.match(r" *\t\s*(#|$)", lines[mark.line]):
        return None
    lines[mark.line] = lines[mark.line].strip()
    return "\n".join(lines)


def _explain_yaml_error(source: Source, error: Exception) -> Finding:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return _unprintable(source)
    line = source.lines[min(mark.line, len(source.lines) - 1)]
    if tab := re.match(r"[ -]*\t", line):
        origin = source.origin(Span(mark.line, tab.end() - 1))
        return TAB_INDENT.error("this line is indented with a tab", origin, "YAML allows only spaces there")
    problem = str(getattr(error, "problem", ""))
    if "nesting depth" in problem:
        message = f"this is nested deeper than the limit of {MAX_DEPTH} levels"
        return PAST_LIMIT.error(message, source.origin(Span(mark.line, mark.column)))
    for number in range(max(0, mark.line - 2), min(mark.line + 1, len(source.lines))):
        for pattern, message, cure in _PASTED:
            if match := re.match(pattern, source.lines[number]):
                return BAD_YAML.error(message, source.origin(Span(number, match.start(1), len(match[1]))), cure)
    if any(words in problem for words in _REPORTED_AT_THEIR_START):
        mark = getattr(error, "context_mark", None) or mark
    origin = source.origin(Span(mark.line, mark.column))
    for words, message, hint in _WORDING:
        if words in problem:
            return BAD_YAML.error(message, origin, hint)
    return BAD_YAML.error(f"this is not valid YAML: {problem}", origin)


def _unprintable(source: Source) -> Finding:
    for number, line in enumerate(source.lines):
        if match := _UNPRINTABLE.search(line):
            message = f"YAML does not allow the character U+{ord(match[0]):04X}"
            return BAD_YAML.error(message, source.origin(Span(number, match.start())), "delete it")
    return BAD_YAML.error("this is not valid YAML", source.origin(Span(0, 0)))
