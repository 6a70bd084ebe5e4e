"""The schema serves the loader, editors and `explain` alike."""

import json
from dataclasses import fields

import pytest
import yaml
from jsonschema import Draft202012Validator

from tests.compiler.spec.reading import read
from trustygen.compiler.spec import model
from trustygen.compiler.spec.schema import child, flow, keys, schema_text, spec_schema
from trustygen.compiler.targets import NEWEST_MINOR, OLDEST_MINOR, OPERATING_SYSTEMS

PUBLISHED = json.loads(schema_text())


def test_it_is_a_valid_schema():
    Draft202012Validator.check_schema(PUBLISHED)


def test_every_key_is_documented():
    def undocumented(schema):
        named = schema.get("properties", {})
        below = [part for part in (*named.values(), child(schema, 0), child(schema, "?")) if part]
        own = [name for name, part in named.items() if not {"description", "type", "examples"} <= part.keys()]
        return own + [name for part in below for name in undocumented(part)]

    assert undocumented(spec_schema()) == []


@pytest.mark.parametrize("key", list(keys()), ids=lambda key: key.path)
def test_each_example_suits_editors_and_the_loader(project, key):
    value = key.example
    for step in reversed(key.path.split(".")):
        value = [value] if step == "N" else {step: value}
    if "components.NAME" in key.path:
        value["manifests"] = "."
    assert yaml.safe_load(flow(value)) == value
    # An example of one key lacks its neighbours and the files that it names.
    assert {error.validator for error in Draft202012Validator(PUBLISHED).iter_errors(value)} <= {"required"}
    assert {finding.code for finding in read(project, flow(value))[1]} <= {"missing-key", "cannot-read"}


def test_editors_accept_what_people_type_and_mark_mistakes():
    editor = Draft202012Validator(PUBLISHED)
    typed = """
    kubernetes: 1.23
    log_level: null
    gce:
    x-shared: {a: b}
    pools: {a: {labels: {ssd: on, n: 7}, size: auto}, b: }
    components: {kube-proxy: {cpurequest: 0.25, flags: {v: 4, a: [1, b], c: null}}}
    files: [{path: /a, content: x, mode: 0600, roles: node}]
    waive: [a, {code: b}]
    """
    assert list(editor.iter_errors(yaml.safe_load(typed))) == []
    assert not editor.is_valid({"components": {"kubelet": {"cpurequest": "1"}}})
    assert not editor.is_valid({"pools": {"a": {"size": "many"}}})


def test_it_matches_the_model_and_the_tables():
    top = spec_schema()["properties"]
    names = {field.name for field in fields(model.Cluster)} - {"folder", "locate", "renderer", "waivers", "coredns"}
    assert top.keys() == names | {"format", "waive"}
    component_keys = {key for part in top["components"]["properties"].values() for key in part["properties"]}
    assert component_keys == {field.name for field in (*fields(model.Component), *fields(model.CoreDns))}
    assert top["os"]["enum"] == [*OPERATING_SYSTEMS, None]
    assert f"1.{OLDEST_MINOR} to 1.{NEWEST_MINOR}" in top["kubernetes"]["description"]
