"""Checks a pod's fields and their types against schemas/pod.json."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from trustygen.compiler.nested import KeyPath
from trustygen.compiler.plan.document import Document
from trustygen.compiler.spec.formats import parse_quantity
from trustygen.data_folders import schema_table
from trustygen.findings import Code, Finding, nearest

UNKNOWN_POD_FIELD = Code(
    "unknown-pod-field",
    cause="A static pod has a field that no Kubernetes version knows. kubelet ignores it without a word.",
    cure="Mend its spelling or its indentation, or delete it.",
)
REPEATED_POD_FIELD = Code(
    "repeated-pod-field",
    cause="A mapping in a static pod has the same key twice. kubelet drops the first without a word.",
    cure="Merge the two, or add the dash that starts a new list item.",
)
POD_FIELD_VERSION = Code(
    "pod-field-version",
    cause="A static pod has a field that this Kubernetes version does not know, so kubelet ignores it.",
    cure="Delete the field, or use a version that has it.",
)
POD_VALUE_TYPE = Code(
    "pod-value-type",
    cause="A value in a static pod has the wrong type, so kubelet skips the whole file.",
    cure="Quote a number or a boolean where text is wanted, and do not quote one that is wanted as such.",
)

_OLDEST_DESCRIBED = 8
_BITS = {"int32": 31, "int64": 63}
_WANTED = {
    "string": "text",
    "boolean": "true or false",
    "int32": "a whole number below 2^31",
    "int64": "a whole number",
    "int-or-string": "a whole number or a name",
    "quantity": "a quantity, such as 100m or 64Mi",
}
_COUNTERPARTS = {
    "Container": ("PodSpec", "spec, beside containers"),
    "PodSpec": ("Container", "a container"),
    "SecurityContext": ("PodSecurityContext", "the pod's own spec.securityContext"),
    "PodSecurityContext": ("SecurityContext", "a container's securityContext"),
}


class _Field(NamedTuple):
    type: str
    first: int
    last: int | None


@cache
def _fields(type_name: str) -> dict[str, _Field]:
    fields = {}
    for name, notation in schema_table("pod.json")["types"][type_name].items():
        kind, _, minors = notation.partition(" ")
        first, _, last = minors.partition("-")
        fields[name] = _Field(kind, int(first or 0), int(last) if last else None)
    return fields


def _where_it_belongs(type_name: str, name: str) -> str | None:
    """Where a field belongs that was given to a container in place of the pod, or the other way round."""
    other, place = _COUNTERPARTS.get(type_name, ("", None))
    return place if other and name in _fields(other) else None


def dotted(path: KeyPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".") or "the pod"


@dataclass
class FieldReader:
    """Reads a pod as kubelet would. What is wrong is reported and left out, so later checks can trust the types."""

    document: Document
    minor: int
    lenient: bool  # an unknown field is only a warning
    findings: list[Finding] = field(default_factory=list)
    damaged: set[KeyPath] = field(default_factory=set)  # objects from which a mistake has taken something

    def read(self) -> dict[str, Any]:
        return self._value(self.document.data, "Pod", ()) or {}

    def _value(self, value: Any, kind: str, path: KeyPath) -> Any:
        if value is None or kind == "any":
            return value
        if kind.startswith("[]"):
            if isinstance(value, list):
                blank: Any = "" if kind[2:] in _WANTED else {}  # keeps the later items at their numbers
                return [self._value(item, kind[2:], (*path, n)) or blank for n, item in enumerate(value)]
            return self._refuse(value, "a list", path)
        if kind in _WANTED:
            return self._scalar(value, kind, path)
        if not isinstance(value, dict):
            return self._refuse(value, "a mapping", path)
        kinds = {key: kind[2:] if kind.startswith("{}") else self._field_type(kind, str(key), path) for key in value}
        read = {str(key): self._value(value[key], of, (*path, str(key))) for key, of in kinds.items() if of}
        return {key: item for key, item in read.items() if item is not None}

    def _scalar(self, value: Any, kind: str, path: KeyPath) -> Any:
        if kind in _BITS and isinstance(value, str) and re.fullmatch("0o[0-7]{1,64}", value):
            value = int(value, 8)  # Go's YAML knows this form
        if type(value) is float and value.is_integer() and kind != "string":
            value = int(value)
        if kind == "quantity":
            amount = parse_quantity(str(value).strip()) if type(value) in (str, int, float) else None
            return self._refuse(value, _WANTED[kind], path) if amount is None else amount
        if isinstance(value, str):
            fits = kind.endswith("string")
        elif isinstance(value, bool):
            fits = kind == "boolean"
        else:
            bits = _BITS.get(kind, _BITS["int32"])
            fits = kind.startswith("int") and isinstance(value, int) and -(2**bits) <= value < 2**bits
        return value if fits else self._refuse(value, _WANTED[kind], path)

    def _refuse(self, value: object, wanted: str, path: KeyPath) -> None:
        shown = {"dict": "a mapping", "list": "a list"}.get(type(value).__name__) or json.dumps(value, default=str)[:80]
        hint = None
        if wanted == "text" and not isinstance(value, list):
            hint = "put it in quotes"
        elif isinstance(value, str) and re.fullmatch(r"-?\d+|true|false", value) and "quantity" not in wanted:
            hint = "take away the quotes"
        message = f"{dotted(path)} must be {wanted}, not {shown}"
        self.findings.append(POD_VALUE_TYPE.error(message, self.document.origin(*path), hint))
        self.damaged |= {path, path[:-1]}

    def _field_type(self, type_name: str, name: str, path: KeyPath) -> str | None:
        fields = _fields(type_name)
        known = fields.get(name)
        minor = max(self.minor, _OLDEST_DESCRIBED)
        if known and known.first <= minor <= (known.last or minor):
            return known.type
        origin = self.document.origin(*path, name)
        if known is None:
            guess = nearest(name, fields)
            if self.lenient and guess and guess.lower() == name.lower():
                return None  # old releases read a field in any letter case
            report = UNKNOWN_POD_FIELD.warning if self.lenient else UNKNOWN_POD_FIELD.error
            hint = f"did you mean {guess}?" if guess else "check its spelling and its indentation"
            if home := _where_it_belongs(type_name, name):
                hint = f"it belongs under {home}"
            self.findings.append(report(f"{dotted(path)} has no field {name}", origin, hint))
            self.damaged.add(path)
        elif (type_name, name) == ("Container", "restartPolicy") and path[1] == "initContainers":
            return known.type  # ignoring it is fatal, which the rules say
        else:
            when = f"came in 1.{known.first}" if minor < known.first else f"left after 1.{known.last}"
            message = f"kubelet 1.{self.minor} ignores {dotted((*path, name))}, which {when}"
            self.findings.append(POD_FIELD_VERSION.warning(message, origin))
        return None
