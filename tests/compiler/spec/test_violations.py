"""The quick check never lets through what jsonschema refuses, nor refuses what it accepts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustygen.compiler.spec.schema import keys
from trustygen.compiler.spec.violations import validator, violations

KEYS = list(keys())
ODD_VALUES = [None, True, 0, -1, 10**30, 1.0, 0.5, "", "a", "a\n", "é", "٣", "\0", "\ud800", "x" * 300, [], [[]], {}]
VALUES = st.recursive(
    st.sampled_from(ODD_VALUES) | st.text(max_size=8) | st.sampled_from([key.example for key in KEYS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


def assert_same_verdict(key, value, name="a"):
    for step in reversed(key.path.split(".")):
        value = [value] if step == "N" else {name if step == "NAME" else step: value}
    assert (not list(violations(value))) == validator().is_valid(value), value


@pytest.mark.parametrize("value", ODD_VALUES, ids=lambda value: ascii(value)[:12])
def test_an_odd_value_or_name_has_the_same_verdict_at_every_key(value):
    for key in KEYS:
        assert_same_verdict(key, value)
        assert_same_verdict(key, key.example, str(value))


@given(st.sampled_from(KEYS), VALUES)
def test_any_value_has_the_same_verdict(key, value):
    assert_same_verdict(key, value)
