"""The user's files: read within limits, and parsed into nodes whose scalars are text and that know their position."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from trustygen.compiler.yaml_composer import Span as Span
from trustygen.errors import InputError
from trustygen.findings import Code, Origin
from trustygen.redaction import mask_credentials
from trustygen.text import decode_text

CANNOT_READ = Code(
    "cannot-read",
    cause="A spec, or a file that it names, is missing or cannot be read.",
    cure="Check the path. A path in a spec is relative to the file that names it; one in --set, to the current folder.",
)
PAST_LIMIT = Code(
    "past-limit",
    cause="A spec is over 1 MiB, the files that it names are over 16 MiB each or 128 MiB in all, or it has more than "
    "50 levels of nesting or 50,000 values once its aliases are expanded.",
    cure="Check that it is the file you meant. Have machines download large files.",
)

# A PEM or PGP block, or a PEM block in base64 as kubeconfigs hold it.
_SECRET_START = re.compile(r"BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY|LS0tLS1CRUdJTi")
_SECRET_END = re.compile(r"END [A-Z0-9 ]{0,30}PRIVATE KEY")
_BASE64_LINE = re.compile(r"\s*[A-Za-z0-9+/=]{40,}\s*")
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_SHOWN_LENGTH = 70

MAX_TEXT_BYTES = 1 << 20
MAX_FILE_BYTES = 16 << 20
MAX_DEPTH = 50
MAX_VALUES = 50_000


@dataclass(frozen=True, eq=False)
class Source:
    """A spec file, or one --set."""

    name: str
    text: str
    folder: Path  # what its paths are relative to
    first_line: int = 1

    @cached_property
    def lines(self) -> list[str]:
        return re.split("[\n\x85\u2028\u2029]", self.text)

    @cached_property
    def secret_lines(self) -> frozenset[int]:
        if not may_hold_key(self.text):
            return frozenset()
        secret, inside = set(), False
        for number, line in enumerate(self.lines):
            start = _SECRET_START.search(line)
            inside = inside or (start is not None and start[0].startswith("BEGIN"))
            if inside or start or _BASE64_LINE.fullmatch(line):
                secret.add(number)
            inside = inside and not _SECRET_END.search(line)
        return frozenset(secret)

    def origin(self, span: Span) -> Origin:
        line = min(span.line, len(self.lines) - 1)
        excerpt = None if line in self.secret_lines else self.lines[line]
        return Origin(self.name, line + self.first_line, span.column + 1, span.length, excerpt)


class Node(NamedTuple):
    value: str | list[Node] | dict[str, Node]
    source: Source
    span: Span
    plain: bool = False  # a scalar with no quotes
    key_span: Span | None = None

    @property
    def is_null(self) -> bool:
        return self.plain and self.value in _NULLS

    @property
    def is_blank(self) -> bool:
        """Whether the key has no value at all, as when the lines under it are commented out."""
        return self.plain and self.value == ""

    @property
    def origin(self) -> Origin:
        """The position of the node's key, or of the node itself if it is a list item."""
        return self.source.origin(self.key_span or self.span)

    @property
    def value_origin(self) -> Origin:
        """The position of the value if it is a scalar on its key's line, else of the key."""
        inline = isinstance(self.value, str) and self.value and self.span.line == (self.key_span or self.span).line
        return self.source.origin(self.span) if inline else self.origin

    @property
    def shown(self) -> str:
        """The value, as a message may quote it."""
        if not isinstance(self.value, str):
            return "a list" if isinstance(self.value, list) else "a mapping"
        if self.is_null:
            return "empty"
        return "a text that may hold a key" if self.span.line in self.source.secret_lines else quoted(self.value)


def may_hold_key(text: str) -> bool:
    return _SECRET_START.search(text) is not None


def quoted(text: str) -> str:
    """The user's text for a message: shortened, in quotes, and with credentials masked."""
    if may_hold_key(text):
        return "a text that may hold a key"
    text = mask_credentials(text[:10_000], prose=True)  # first, as a URL cut before its @ is not recognised
    return repr(text if len(text) <= _SHOWN_LENGTH else text[:_SHOWN_LENGTH] + "...")


def read_bytes(path: Path, named_at: Origin | None = None, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as stream:
            content = stream.read(limit + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise InputError(CANNOT_READ.error(f"cannot read {path}: {reason.lower()}", named_at)) from error
    if len(content) > limit:
        raise InputError(PAST_LIMIT.error(f"{path} is larger than the limit of {limit >> 20} MiB", named_at))
    return content


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path, limit=MAX_TEXT_BYTES), str(path))
