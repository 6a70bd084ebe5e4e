"""The formats that machines get, each quoted in one place."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tomli_w

# YAML takes these for line breaks or refuses them, although JSON lets them stand.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def container_argument(text: str) -> str:
    """Escape a container's argument or variable: kubelet expands $(NAME), and turns $$ into $."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def json_text(data: Any) -> str:
    """JSON that is also valid YAML with the same value, since Kubernetes parses its files as YAML."""
    return yaml_safe(json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False)) + "\n"


def yaml_safe(text: str) -> str:
    """Escape the characters of a JSON text that YAML would not read as they are."""
    return _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def shell_variables(values: Mapping[str, object], prefix: str = "") -> bytes:
    return "".join(f"{prefix}{name}={shlex.quote(str(value))}\n" for name, value in values.items()).encode()


def shell_table(rows: Iterable[Sequence[str]]) -> bytes:
    """Format rows of words, which the agent splits at spaces. Only the last column may hold a space."""
    return "".join(" ".join(row) + "\n" for row in rows).encode()


def json_file(data: Any) -> bytes:
    return json_text(data).encode()


def json_rows(data: Mapping[str, Any]) -> bytes:
    """A JSON object with one line for each item of its lists: small, and easy to compare."""

    def text(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
        return json.dumps(value)

    return ("{" + ", ".join(f"{json.dumps(key)}: {text(value)}" for key, value in data.items()) + "}\n").encode()


def toml_file(tables: Mapping[str, Any]) -> bytes:
    return tomli_w.dumps(_sorted_without_nulls(tables)).encode()


def _sorted_without_nulls(value: Any) -> Any:
    """Drop nulls, which TOML lacks, and sort keys, whose order in a spec must not change a release."""
    if isinstance(value, Mapping):
        return {key: _sorted_without_nulls(item) for key, item in sorted(value.items()) if item is not None}
    if isinstance(value, list | tuple):
        return [_sorted_without_nulls(item) for item in value if item is not None]
    return value


def ascii_yaml_string(text: str) -> str:
    """A double-quoted scalar in ASCII alone."""
    escaped = text.encode("unicode_escape").decode("ascii").replace('"', '\\"')
    return f'"{escaped}"'
