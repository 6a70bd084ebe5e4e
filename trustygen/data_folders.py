"""The data folders: beside the package in a checkout, inside it in a wheel."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any, Literal

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent


def data_folder(name: Literal["machine", "manifests", "schemas", "systemd", "upstart"]) -> Path:
    return _ROOT / name


@cache
def schema_table(name: str) -> Any:
    """The content of a JSON file under schemas/. Callers share it, and must not change it."""
    return json.loads((data_folder("schemas") / name).read_bytes())
