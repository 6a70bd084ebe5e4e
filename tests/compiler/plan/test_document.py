"""Manifests, read as Kubernetes reads them."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from trustygen.compiler.plan.document import read_documents
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.errors import InputError

WORDS = st.text("abc019.-_ :#'\"\n", max_size=6)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner)
)


def read(text):
    return read_documents(Rendered("a.yaml", text, text))


@given(DATA, st.sampled_from([yaml.safe_dump, json.dumps]))
def test_what_is_written_reads_back(data, dump):
    assert read(dump({"a": data}))[0].data == {"a": data}


def test_scalars_follow_go():
    (document,) = read("[y, N, 'y', on, 1:30, 2020-01-02, =, 0644, 1.5, ~, !!str 1, !!int '2']")
    assert document.data == [True, False, "y", True, "1:30", "2020-01-02", "=", 420, 1.5, None, "1", 2]


def test_places_through_merges_and_later_documents():
    _, document = read("a: 1\n---\n---\nb: &b {c: 1, d: 1}\ne:\n  <<: [*b]\n  d:\n    - 1\n    - 2\nb: 3\n")
    assert document.data == {"b": 3, "e": {"c": 1, "d": [1, 2]}}
    places = [str(document.origin(*path)) for path in (("e", "c"), ("e", "d", 1), ("e", "absent"))]
    assert places == ["a.yaml:4:8", "a.yaml:9:7", "a.yaml:5:1"]
    assert [key for _, key in document.repeated_keys] == ["b"]


def test_an_anchor_may_be_defined_again():
    assert read("[&a 1, *a, &a 2, *a]")[0].data == [1, 1, 2, 2]


@pytest.mark.parametrize("text", ["&a [*a]", "[" * 200, "{{ a }}: 1", "!!int a", "<<: 1", "a: \0", "!!bool a"])
def test_what_cannot_be_read_is_a_plain_error(text):
    with pytest.raises(InputError):
        read(text)


@pytest.mark.parametrize("value", ["{{ $labels.node }}", "{{instance}}", "{#NAME}"])
def test_another_programs_braces_hint_at_the_way_out(project, value):
    project.write("a.yaml", f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata: {{a: '{value}'}}\n")
    (finding,) = project.json("check", "--set", "addons=[a.yaml]")["findings"]
    assert "template: false" in finding["hint"]
    assert project.json("check", "--set", "addons=[{file: a.yaml, template: false}]")["findings"] == []


def test_a_generated_name_is_refused_with_the_reason(project):
    project.write("a.yaml", "apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: a-}\n")
    (finding,) = project.json("check", "--set", "addons=[a.yaml]")["findings"]
    assert "cannot use generateName" in finding["hint"]
