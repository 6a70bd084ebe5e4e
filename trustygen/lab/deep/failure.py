"""Why a component did not come up, in its own words."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from trustygen.redaction import mask_credentials

_LONGEST = 700
_INFO, _ERROR, _FATAL = range(3)
_LEVELS = {"e": _ERROR, "f": _FATAL, "c": _FATAL, "p": _FATAL}  # by first letter
_KLOG = re.compile(r"([IWEF])\d{4} [\d:.]+ +\d+ [^\]]*\] ?(.*)", re.DOTALL)
_LOGRUS = re.compile(r'time="[^"]*" level=(\w+) (.*)', re.DOTALL)
_CAPNSLOG = re.compile(r"\d{4}-\d\d-\d\d [\d:.]+ ([A-Z]) \| (.*)", re.DOTALL)
_CHATTER = re.compile(r"Flag (shorthand )?-\S+ has been deprecated|\[WARNING\]|Trace\[|See '.* --help'|\[signal ")
_EPILOGUE = re.compile(r"(?mi)^(usage:|usage of |goroutine \d+ \[)")
_FIELD = re.compile(r'(?:\b(\w+)=)?"((?:[^"\\]|\\.)*)"')
_VARYING = re.compile(r"0x[0-9a-f]+|\d{4,}|[\d-]+T[\d:.]+Z?|\d+\.\d+[mµ]?s")


@dataclass(frozen=True)
class Failure:
    # exit: it ended. answer: it runs, and says no. stall: it keeps logging one error. silence: it is only not ready.
    # overload: this computer was too busy to tell.
    kind: Literal["exit", "answer", "stall", "silence", "overload"]
    message: str

    @property
    def signature(self) -> frozenset[str]:
        """The message's words without times and numbers, as a set: Go lists several errors in any order."""
        return frozenset(re.findall(r"\w+", _VARYING.sub("", self.message)))

    def recurs_in(self, other: Failure | None) -> bool:
        if other is None:
            return False
        both_wait = {self.kind, other.kind} <= {"stall", "silence"}
        return both_wait or self.signature == other.signature


def exit_message(log: str) -> str:
    """The message with which a program exited."""
    records = list(_records(_EPILOGUE.split(log)[0]))
    worst = max((level for level, _ in records), default=_INFO)
    chosen = [text for level, text in records if level == worst]
    panics = [text for text in chosen if text.startswith("panic: ")]
    return tidy(panics[0] if panics else chosen[-1]) if chosen else ""


def repeated_error(log: str, about: str = "") -> str:
    """The latest error that matches the pattern `about`, and that a running program has logged at least thrice."""
    errors = [Failure("stall", text) for level, text in _records(log) if level > _INFO and re.search(about, text)]
    errors = errors[-200:]
    signatures = [error.signature for error in errors]
    return next((tidy(error.message) for error in reversed(errors) if signatures.count(error.signature) >= 3), "")


def tidy(text: str) -> str:
    """Reduce a message to one line, of bounded length and without credentials."""
    text = re.sub(r"^(Error|error|panic): ", "", " ".join(text.split()))
    text = mask_credentials(re.sub(r", path: &TypeMeta.*| \[recovered.*", "", text), prose=True)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 2 :]}"


def _records(log: str) -> Iterator[tuple[int, str]]:
    """The level and text of each message in a log. An indented line continues the one before."""
    level = _INFO
    for record in re.split(r"\n(?=\S)", log.strip()):
        if match := _KLOG.match(record) or _LOGRUS.match(record) or _CAPNSLOG.match(record):
            level = _FATAL if match[2].startswith('"command failed"') else _LEVELS.get(match[1][0].lower(), _INFO)
            yield level, _unquoted(match[2])
        elif structured := _json_record(record):
            level = structured[0]
            yield structured
        elif record and not _CHATTER.match(record):
            # Go programs print their last error bare. Other bare lines are the rest of the message before.
            is_last = log.rstrip().endswith(record) or record.startswith(("panic: ", "Error: ", "fatal error: "))
            yield _FATAL if is_last and not record.startswith(("]", "}")) else level, record


def _json_record(record: str) -> tuple[int, str] | None:
    with suppress(ValueError, AttributeError):
        entry = json.loads(record)
        error = entry.get("error") or entry.get("err")
        if entry.get("msg") == "command failed":
            return _FATAL, str(error)
        level = str(entry.get("level") or ("error" if error and "v" not in entry else "info"))
        # etcd logs a bad flag as a warning, and exits.
        rank = _LEVELS.get(level[0], _ERROR if error and "flags" in str(entry.get("msg")) else _INFO)
        return rank, ": ".join(str(part) for part in (entry.get("msg"), error) if part)
    return None


def _unquoted(text: str) -> str:
    """Rewrite `"what" err="why"` as `what: why`."""
    if not text.startswith(('"', 'msg="')):
        return text
    parts = [re.sub(r"\\(.)", lambda m: " " if m[1] in "nt" else m[1], value) for _, value in _FIELD.findall(text)]
    if block := re.search(r"(?s)\berr=<(.*)>", text):
        parts = [*parts[:1], block[1]]
    return ": ".join(part for part in parts if part not in ("command failed", "Unhandled Error", "UnhandledError"))
