"""Prepares text for the YAML parser, and rewords the parser's errors."""

from __future__ import annotations

import json
import re

from trustygen.compiler.spec.files import MAX_DEPTH, PAST_LIMIT
from trustygen.compiler.spec.source import Source, Span
from trustygen.findings import Code, Finding, Origin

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


def parser_input(text: str) -> str:
    """Rewrite the two things that JSON allows and libyaml refuses: tab indents and surrogate pairs."""
    if not text.lstrip().startswith("{"):
        return text
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    text = text.replace("\t", " ")
    return _ESCAPE.sub(lambda m: "\\U{:08x}".format(ord(json.loads(f'"{m[1]}"'))) if m[1] else m[0], text)


def without_harmless_tab(text: str, error: Exception) -> str | None:
    """If the parser stopped at a tab on a blank or comment line, the text without that tab."""
    mark = getattr(error, "problem_mark", None)
    lines = text.split("\n")
    if mark is None or mark.line >= len(lines) or not re.match(r" *\t\s*(#|$)", lines[mark.line]):
        return None
    lines[mark.line] = lines[mark.line].strip()
    return "\n".join(lines)


def explain_yaml_error(source: Source, error: Exception) -> Finding:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return _unprintable(source)
    line = source.lines[min(mark.line, len(source.lines) - 1)]
    if tab := re.match(r"[ -]*\t", line):
        origin = source.origin(Span(mark.line, tab.end() - 1))
        return TAB_INDENT.error("this line is indented with a tab", origin, "YAML allows only spaces there")
    problem = str(getattr(error, "problem", ""))
    if "nesting depth" in problem:
        return too_deep(source.origin(Span(mark.line, mark.column)))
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


def too_deep(origin: Origin) -> Finding:
    return PAST_LIMIT.error(f"this is nested deeper than the limit of {MAX_DEPTH} levels", origin)


def _unprintable(source: Source) -> Finding:
    for number, line in enumerate(source.lines):
        if match := _UNPRINTABLE.search(line):
            message = f"YAML does not allow the character U+{ord(match[0]):04X}"
            return BAD_YAML.error(message, source.origin(Span(number, match.start())), "delete it")
    return BAD_YAML.error("this is not valid YAML", source.origin(Span(0, 0)))
