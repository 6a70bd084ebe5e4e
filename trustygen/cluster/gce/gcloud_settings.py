"""The project and zone that gcloud would use, read from its files and variables without running it."""

from __future__ import annotations

import configparser
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROPERTIES = {"project": "core", "zone": "compute"}  # with their sections


def gcloud_settings() -> dict[str, str]:
    """Those of `project` and `zone` that are set. A variable wins over the files, even an empty one."""
    found: dict[str, str] = {}
    for path in _property_files():
        parser = configparser.ConfigParser(interpolation=None)
        with suppress(configparser.Error, UnicodeError):  # gcloud cannot use such a file either
            parser.read(path, encoding="utf-8")
            found |= {name: parser[part][name] for name, part in _PROPERTIES.items() if parser.has_option(part, name)}
    values = {
        name: os.environ.get(f"CLOUDSDK_{section}_{name}".upper(), found.get(name, ""))
        for name, section in _PROPERTIES.items()
    }
    return {name: value for name, value in values.items() if value}


def _property_files() -> Iterator[Path]:
    """The installation's file, and then the active configuration's, which wins."""
    if program := shutil.which("gcloud"):
        yield Path(program).resolve().parent.parent / "properties"
    base = os.environ.get("APPDATA", "") if os.name == "nt" else os.path.expanduser("~/.config")  # noqa: PTH111
    folder = Path(os.environ.get("CLOUDSDK_CONFIG") or Path(base, "gcloud"))
    name = os.environ.get("CLOUDSDK_ACTIVE_CONFIG_NAME") or _activated(folder)
    if name != "NONE":
        yield folder / "configurations" / f"config_{name}"


def _activated(folder: Path) -> str:
    with suppress(OSError, UnicodeError):
        name = (folder / "active_config").read_text(encoding="utf-8").strip()
        if re.fullmatch(r"NONE|[a-z][-a-z0-9]*", name):
            return name
    return "default"
