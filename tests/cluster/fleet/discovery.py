"""Holds requests to Google's discovery document: methods, parameters, fields, types and patterns."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from trustygen.lab.localcloud.compute.server import ComputeServer
from trustygen.lab.localcloud.messages import HttpError, Request
from trustygen.lab.localcloud.secret_manager import SecretManagerServer
from trustygen.lab.localcloud.storage import StorageServer

_TYPES: Mapping[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
    "any": object,
}


class StrictComputeServer(ComputeServer):
    def __init__(self, document, *arguments, **options):
        super().__init__(*arguments, **options)
        self._discovery = Discovery(document)

    def _route(self, request, path):
        method = self._discovery.check_request(request, path)
        reply = super()._route(request, path)
        self._discovery.check_reply(method, reply)
        return reply

    def _route_iam(self, request, path):
        return checked("iam", request, path, functools.partial(super()._route_iam, request, path))


class StrictSecretManagerServer(SecretManagerServer):
    def _route(self, request):
        return checked(
            "secretmanager", request, request.path.removeprefix("/"), functools.partial(super()._route, request)
        )


class StrictStorageServer(StorageServer):
    def _project_call(self, request):
        document = Discovery(discovery_of("storage")._document)
        method = document.check_request(request, "b")
        document.check_reply(method, reply := super()._project_call(request))
        return reply


@functools.cache
def discovery_of(service):
    package = pytest.importorskip("googleapiclient", reason="google-api-python-client has the discovery document")
    path = Path(package.__file__).parent / f"discovery_cache/documents/{service}.v1.json"
    return NestedDiscovery(json.loads(path.read_bytes()))


def checked(service, request, path, answer):
    method = discovery_of(service).check_request(request, path)
    discovery_of(service).check_reply(method, reply := answer())
    return reply


class Discovery:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self._document = document
        self._methods: dict[tuple[str, int], list[Mapping[str, Any]]] = {}
        for resource in document["resources"].values():
            for method in resource.get("methods", {}).values():
                self._methods.setdefault((method["httpMethod"], method["path"].count("/")), []).append(method)

    def check_request(self, request: Request, path: str) -> Mapping[str, Any]:
        """Returns the method's description."""
        method, from_path = self._method(request.method, path)
        known = {**self._document["parameters"], **method["parameters"]}
        if method["id"].endswith(".aggregatedList"):  # plain v1 has it; the document is of a dated version
            known["returnPartialSuccess"] = {"enum": ["true", "false"]}
        given = {**request.query, **from_path}
        problems = [f"unknown parameter {name}" for name in given if name not in known]
        for name, parameter in known.items():
            if name in given:
                problems += _text_problems(given[name], parameter, name)
            elif parameter.get("required"):
                problems.append(f"the parameter {name} is required")
        if "request" in method:
            problems += self._problems(request.json(), method["request"], "resource", method["id"])
        elif request.body:
            problems.append("this method takes no body")
        if problems:
            raise HttpError(400, "invalid", f"{method['id']}: {'; '.join(problems)}")
        return method

    def check_reply(self, method: Mapping[str, Any], reply: Any) -> None:
        """So that a client cannot come to rely on a field that only this server sends."""
        if problems := list(self._problems(reply, method["response"], "reply", None)):
            raise ValueError(f"{method['id']}: {'; '.join(problems)}")

    def _method(self, verb: str, path: str) -> tuple[Mapping[str, Any], dict[str, str]]:
        for method in self._methods.get((verb, path.count("/")), []):
            pairs = list(zip(method["path"].split("/"), path.split("/"), strict=True))
            if all(wanted == part or wanted.startswith("{") for wanted, part in pairs):
                return method, {wanted.strip("{+}"): part for wanted, part in pairs if wanted.startswith("{")}
        raise HttpError(400, "invalid", f"the discovery document has no method {verb} {path}")

    def _problems(self, value: Any, schema: Mapping[str, Any], place: str, method_id: str | None) -> Iterator[str]:
        """`method_id` is None for a reply."""
        schema = self._document["schemas"][schema["$ref"]] if "$ref" in schema else schema
        kind = schema["type"]
        fits = isinstance(value, _TYPES[kind]) and not (type(value) is bool and kind in ("integer", "number"))
        if not fits:
            yield f"{place} must be of type {kind}"
        elif kind == "string":
            yield from _text_problems(value, schema, place)
        elif kind == "array":
            for index, item in enumerate(value):
                yield from self._problems(item, schema["items"], f"{place}[{index}]", method_id)
        elif kind == "object":
            yield from self._object_problems(value, schema, place, method_id)

    def _object_problems(
        self, value: Mapping[str, Any], schema: Mapping[str, Any], place: str, method_id: str | None
    ) -> Iterator[str]:
        fields = schema.get("properties", {})
        for name, item in value.items():
            field = fields.get(name, schema.get("additionalProperties"))
            if field is None:
                yield f"unknown field {place}.{name}"
            elif method_id and re.match(r"(?i)\[?output only", field.get("description", "")):
                yield f"{place}.{name} is output only"
            else:
                yield from self._problems(item, field, f"{place}.{name}", method_id)
        if method_id and method_id.endswith(".insert") and place == "resource":
            for name, field in fields.items():
                if name not in value and method_id in field.get("annotations", {}).get("required", ()):
                    yield f"{place}.{name} is required"


class NestedDiscovery(Discovery):
    """For the APIs whose resources nest, and whose paths have one parameter that holds slashes."""

    def __init__(self, document):
        self._document, self._all, resources = document, [], [document]
        for resource in resources:
            resources += resource.get("resources", {}).values()
            self._all += resource.get("methods", {}).values()

    def _method(self, verb, path):
        for method in self._all:
            if method["httpMethod"] == verb and re.fullmatch(re.sub(r"{\w+}", "[^/:]+", method["flatPath"]), path):
                return method, re.fullmatch(re.sub(r"{\+(\w+)}", r"(?P<\1>.+)", method["path"]), path).groupdict()
        raise HttpError(400, "invalid", f"the discovery document has no method {verb} {path}")


def _text_problems(text: str, schema: Mapping[str, Any], place: str) -> Iterator[str]:
    if "enum" in schema and text not in schema["enum"]:
        yield f"{place} must be one of {', '.join(schema['enum'])}"
    if "pattern" in schema and not re.fullmatch(schema["pattern"], text):
        yield f"{place} must match {schema['pattern']}"
    if "int" in schema.get("format", "") and not re.fullmatch(r"-?\d+", text):
        yield f"{place} must be a whole number"
