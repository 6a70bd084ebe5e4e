import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from trustygen.compiler.saltbase.template import render, render_text
from trustygen.errors import InputError

VARIABLES = {"pillar": {"team": "web", "hosts": ["a", "b"], "deep": {"n": 1}, "null": None}, "grains": {"id": "m"}}


def text_of(source, **more):
    return render_text("t.yaml", source, VARIABLES | more).text


def problems(source):
    with pytest.raises(InputError) as caught:
        text_of(source)
    return caught.value.findings


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("no markup\n\n", "no markup\n\n"),
        ("${#a[@]} b ${#} {# c #}{{ 1 }} ${d#}\n", "${#a[@]} b ${#} 1 ${d#}\n"),
        ("{% raw %}${#a}{% endraw %} {{ '}} ${#b}' }} {# ${#c} #}${# d #}${#e}", "${#a} }} ${#b} $${#e}"),
        ("{% if true %}a{% endif -%}\n", "a\n"),
        ("{{ pillar.team }} {{ pillar['team'] | upper }} {{ pillar.get('x', 'd') }}", "web WEB d"),
        ("{{ pillar.x is defined }} {{ x | default('d') }} {{ pillar['items'] is defined }}", "False d False"),
        ("{{ 'a' if false }}", ""),
        ("{{ pillar.hosts | map('upper') | join(',') }} {{ pillar.hosts | map('upper') }}", "A,B ['A', 'B']"),
        (
            "{{ pillar.deep.values()[0] }} {{ pillar.deep.has_key('n') }} {{ pillar.deep.iteritems() }}",
            "1 True [('n', 1)]",
        ),
        ("{{ pillar.null >= 0 }} {{ pillar.null < 0 }} {{ 1 < 2 < 3 }} {{ 'team' in pillar }}", "False True True True"),
        (
            "{{ '%s-%03d' % ('a', 7) }} {{ '{}:{n:>3}'.format('a', n=1) }} {{ '%s' | format(2 ** 10) }}",
            "a-007 a:  1 1024",
        ),
        ("{{ salt['pillar.get']('deep:n') }} {{ salt.grains.get('x', 'd') }}", "1 d"),
        ("{% macro m(x) %}<{{ x }}{{ caller() }}>{% endmacro %}{% call m(1) %}c{% endcall %}", "<1c>"),
        ("{% set b %}x{{ 1 }}{% endset %}{% filter upper %}{{ b }}{% endfilter %}", "X1"),
        ("{% set n = namespace(v=0) %}{% for i in range(4) %}{% set n.v = n.v + i %}{% endfor %}{{ n.v }}", "6"),
        ("{% for i in [[1], 2] recursive %}{{ loop(i) if i is iterable else i }}{% endfor %}", "12"),
        (
            "{% for i in 'abc' %}{{ loop.index }}{{ loop.cycle('x') }}{% break %}{% endfor %}",
            "1x",
        ),
        ("{% set s = '' %}{% for h in pillar.hosts %}{% set s = s ~ h %}{{ s }}{% endfor %}", "ab"),
        ("{% raw %}{{ up }}{% endraw %}", "{{ up }}"),
        ("{{ {'b': [1, none], 'a': 'é'} | json }}", '{"a": "é", "b": [1, null]}'),
    ],
)
def test_renders(source, expected):
    assert text_of(source) == expected


@given(st.text())
def test_json_filter_carries_any_text_through_yaml_and_json(value):
    text = text_of("{{ value | json }}", value=value)
    assert json.loads(text) == value
    assert yaml.safe_load(f"key: {text}") == {"key": value}


