"""Keeps secrets out of findings, which quote their input: a kube-env or a key may be given where a spec belongs."""

from __future__ import annotations

import re
from dataclasses import replace

from trustygen.findings import Finding

# In each, what follows the first group is secret.
_ANYWHERE = (
    r"(PRIVATE KEY-----)[^\"']+",
    r"(LS0tLS1CRUdJTi)[\w+/=]+",  # a PEM in base64
    r"((?<![\w./-])[a-z0-9]{6}\.)[a-z0-9]{16}(?![\w./-])",  # a join token
)
_IN_A_LINE = (r"""(?i)((?:password|passwd|token|secret|[a-z]_key)["']?\s*[:=]\s*["']?)[^\s"'{\[,]{6}.*""",)


def without_secrets(finding: Finding) -> Finding:
    origin = finding.origin
    if origin and origin.excerpt:
        origin = replace(origin, excerpt=_masked(origin.excerpt, _ANYWHERE + _IN_A_LINE))
    return replace(finding, message=_masked(finding.message, _ANYWHERE), origin=origin)


def _masked(text: str, patterns: tuple[str, ...]) -> str:
    for pattern in patterns:
        text = re.sub(pattern, r"\1[redacted]", text)
    return text
