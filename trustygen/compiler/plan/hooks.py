"""Finds the Helm hooks that no install or upgrade runs. agent/addons/hooks.py runs the others."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.document import cached_documents
from trustygen.compiler.saltbase.rendered import Rendered

HOOK = "helm.sh/hook"

_DOCUMENT = re.compile(r"(?m)^(?=---(?:\s|$))")
_RUNS = re.compile(r"(?i)\b((pre|post)-(install|upgrade)|crd-install)\b")


def hook_events(data: Any) -> Any:
    return value_at(data, "metadata", "annotations", HOOK)


def never_runs(data: Any) -> bool:
    events = hook_events(data)
    return isinstance(events, str) and not _RUNS.search(events)


def without_idle_hooks(rendered: Rendered) -> str:
    """The text without the documents that are such hooks. The master itself passes over one inside a List."""
    if not any(never_runs(document.data) for document in cached_documents(rendered)):
        return rendered.text

    def is_idle(text: str) -> bool:
        return HOOK in text and any(never_runs(each.data) for each in cached_documents(replace(rendered, text=text)))

    return "".join(text for text in _DOCUMENT.split(rendered.text) if not is_idle(text))
