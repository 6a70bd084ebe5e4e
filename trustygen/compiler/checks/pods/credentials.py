"""Finds credentials that are written out in a pod or an add-on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from trustygen.compiler.nested import KeyPath
from trustygen.compiler.plan.document import Document
from trustygen.compiler.spec.credentials import USE_A_SECRET, credential_warning
from trustygen.findings import Finding
from trustygen.redaction import find_credentials, kind_of_setting

# A definition's descriptions show made-up logins, and a Secret has a warning of its own.
_SKIPPED_KINDS = ("CustomResourceDefinition", "Secret")
_LONGEST_SEARCHED = 20_000  # a longer text is a dashboard or a program


@lru_cache(maxsize=256)
def check_document(document: Document) -> tuple[Finding, ...]:
    hint = f"read it from a Secret made with kubectl, or from a file: {USE_A_SECRET}"
    found = _search(document.data, ())
    return tuple(credential_warning("this value", kind, document.origin(*path), hint) for path, kind in found)


def _search(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, dict) and value.get("kind") not in _SKIPPED_KINDS:
        for key, item in value.items():
            name = value.get("name") if key == "value" else key if path[-1:] == ("data",) else None
            if isinstance(item, str) and (kind := _kind_by_name(name, item)):
                yield (*path, key), kind
            else:
                yield from _search(item, (*path, key))
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from _search(item, (*path, number))
    elif isinstance(value, str) and 8 <= len(value) <= _LONGEST_SEARCHED:
        for found in find_credentials(value):
            if found.kind != "a secret key":  # here, "secret" is nearly always the name of one
                yield path, found.kind
                return


def _kind_by_name(name: object, value: str) -> str | None:
    is_name_of_secret = str(name).lower().endswith("secret") and re.fullmatch(
        r"[a-z][a-z0-9]*([-./][a-z0-9]+)+|[a-z]+", value
    )
    return kind_of_setting(name, value) if isinstance(name, str) and not is_name_of_secret else None
