"""Masks secrets whose content is known, wherever a program has printed them."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable, Iterator

from trustygen.agent.base.redact import redact
from trustygen.redaction import MASK, find_credentials

# Masking shorter text would garble a log, and so give the text away.
_SHORTEST_WHOLE, _SHORTEST_PART = 4, 8
# The value in `name=value`, `name: value` or `"name": "value"`.
_VALUE = re.compile(r"""[=:][ \t]*(?:"((?:[^"\\\n]|\\.)+)"|'([^'\n]+)'|([^\s"'{\[,]+))""")


class SecretMask:
    """Masks a secret whole, by line and by value, also in base64 or as JSON text. Other encodings escape it."""

    def __init__(self, secrets: Iterable[bytes] = ()) -> None:
        parts = {part for secret in secrets for part in _parts(secret)}
        # A report has been through `redact` already.
        forms = {form for part in parts for form in (part, json.dumps(part)[1:-1], redact(part))}
        self._forms = sorted((form for form in forms if form.strip("?")), key=len, reverse=True)

    def apply(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        return text


def _parts(secret: bytes) -> Iterator[str]:
    text = secret.decode("utf-8-sig", errors="replace").strip()
    if len(text) >= _SHORTEST_WHOLE:
        yield from (text, *(base64.b64encode(form).decode() for form in (secret, secret.strip())))
    credentials = (text[found.start : found.end] for found in find_credentials(text))
    yield from (credential for credential in credentials if len(credential) >= _SHORTEST_WHOLE)
    values = (match[match.lastindex or 0] for match in _VALUE.finditer(text))
    lines = (line.strip() for line in (*text.splitlines(), *base64.encodebytes(secret).decode().split()))
    # A PEM's first and last lines are no secret, and `redact` finds other keys by them.
    yield from (part for part in (*lines, *values) if len(part) >= _SHORTEST_PART and not part.startswith("-----"))
