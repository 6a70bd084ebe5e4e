"""Reads an upstart job as upstart 1.12 does. One bad stanza makes it drop the whole job."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from trustygen.findings import did_you_mean

_TEXT, _WORDS, _NOTHING = (
    ("(?![\"']{2}$)[^\0]+", "one value, not empty; quote it if it has spaces"),
    (".+", "one or more names"),
    ("", "nothing"),
)
_PROCESS = ("exec\0.+|script", "exec COMMAND, or script")
_SIGNAL = (
    r"(\d+|(SIG)?(HUP|INT|QUIT|ILL|TRAP|ABRT|IOT|BUS|FPE|KILL|USR[12]|SEGV|PIPE|ALRM|TERM|STKFLT|CHLD|CLD|CONT|STOP"
    "|TSTP|TTIN|TTOU|URG|XCPU|XFSZ|VTALRM|PROF|WINCH|IO|POLL|PWR|SYS|UNUSED))"
)
_RESOURCES = "as|core|cpu|data|fsize|memlock|msgqueue|nice|nofile|nproc|rss|rtprio|sigpending|stack"
# What may follow each stanza's name, with NUL between the words; and the same for people.
_STANZAS = {
    **dict.fromkeys(("author", "chdir", "chroot", "description", "env", "instance"), _TEXT),
    **dict.fromkeys(("setgid", "setuid", "usage", "version"), _TEXT),
    **dict.fromkeys(("debug", "manual", "script", "task"), _NOTHING),
    **dict.fromkeys(("pre-start", "post-start", "pre-stop", "post-stop"), _PROCESS),
    **dict.fromkeys(("start", "stop"), ("on\0.+", "on EVENT")),
    "emits": _WORDS,
    "export": _WORDS,
    "exec": (".+", "a command"),
    "apparmor": ("(load|switch)\0[^\0]+", "load PROFILE, or switch NAME"),
    "console": ("none|log|output|owner", "none, log, output or owner"),
    "expect": ("stop|daemon|fork|none", "stop, daemon, fork or none"),
    "kill": (f"timeout\0\\d+|signal\0{_SIGNAL}", "timeout SECONDS, or signal SIGNAL"),
    "limit": (f"({_RESOURCES})(\0(\\d+|unlimited)){{2}}", "a resource such as nofile, a soft and a hard limit"),
    "nice": (r"[+-]?0*1?\d|-20", "a number from -20 to 19"),
    "normal": (f"exit(\0{_SIGNAL})+", "exit, then statuses or signals"),
    "oom": ("score\0([+-]?(\\d{1,3}|1000)|never)|never|[+-]?(\\d|1[0-5])|-1[67]", "score, then -1000 to 1000 or never"),
    "reload": (f"signal\0{_SIGNAL}", "signal SIGNAL"),
    "respawn": ("|limit\0(unlimited|\\d+\0\\d+)", "nothing, limit COUNT SECONDS, or limit unlimited"),
    "umask": ("0*[0-7]{1,3}", "an octal mask"),
}
_TOKEN = re.compile(
    r"""(?P<skip>[ \t\r]+|\\\n|\#[^\n]*)|(?P<end>\n)|[()]"""
    r"""|(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\\[^\n]|[^ \t\r\n#()"'\\])+""",
    re.DOTALL,
)
_END_SCRIPT = re.compile(r"(?m)^[ \t\r]*end[ \t\r]+script[ \t\r]*(#.*)?$")
_MAX_NESTING = 50


class JobSyntaxError(Exception):
    def __init__(self, line: int, problem: str, hint: str | None = None) -> None:
        super().__init__(problem)
        self.line, self.hint = line, hint


class Event(NamedTuple):
    name: str
    arguments: tuple[str, ...]


class Operation(NamedTuple):
    operator: str  # and, or
    left: Condition
    right: Condition


Condition = Event | Operation


@dataclass
class UpstartJob:
    start_on: Condition | None = None
    start_line: int = 0
    is_task: bool = False
    emits: list[str] = field(default_factory=list)


def events_in(condition: Condition | None) -> list[Event]:
    if isinstance(condition, Operation):
        return [*events_in(condition.left), *events_in(condition.right)]
    return [condition] if condition else []


def parse_job(text: str) -> UpstartJob:
    job = UpstartJob()
    for line, (name, *words) in _stanzas(text):
        if name not in _STANZAS:
            hint = did_you_mean(name, _STANZAS) or "shell commands belong between `script` and `end script`"
            raise JobSyntaxError(line, f"upstart 1.12 has no stanza {name}", hint)
        pattern, wanted = _STANZAS[name]
        if not re.fullmatch(pattern, "\0".join(words), re.DOTALL):
            raise JobSyntaxError(line, f"the stanza {name} takes {wanted}")
        if name in ("start", "stop"):
            condition = _condition(words[1:], line)
            if name == "start":
                job.start_on, job.start_line = condition, line
        elif name == "manual":
            job.start_on = None
        elif name == "emits":
            job.emits += map(_unquoted, words)
        job.is_task |= name == "task"
    return job


def _stanzas(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each stanza's line and words. Parentheses are words, and join lines, only in `start on` and `stop on`."""
    text += "\n"
    words: list[str] = []
    at = word_end = depth = counted = 0
    line = 1
    while at < len(text):
        if not words:
            line, counted = line + text.count("\n", counted, at), at
        token = _TOKEN.match(text, at)
        if token is None:
            raise JobSyntaxError(line, "a quote is never closed")
        at, is_condition = token.end(), words[:1] in (["start"], ["stop"])
        if token["end"] and words and depth <= 0:
            yield line, words
            if words[-1] == "script" and len(words) <= 2 and _STANZAS.get(words[0]) in (_PROCESS, _NOTHING):
                if not (end := _END_SCRIPT.search(text, at)):
                    raise JobSyntaxError(line, "script has no `end script`")
                at = end.end()
            words, depth = [], 0
        elif not token.lastgroup:
            if words and token.start() == word_end and not is_condition:
                words[-1] += token[0]
            else:
                words.append(token[0])
            word_end = at
            depth += is_condition * {"(": 1, ")": -1}.get(token[0], 0)
    if words:
        raise JobSyntaxError(line, "a parenthesis is never closed")


def _condition(words: list[str], line: int) -> Condition:
    """Parse the condition of `start on` or `stop on`. `and` and `or` bind equally, from the left."""
    if sum(word in ("(", "and", "or") for word in words) > _MAX_NESTING:
        raise JobSyntaxError(line, f"the condition is past the limit of {_MAX_NESTING} operators and parentheses")
    left = words[::-1]

    def operand() -> Condition:
        if left and left[-1] == "(":
            left.pop()
            inner = expression()
            if not left or left.pop() != ")":
                raise JobSyntaxError(line, "`and` or `or` is missing in the condition")
            return inner
        taken = []
        while left and left[-1] not in ("(", ")", "and", "or"):
            taken.append(_unquoted(left.pop()))
        if not taken:
            raise JobSyntaxError(line, "an event is missing in the condition")
        named = ["=" in argument for argument in taken[1:]]
        if named != sorted(named):
            raise JobSyntaxError(line, f"after a NAME=VALUE, every argument of {taken[0]} must be one")
        return Event(taken[0], tuple(taken[1:]))

    def expression() -> Condition:
        result = operand()
        while left and left[-1] in ("and", "or"):
            result = Operation(left.pop(), result, operand())
        return result

    condition = expression()
    if left:
        raise JobSyntaxError(line, f"the condition has a stray {left[-1]}")
    return condition


def _unquoted(word: str) -> str:
    return re.sub("[\"']", "", word)
