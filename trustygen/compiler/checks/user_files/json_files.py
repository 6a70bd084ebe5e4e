"""Finds files that will be parsed as JSON but are not valid JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from trustygen.compiler.layout import MANIFESTS
from trustygen.compiler.plan.model import File
from trustygen.findings import Code, Finding

NOT_JSON = Code(
    "not-json",
    cause="A file starts with `{`, so Kubernetes reads it as JSON and not as YAML, but it is not JSON.",
    cure="Write it in YAML's block style, or put a comment on its first line, or make it strict JSON.",
)
NOT_JSON_HINT = "write it in YAML's block style, or start it with a comment line, or make it strict JSON"

_ONLY_JSON = re.compile(
    r"/etc/cni/net\.d/[^/]+\.(conf|conflist|json)|/var/lib/kubelet/(config|seccomp/.+)\.json|.*/\.docker/config\.json"
)


def json_error(text: str) -> json.JSONDecodeError | None:
    """Why a text that starts with a brace is not JSON."""
    if not re.match(r"\s*\{", text):
        return None
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return error
    except (RecursionError, ValueError):
        pass  # past Python's limits, which are not Go's
    return None


def check_json(file: File, is_named: bool) -> Iterator[Finding]:
    """Refuse invalid JSON where JSON is expected. `is_named`: a flag, a setting or a file holds its path."""
    if not re.match(rb"\s*\{", file.content) or not (error := json_error(file.content.decode(errors="replace"))):
        return
    problem = f"{file.path}:{error.lineno}:{error.colno} is not JSON ({error.msg.lower()})"
    # A kubeconfig, of kind Config, is always read as YAML.
    is_object = b"apiVersion" in file.content and not re.search(rb"kind\W+Config\b", file.content)
    if _ONLY_JSON.fullmatch(file.path):
        yield NOT_JSON.error(problem, file.origin, "its reader takes only strict JSON")
    elif file.path.startswith(f"{MANIFESTS}/") or (is_named and is_object):
        yield NOT_JSON.error(
            f"{problem}, as Kubernetes expects of a file that starts with {{", file.origin, NOT_JSON_HINT
        )
