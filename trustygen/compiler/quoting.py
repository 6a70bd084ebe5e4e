"""Quoting for values that go into a manifest's template. The formats of whole files are in emit/quote.py."""

from __future__ import annotations

import json
import re
from typing import Any

# YAML takes these for line breaks or refuses them, although JSON lets them stand.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def container_argument(text: str) -> str:
    """Escape a container's argument or variable: kubelet expands $(NAME), and turns $$ into $."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def json_text(data: Any) -> str:
    """JSON that is also valid YAML with the same value, since Kubernetes parses its files as YAML."""
    text = json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False)
    return _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"
