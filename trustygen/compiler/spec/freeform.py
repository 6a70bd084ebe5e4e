"""Values that no schema describes: template variables, and settings for a component's own configuration file."""

from __future__ import annotations

import re
from typing import Any

from trustygen.compiler.spec.source import Node

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")


def free_value(node: Node, *, settings: bool = False) -> Any:
    """Convert a node to plain data. Scalars that would print differently, such as 1.20 and 007, stay text.

    `settings` are read by a program and never printed, so there True and 0.90 are converted too.
    """
    value = node.value
    if isinstance(value, dict):
        return {key: free_value(item, settings=settings) for key, item in value.items()}
    if isinstance(value, list):
        return [free_value(item, settings=settings) for item in value]
    if not node.plain:
        return value
    if node.is_null:
        return None
    if (word := value.lower() if settings else value) in ("true", "false"):
        return word == "true"
    if _NUMBER.fullmatch(value):
        number = float(value) if "." in value else int(value)
        return number if settings or str(number) == value else value
    return value
