"""Keeps the user's own secrets out of reports and collected logs, where one of their programs may have printed one."""

import re

from .keyring import USER_PREFIX, parse_secrets
from .machine import Machine
from .redact import redact
from .releases import replaced_secrets_path, secrets_path
from .system import file_version, read_text, to_text

_SHORTEST = 8  # masking shorter text would garble a log
_WORD = re.compile(r"""[^\s"',:=]+""")


class Redactor:
    """`redact`, and also each line and each long word of the user's secrets."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._versions = []  # type: list[tuple[int, ...]]
        self._parts = []  # type: list[str]

    def __call__(self, text: str) -> str:
        paths = [secrets_path(self._machine), replaced_secrets_path(self._machine)]
        versions = [file_version(path) for path in paths]
        if versions != self._versions:
            self._versions, self._parts = versions, _parts_of(paths)
        for part in self._parts:
            text = text.replace(part, "[redacted]")
        return redact(text)


def _parts_of(paths: "list[str]") -> "list[str]":
    stored = [item for path in paths for item in parse_secrets(read_text(path)).items()]
    texts = [to_text(value) for name, value in stored if name.startswith(USER_PREFIX)]
    # A PEM's first and last lines are no secret, and `redact` finds other keys by them.
    lines = {line.strip() for text in texts for line in text.splitlines() if not line.startswith("-----")}
    parts = lines | {word for line in lines for word in _WORD.findall(line)}
    return sorted((part for part in parts if len(part) >= _SHORTEST), key=len, reverse=True)
