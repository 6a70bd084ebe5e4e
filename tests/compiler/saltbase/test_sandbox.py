from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustygen.compiler.saltbase.template import render_text
from trustygen.errors import InputError

# A list of a few bytes that holds 2**40 values.
BOMB = "{% set n = namespace(v=(1,)) %}{% for i in range(40) %}{% set n.v = (n.v, n.v) %}{% endfor %}"


def refusal(source):
    with ThreadPoolExecutor(1) as pool, pytest.raises(InputError) as caught:
        pool.submit(render_text, "t", source, {"pillar": {"a": "b"}}).result()
    (finding,) = caught.value.findings
    assert finding.origin.line == 1
    return finding


@pytest.mark.parametrize(
    "expression",
    [
        "''.__class__",
        "pillar['__class__']",
        "pillar.get.__globals__",
        "range.__init__",
        "cycler.__init__",
        "dict.mro()",
        "self._TemplateReference__context",
        "salt._variables",
        "'{0.__class__}'.format(1)",
        "'{a}'.format_map(pillar)",
        "[1] | map(attribute='__class__') | list",
        "(1).to_bytes(10 ** 9, 'big')",
    ],
)
def test_python_is_out_of_reach(expression):
    assert refusal("{{ " + expression + " }}").code == "unsafe-template"


@pytest.mark.parametrize(
    "expression",
    [
        "[1, 2] | random",
        "lipsum()",
        "range",
        "[joiner()]",
        "'' ~ namespace()",
        "'%s' % range",
        "cycler(1) | string",
        "self",
    ],
)
def test_nothing_differs_between_builds(expression):
    assert "0x" not in refusal("{{ " + expression + " }}").message


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}" + "x" * 100 + "{% endfor %}",
        "{% set l = [1] %}{% for a in l %}{% do l.append(1) %}{% endfor %}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(40) }}",
        "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}",
        "{% set n = namespace(v='x') %}{% for i in range(99) %}{% set n.v = n.v ~ n.v %}{% endfor %}",
        "{% set n = namespace(v=9) %}{% for i in range(99) %}{% set n.v = n.v * n.v %}{% endfor %}",
        "{% set s = 'x' * 900000 %}{% for i in range(99999) %}{% set t = s[1:] %}{% endfor %}",
        "{% set l = [1] %}{% for i in range(99) %}{% do l.extend(l) %}{% endfor %}",
        "{% set l = [] %}{% do l.append(l) %}{{ l }}",
        BOMB + "{{ n.v }}",
        BOMB + "{{ n.v == n.v }}",
        BOMB + "{{ {n.v: 1} }}",
        BOMB + "{{ pillar[n.v] }}",
        BOMB + "{{ n.v | json }}",
        BOMB + "{{ n.v is lower }}",
        BOMB + "{% for i in [1, 2] %}{{ loop.changed(n.v) }}{% endfor %}",
        "{{ range(10 ** 9) | list }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'x' * 10 ** 10 }}",
        "{{ 10 ** 10 * [1] }}",
        "{{ 'x' | center(10 ** 10) }}",
        "{{ 'x'.ljust(10 ** 10) }}",
        "{{ '\\t'.expandtabs(10 ** 9) }}",
        "{{ 'a\\nb' | indent(10 ** 10) }}",
        "{{ '%9999999999d' % 1 }}",
        "{{ '%*d' | format(10 ** 10, 1) }}",
        "{{ '{:9999999999}'.format(1) }}",
        "{{ '{:{}}'.format(1, 10 ** 10) }}",
        "{{ ('x' * 99999).replace('', 'y' * 99999) }}",
        "{{ range(99999) | join('y' * 99999) }}",
        "{{ [1] | batch(10 ** 10, 0) }}",
        "{{ [1] | slice(10 ** 10) }}",
        "{{ [1] | json(indent=10 ** 10) }}",
        "{{ 1 | round(-(10 ** 10)) }}",
        "{{ ['x'] | map('center', 10 ** 10) }}",
        "{{ " + "(" * 2000 + "1" + ")" * 2000 + " }}",
        "{{ a }}" * 10000,
        "{{ 1 }}" + "x" * 1_000_000,
    ],
    ids=lambda source: source.removeprefix(BOMB)[:70],
)
def test_runaways_are_refused_off_the_main_thread(source):
    assert refusal(source).code == "runaway-template"


WORDS = [
    "{{",
    "}}",
    "{%",
    "%}",
    "if",
    "endif",
    "for x in",
    "endfor",
    "set y =",
    "pillar",
    ".a",
    "[0]",
    "|",
    "json",
    "(",
    ")",
    "1",
    "'",
    "~",
    "\n",
]


@given(st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join))
def test_any_text_renders_or_is_refused_at_a_line(source):
    try:
        rendered = render_text("t", source, {"pillar": {"a": "b"}})
    except InputError as error:
        assert all(1 <= finding.origin.line <= source.count("\n") + 1 for finding in error.findings)
    else:
        assert all(1 <= line <= source.count("\n") + 1 for line in rendered.source_lines)
