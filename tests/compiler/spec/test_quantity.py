from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustygen.compiler.spec.formats import parse_quantity


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("100m", Fraction(1, 10)),
        ("0.25", Fraction(1, 4)),
        (".5", Fraction(1, 2)),
        ("2.", 2),
        ("+1k", 1000),
        ("-1", -1),
        ("64Mi", 64 * 2**20),
        ("1.5Gi", 3 * 2**29),
        ("1E", 10**18),
        ("1E3", 1000),
        ("12e-1", Fraction(6, 5)),
        ("5n", Fraction(5, 10**9)),
    ],
)
def test_values(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize("text", ["", "m", "100mi", "1K", "1GB", "1 Gi", "1e", "1e3Mi", "1,5", "1\n", "٣", "1e9999999"])
def test_refusals(text):
    assert parse_quantity(text) is None


@given(st.integers(0, 10**12))
def test_spellings_of_one_value_agree(number):
    assert parse_quantity(f"{number * 1000}m") == parse_quantity(f"{number}000e-3") == number
    assert parse_quantity(f"{number * 1024}Ki") == parse_quantity(f"{number}Mi")
