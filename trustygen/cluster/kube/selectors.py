"""Label selectors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trustygen.compiler.nested import list_at

_OPERATORS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


def selector_query(selector: Mapping[str, Any]) -> str:
    """An object's selector, as the parameter labelSelector spells it."""
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for term in list_at(selector, "matchExpressions"):
        terms.append(_OPERATORS[term["operator"]].format(term["key"], ",".join(term.get("values", ()))))
    return ",".join(terms)
