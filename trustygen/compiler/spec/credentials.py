"""Warns of credentials among the spec's settings, which a build would copy into its output."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from trustygen.compiler.nested import dotted
from trustygen.compiler.spec.values import Values
from trustygen.findings import Code, Finding, Origin
from trustygen.redaction import find_credentials, kind_of_setting

CREDENTIAL_IN_SPEC = Code(
    "credential-in-spec",
    cause="A setting, file, pod or add-on holds a password, token or key. It would be in dist/, in the bucket, and "
    "in metadata that anyone who may view the instance can read.",
    cure="Store it with `trustygen secrets add NAME FILE`, and deliver it with `files: [{path: PATH, secret: NAME}]`. "
    "For Secrets at rest, set `encrypt_secrets: true`. Waive the finding if the value is not secret.",
)
USE_A_SECRET = "store it with `trustygen secrets add NAME FILE`, and deliver it with files[].secret"

# The checks read `files` whole, and a variable matters only where a template writes it out.
_SKIPPED = ("files", "pillar", "grains", "waive")
# Under these keys the user chooses the names, so a name such as `password` marks a credential.
_FREE_NAMES = {"config", "flags", "env", "metadata"}


def credential_warning(subject: str, kind: str, origin: Origin | None, hint: str = USE_A_SECRET) -> Finding:
    """The warning that `subject` holds a credential, without an excerpt of the source line."""
    message = f"{subject} holds {kind}, which would be readable in dist/, the bucket and metadata"
    return CREDENTIAL_IN_SPEC.warning(message, origin and replace(origin, excerpt=None), hint)


def check_settings(values: Values) -> Iterator[Finding]:
    for path, node in values.nodes.items():
        if not path or not isinstance(node.value, str) or path[0] in _SKIPPED or str(path[0]).startswith("x-"):
            continue
        if any(path[:length] in values.rejected for length in range(1, len(path) + 1)):
            continue
        if (*path, 0) in values.nodes:  # a string that stands for a list of one
            continue
        name = next(step for step in reversed(path) if isinstance(step, str))
        kind = next((found.kind for found in find_credentials(node.value)), None)
        if kind is None and _FREE_NAMES & set(path) and "feature-gates" not in path:
            kind = kind_of_setting(name, node.value)
        if kind is None and name == "run":
            kind = _kind_after_a_flag(values, path, node.value)
        if kind is None:
            continue
        hint = USE_A_SECRET
        if "registry" in path:
            hint = f"put the login in a Docker config.json; {USE_A_SECRET} at /var/lib/kubelet/config.json"
        elif "proxy" in path:
            hint = f"let the proxy admit the machines by their addresses; as for other secrets, {USE_A_SECRET}"
        elif path[0] in ("artifacts", "addons"):
            hint = f"download it yourself and name the local file; as for other secrets, {USE_A_SECRET}"
        yield credential_warning(dotted(path), kind, node.origin, hint)


def _kind_after_a_flag(values: Values, path: tuple[str | int, ...], text: str) -> str | None:
    """The kind of credential in a command's `--password VALUE`, whether that is one string or two of a list."""
    before = values.nodes.get((*path[:-1], path[-1] - 1)) if isinstance(path[-1], int) else None
    if before and isinstance(before.value, str):
        text = f"{before.value.rpartition(' ')[2]} {text}"
    pairs = re.findall(r"""(?<!\S)(--[\w-]+) +["']?([^\s"'<>|&;-]\S*)""", text)
    return next(filter(None, (kind_of_setting(flag, value) for flag, value in pairs)), None)
