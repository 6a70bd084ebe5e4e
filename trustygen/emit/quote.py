"""Quoting, once for each format."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

# YAML takes these for line breaks or refuses them, although JSON lets them stand.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def shell_word(text: str) -> str:
    return shlex.quote(text)


def shell_variables(values: Mapping[str, object]) -> bytes:
    return "".join(f"{name}={shell_word(str(value))}\n" for name, value in values.items()).encode()


def container_argument(text: str) -> str:
    """kubelet expands $(NAME) in a container's command, and turns $$ into $."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def json_file(data: Any) -> bytes:
    """JSON that a YAML reader takes the same way, as Kubernetes reads its configuration files with one."""
    text = json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False)
    return _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode() + b"\n"


def toml_file(tables: Mapping[str, Any], path: tuple[str, ...] = ()) -> bytes:
    """Nested tables of strings, numbers, booleans and lists of those, all of which TOML spells as JSON does."""
    header = "\n[" + ".".join(_toml_key(key) for key in path) + "]\n" if path else ""
    values = "".join(
        f"{_toml_key(key)} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in tables.items()
        if not isinstance(value, Mapping)
    )
    children = (toml_file(value, (*path, key)) for key, value in tables.items() if isinstance(value, Mapping))
    return (header + values if values else "").encode() + b"".join(children)


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key, ensure_ascii=False)


def ascii_yaml_string(text: str) -> str:
    """A double-quoted scalar in ASCII alone."""
    escaped = text.encode("unicode_escape").decode("ascii").replace('"', '\\"')
    return f'"{escaped}"'
