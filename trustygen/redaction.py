"""Recognises credentials in users' text: to warn of them, and to mask them in findings and diffs."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from typing import NamedTuple

MASK = "[redacted]"


class Credential(NamedTuple):
    kind: str  # as a message names it
    start: int
    end: int


_NAME = (
    r"(?:pass(?:word|wd|phrase)|token(?:-secret)?|secret|auth|key-data"
    r"|(?:api|access|secret|private|preshared|account|license|encryption)[-_]?key)"
)
_VALUE = r"""(?:\\?"(?P<double>(?:[^"\\\n]|\\[^"\n])+)|'(?P<single>[^'\n]+)|(?P<plain>[^\s"'\\,{}\[|>][^\s"',}]*))"""
_ASSIGNMENT = rf"""(?i)(?P<name>{_NAME})\\?["']?(?P<sign>[ \t]{{0,20}}[:=][ \t]{{0,20}}){_VALUE}"""
_POD_VARIABLE = rf"""(?i)(?P<name>{_NAME})["']?,?\s{{1,80}}"?value"?:[ \t]{{0,20}}{_VALUE}"""
# A flag's value as the next word: of a command line, of one that is continued, or of a YAML or JSON list.
_FLAG = rf"(?<![\w-])--?[\w.-]{{0,60}}?(?:{_NAME}|(?<![a-z])(?:pass|pwd|credentials?))"
_QUOTE_IN_QUOTES = "'\"'\"'"  # as shlex writes it
_WORD = (
    rf"{_QUOTE_IN_QUOTES}.*?{_QUOTE_IN_QUOTES}|\\\"(?:(?!\\\").)*\\\""
    rf"""|(?:"(?:[^"\\]|\\.){{0,4000}}"|'[^']{{0,4000}}'|\\{{1,8}} (?!$)|\\\S|[^\s\\])+"""
)
_AFTER_FLAG = (
    rf"""(?im)^[ \t]*- +["']?{_FLAG}["']?(?:[ \t]+#.*)?\n(?:[ \t]*(?:#.*)?\n)*([ \t]*)- +(?!["']?--)"""
    r"(?P<secret>.+(?:\n+\1 .*)*)",
    rf"""(?im){_FLAG}(?:\\?["'])?(?:,\s*|(?:[ \t]|\\\r?\n|\\\\\\n)+)(?![\\"']*--)(?P<secret>{_WORD})""",
    # A command that is folded over lines; and --flag=value in quotes or in a list, where it may hold spaces.
    rf"""(?im)(?<!- ){_FLAG}\r?\n[ \t]+(?!["']?-)(?P<secret>{_WORD})""",
    rf"(?im)^[ \t]*- +{_FLAG}=(?P<secret>.+)",
    rf"(?i)[\[,]\s{{0,80}}{_FLAG}=(?P<secret>[^\n,\]]+)",
    rf"""(?i)'{_FLAG}=(?P<secret>(?:{_QUOTE_IN_QUOTES}|[^']){{1,4000}})'""",
    rf"""(?i)"{_FLAG}=(?P<secret>(?:[^"\\\n]|\\.)+)""",
)
_TOKEN_PREFIXES = ("ya29.", "ghp_", "ghs_", "github_pat_", "glpat-")  # Google, GitHub, GitLab
_QUERY_KEY = r"[\w-]{0,20}(?:token|signature|password|secret|api[-_]?key)|sig|key"

# Credentials known by their form: the kind, words of which lower-case text must hold one, and the pattern.
_FORMS = (
    ("a password in a URL", ("@",), r"""://[^\s/:@"']{0,200}:([^\s/"]{1,4000})@(?!sha\d{3}:)"""),
    ("a token in a URL", ("@",), r"https?://([\w.~%-]{16,4000})(?::|:x-oauth-basic)?@"),
    ("a token in a URL", ("=",), rf"""[?&](?i:{_QUERY_KEY})=([^\s&"'#]{{4,}})"""),
    ("a join token", (".",), r"\.(?<=(?<![\w./-])[a-z0-9]{6}\.)([a-z0-9]{16})(?![\w/-]|\.\w)"),
    ("a token", ("eyj",), r"(eyJ(?<![\w-]eyJ)[\w-]{8,}\.eyJ[\w-]+\.[\w-]+)"),
    ("a token", _TOKEN_PREFIXES, rf"(?:{'|'.join(map(re.escape, _TOKEN_PREFIXES))})([\w.-]{{20,}})"),
    ("an Authorization header", ("authorization",), r"(?i)authorization\W{1,8}(?:bearer|basic|token) ([\w+/=.~-]{6,})"),
    ("a password", ("login",), r"\blogin[ \t]+\S{1,200}\s{1,80}password[ \t]+(\S+)"),  # .netrc
)
# A PEM key up to its end, or to the end of the text or the quotes; and one in base64.
_PRIVATE_KEY = (
    r"(BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----|LS0tLS1CRUdJTi(?=[\w+/=]))"
    r"""((?<=-)(?:(?!-----END)[^"'])+|[\w+/=]+)"""
)
_SECRET_DATA = r"""(?m)^( *)"?(?:data|stringData)"?:(.*(?:\n(?:\1 .*|(?=\n)))*)"""
_KEYWORDS = ("true", "false", "yes", "no", "on", "off", "null", "none", "~")
_SHORTEST_TOKEN = 8


def find_credentials(text: str) -> Iterator[Credential]:
    """What is very likely a credential. References to one, such as $TOKEN or a path, are not."""
    yield from (found for found in _by_form(text) if _is_literal(text, found))
    for match in _assignments(text):
        group = match.lastgroup or 0
        name = text[max(0, match.start() - 2) : match.end("name")]
        is_code = group == "plain" and re.search(r"[(\[]|^[A-Za-z_]+\.[A-Za-z_.]+$", match[group])
        if not is_code and (kind := kind_of_setting(name, match[group])):
            yield Credential(kind, *match.span(group))


def kind_of_setting(name: str, value: str) -> str | None:
    """The kind of credential that a setting, flag or variable holds, to judge by its name."""
    name, value = name.lower(), value.strip()
    if name.endswith("authorization") and re.match(r"(?i)(bearer|basic|token) [^$]", value):
        return "an Authorization header"
    if not re.search(f"{_NAME}$", name) or not value or value.lower() in _KEYWORDS or _is_reference(value):
        return None
    if name.endswith("auth"):
        return "a registry login" if b":" in _decoded(value) and _decoded(value).isascii() else None
    if re.search("pass(word|wd|phrase)$", name):
        is_system_setting = name.endswith("nopasswd") or value in ("files", "compat")  # sudoers, nsswitch.conf
        return None if is_system_setting else "a password"
    if len(value) < _SHORTEST_TOKEN or (name.endswith("secret") and re.fullmatch("[a-z]+([-./][a-z]+)+", value)):
        return None  # the latter is the name of a Secret
    return "a token" if "token" in name else "a secret key"


def mask_credentials(text: str, *, prose: bool = False) -> str:
    """The text, with as many lines, and with whatever may be a credential replaced by MASK.

    Give it a whole file where there is one: keys and Secrets span lines. In `prose`, "token: words" and
    "--token words" are left alone.
    """
    text = re.sub(_PRIVATE_KEY, lambda match: match[1] + _masked_lines(match[2]), text)
    if "Secret" in text:
        text = "".join(map(_without_secret_data, re.split(r"(?m)^(?=---)", text)))
    spans = [(found.start, found.end) for found in _by_form(text)]
    if not prose:
        spans += (match.span("secret") for pattern in _AFTER_FLAG for match in re.finditer(pattern, text))
    for match in _assignments(text):
        group = match.lastgroup or 0
        if match[group].lower() in _KEYWORDS or (prose and group == "plain" and not match[0].count("=")):
            continue
        # An unquoted YAML value may hold spaces.
        rest = re.match(r"[^\n,}]*", text[match.end() : match.end() + 200]) if group == "plain" else None
        extra = rest.end() if rest and ":" in match[0][: match.start(group) - match.start()] and not prose else 0
        spans.append((match.start(group), match.end(group) + extra))
    pieces, done = [], 0
    for start, end in sorted(spans):
        if start >= done and not text.startswith(MASK, start):
            pieces += [text[done:start], _masked_lines(text[start:end]) or MASK]
        elif start >= done:
            continue
        else:
            pieces.append("\n" * text.count("\n", done, end))
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _by_form(text: str) -> Iterator[Credential]:
    lowered = text.lower()
    for kind, words, pattern in _FORMS:
        if any(word in lowered for word in words):
            yield from (Credential(kind, *match.span(1)) for match in re.finditer(pattern, text))


def _assignments(text: str) -> Iterator[re.Match[str]]:
    lowered = text.lower()
    if any(word in lowered for word in ("pass", "token", "secret", "auth", "key")):
        yield from re.finditer(_ASSIGNMENT, text)
        yield from re.finditer(_POD_VARIABLE, text)


def _is_literal(text: str, found: Credential) -> bool:
    if found.kind == "a join token":  # with no digit, it is more likely an attribute in a program
        return any(character.isdigit() for character in text[found.start - 7 : found.end])
    return not _is_reference(text[found.start : found.end])


def _is_reference(value: str) -> bool:
    return bool(re.match(r"\$[\w({]|\{\{|`|%[s({]|<.*>$|\w+://", value)) or (value[0] == "/" and value[-1] != "=")


def _decoded(value: str) -> bytes:
    try:
        return base64.b64decode(value, validate=True)
    except ValueError:
        return b""


def _masked_lines(text: str) -> str:
    return re.sub(r"\S.*", MASK, text)


def _without_secret_data(document: str) -> str:
    if not re.search(r"""\bkind"?: *["']?Secret\b""", document):
        return document
    return re.sub(_SECRET_DATA, lambda m: m[0][: m.start(2) - m.start()] + _masked_lines(m[2]), document)