@pytest.mark.parametrize(
    ("expression", "name", "hint"),
    [
        ("cpu_share", "cpu_share", "pillar.cpu_share"),
        ("team", "team", "write pillar.team"),
        ("pillar.x", "pillar.x", "set pillar.x in the spec"),
        ("pillar['x-y']", "pillar.x-y", "--pillar"),
        ("pillar.deep.m", "pillar.deep.m", "set pillar.deep.m"),
        ("pillar.taem", "pillar.taem", "did you mean team?"),
        ("grains.cloud + 'a'", "grains.cloud", "--grains"),
        ("pillar.x | json", "pillar.x", "pillar.x"),
        ("[pillar.x]", "pillar.x", "pillar.x"),
        ("pillar.x | int", "pillar.x", "pillar.x"),
        ("pillar.x | items", "pillar.x", "pillar.x"),
        ("pillar.x.y", "pillar.x", "pillar.x"),
        ("pillar.x > none", "pillar.x", "pillar.x"),
        ("'a' ~ pillar.x", "pillar.x", "pillar.x"),
    ],
)
def test_unset_variable_is_named_at_its_line(expression, name, hint):
    (finding,) = problems("a\n{% if true %}\nb: {{ " + expression + " }}\n{% endif %}")
    assert (finding.code, finding.origin.file, finding.origin.line) == ("unset-variable", "t.yaml", 3)
    assert f"{name} is not set" in finding.message
    assert hint in finding.hint


def test_every_unset_variable_is_reported_where_it_was_read():
    findings = problems("{% set v = pillar.one %}\n{{ v }}\n{% for i in range(3) %}two: {{ two }}{% endfor %}")
    assert [(f.origin.line, f.origin.column) for f in findings] == [(1, 19), (3, 32)]


@pytest.mark.parametrize(
    ("source", "code", "says"),
    [
        ("a\n{% if %}", "template-error", "not valid Jinja"),
        ("a\n{{ .Values.x }}", "template-error", "not valid Jinja"),
        ("a\n{{ 1 / 0 }}", "template-error", "division by zero"),
        ("a\n{{ 1 | yaml_encode }}", "template-error", "yaml_encode"),
        ("a\n{{ pillar.items }}", "template-error", "function"),
        ("a\n{{ salt['cmd.run']('id') }}", "unsupported-salt-feature", "cmd.run"),
        ("a\n{% import_yaml 'x' as y %}", "unsupported-salt-feature", "import_yaml"),
        ("a\n{% extends 'x' %}", "unsupported-salt-feature", "extends"),
        ("a\n{% include 'x' %}", "unsafe-template", "include"),
    ],
)
def test_mistakes_are_reported_at_their_line(source, code, says):
    (finding,) = problems(source)
    assert (finding.code, finding.origin.line) == (code, 2)
    assert says in finding.message


def test_output_lines_map_to_template_lines():
    source = (
        "{# one\n two #}head\n{% for h in pillar.hosts -%}\n- {{ h }}\n{% endfor -%}\n"
        "{% if false %}\nno\n{% else -%}\nyes: {{ 'x\\ny' }}\n{% endif -%}\n"
        "{% macro m() %}\nm1\nm2{% endmacro -%}\ncall:{{ m() }}\ntail\n"
    )
    rendered = render_text("t", source, VARIABLES)
    lines = {text: rendered.origin(number).line for number, text in enumerate(rendered.text.splitlines(), 1)}
    assert lines == {"head": 2, "- a": 4, "- b": 4, "yes: x": 9, "y": 9, "call:": 14, "m1": 14, "m2": 14, "tail": 15}


def test_a_template_cannot_change_the_pillar():
    source = "{% do pillar.hosts.append('c') %}{% do pillar.update(team='x') %}{{ pillar.hosts | length }}"
    assert text_of(source) == text_of(source + " ").strip() == "3"
    assert text_of("{{ pillar.team }}{{ pillar.hosts | length }}") == "web2"


def test_only_the_same_input_renders_the_same():
    first = render_text("t", "{{ v }}", {"v": 1})
    assert render_text("t", "{{ v }}", {"v": 1}) == first
    assert render_text("t", "{{ v }}", {"v": True}).text == "True"


def test_in_a_tree_a_shells_length_starts_a_comment_as_under_salt():
    assert render("a", "${#a} b ${#} c", {}, reader=lambda path: None).text == "$ c"
