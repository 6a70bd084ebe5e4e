"""Finds a component in a container's command, and reads its arguments as Go would."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from trustygen.compiler.flagtables.table import COMPONENTS
from trustygen.compiler.flagtables.values import NEEDS_NO_VALUE

_SHELLS = ("sh", "bash", "ash", "dash")
# Words that may stand before the program's name.
_PRELUDE = re.compile(
    r"exec|then|else|do|if|!|\{|nohup|\w+=.*|(.*/)?(env|nice|tini|dumb-init|go-runner|kube-log-runner)"
)

_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`"
_PIECE = rf"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|{_SUBSTITUTION}|[^\s'"\\;&|<>()]"""
_TOKEN = re.compile(
    rf"(?P<skip>\\\n|#[^\n]*)|(?P<redirect>[0-9]*(?:>>|>&|<&|&>>?|[<>]))|(?P<end>[;&|()\n])|(?P<word>(?:{_PIECE})+)",
    re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\\n|\\(.)""", re.DOTALL)


class Word(NamedTuple):
    text: str
    item: int  # its place in the container's command and args, taken as one list


class Argument(NamedTuple):
    name: str | None  # None: a word that belongs to no flag
    value: str | None  # None: given without one
    word: Word


@lru_cache(maxsize=64)
def shell_commands(script: str) -> tuple[tuple[str, ...], ...]:
    """The simple commands of a script, unquoted and without their redirections. Nothing is expanded."""
    commands: list[list[str]] = [[]]
    redirected = False
    for token in _TOKEN.finditer(script):
        if token.lastgroup == "end":
            commands.append([])
        elif token.lastgroup == "word" and not redirected:
            commands[-1].append(_QUOTED.sub(_unquote, token[0]))
        redirected = token.lastgroup == "redirect"
    return tuple(tuple(command) for command in commands if command)


def _unquote(match: re.Match[str]) -> str:
    if match[2] is not None:
        return re.sub(r'\\\n|\\([$`"\\])', lambda escape: escape[1] or "", match[2])
    return match[1] or match[3] or ""


def find_components(words: Sequence[Word]) -> Iterator[tuple[str, Sequence[Word]]]:
    """Each component that the command runs, with its arguments."""
    start = 0
    while start < len(words) and (_PRELUDE.fullmatch(words[start].text) or (start and words[start].text[:1] == "-")):
        start += 1
    if start == len(words):
        return
    program, rest = posixpath.basename(words[start].text), words[start + 1 :]
    if program == "hyperkube" and rest:
        name, rest = rest[0].text, rest[1:]
        program = name if name in COMPONENTS else f"kube-{name}"
    if program in COMPONENTS:
        if not (program == "etcd" and rest and rest[0].text in ("gateway", "grpc-proxy")):
            yield program, rest
    elif program in _SHELLS:
        after = next((index + 1 for index, word in enumerate(rest) if re.fullmatch(r"-[a-z]*c[a-z]*", word.text)), None)
        if after is not None and after < len(rest):
            for command in shell_commands(rest[after].text):
                yield from find_components([Word(text, rest[after].item) for text in command])


def read_arguments(
    words: Sequence[Word], flags: Mapping[str, str], *, pflag: bool, exact_spelling: bool = False
) -> Iterator[Argument]:
    """Split a command line into flags. With pflag one dash starts a shorthand; Go's own package takes one or two."""
    remaining = list(reversed(words))
    while remaining and (word := remaining.pop()).text != "--":
        if not word.text.startswith("-") or word.text == "-":
            yield Argument(None, word.text, word)
            continue
        name, equals, value = word.text.removeprefix("-").removeprefix("-").partition("=")
        if pflag and word.text.startswith("--"):
            name = name if exact_spelling else name.replace("_", "-")
        elif pflag and (short := re.fullmatch(r"-v([0-9]+)", word.text)):
            name, equals, value = "v", "=", short[1]
        elif pflag and name not in ("v", "h"):
            name = f"-{name}"
        if name == "h":
            name = "help"
        if equals:
            yield Argument(name, value, word)
        elif (
            not remaining or flags.get(name) in NEEDS_NO_VALUE or (name not in flags and remaining[-1].text[:1] == "-")
        ):
            yield Argument(name, None, word)
        else:
            yield Argument(name, remaining.pop().text, word)
