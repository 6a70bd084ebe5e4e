"""Values that no schema describes: template variables, and settings for a component's own configuration file."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from trustygen.errors import InputError
from trustygen.findings import Finding
from trustygen.spec.parse import parse
from trustygen.spec.source import Node, Source
from trustygen.spec.syntax import BAD_YAML
from trustygen.spec.text import read_text

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")


def free_value(node: Node, *, settings: bool = False) -> Any:
    """Converts only what prints back as typed: 1.20, 007 and on stay text.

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


def read_values(path: Path) -> dict[str, Any]:
    """A file of pillar or grains, read as the spec's own are."""
    findings: list[Finding] = []
    node = parse(Source(str(path), read_text(path), path.parent), findings)
    if node is not None and not isinstance(node.value, dict):
        findings.append(BAD_YAML.error("this file must hold a mapping of names to values", node.origin))
    if findings:
        raise InputError(*findings)
    return {} if node is None else dict(free_value(node))
