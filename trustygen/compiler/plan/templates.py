"""Renders a user's static pod or add-on, and names its file on the machine."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.saltbase.template import render_text
from trustygen.compiler.spec.workloads import Template


def render_template(template: Template, variables: Mapping[str, Any]) -> Rendered:
    if template.verbatim is not None:
        return Rendered(template.name, template.text, template.text)
    return render_text(template.name, template.text, variables)


def file_name(path: str) -> str:
    """A safe name for the file. It never starts with a dot, since kubelet skips such files."""
    name = re.sub(r"[^A-Za-z0-9._-]|^\.", "_", PurePath(path).name)
    return name if "." in name else f"{name}.yaml"
