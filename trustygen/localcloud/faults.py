"""The ways in which a local server can be told to misbehave."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from trustygen.localcloud.messages import Request

FaultKind = Literal[
    "down",  # hang up without acting
    "unavailable",  # answer with an error status without acting
    "lose-reply",  # act, then hang up
    "corrupt-upload",  # change a byte of the request's body
    "corrupt-download",  # change a byte of the reply's body
    "truncate",  # hang up halfway through the reply's body
    "trickle",  # send the reply's body at four bytes a second
]


@dataclass
class Fault:
    kind: FaultKind
    times: int | None
    method: str | None
    path: str
    after: int
    status: int
    when: Callable[[Request], bool] | None
    struck: int = 0  # how many requests it has spoilt

    def strikes(self, request: Request) -> bool:
        """Count the request, and say whether it is to be spoilt."""
        if self.struck == self.times or self.method not in (None, request.method):
            return False
        if not re.search(self.path, request.path) or (self.when and not self.when(request)):
            return False
        if self.after:
            self.after -= 1
            return False
        self.struck += 1
        return True


def corrupted(content: bytes) -> bytes:
    """The same length, with the middle byte changed."""
    if not content:
        return content
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
