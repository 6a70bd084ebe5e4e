"""A build knows the codes that only the deep check reports, though the compiler cannot import them."""

from trustygen.artifacts.pack.server import BINARY_VERSION
from trustygen.code_index import codes_of
from trustygen.compiler.checks.waivers import DEEP_CHECK_CODES


def test_the_listed_codes_are_the_deep_check_s():
    deep = codes_of("trustygen.lab.deep").keys() | {BINARY_VERSION.name}  # through artifacts/
    assert deep - codes_of("trustygen.compiler").keys() <= set(DEEP_CHECK_CODES) <= deep
