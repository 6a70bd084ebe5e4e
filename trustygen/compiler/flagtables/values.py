"""Whether a flag's value parses, by the rules of Go's strconv, time and net packages and of pflag."""

from __future__ import annotations

import ipaddress
import math
import re
from collections.abc import Callable
from fractions import Fraction

_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
_INTEGER = r"[+-]?(?:0[xX](?:_?[0-9a-fA-F])+|0[bB](?:_?[01])+|0[oO](?:_?[0-7])+|0(?:_?[0-7])*|[1-9](?:_?[0-9])*)"
_DIGITS = r"[0-9](?:_?[0-9])*"
_DECIMAL = rf"[+-]?(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(?:[eE][+-]?{_DIGITS})?"
_SPECIAL_FLOAT = r"(?i)[+-]?inf(?:inity)?|nan|[+-]?0x[0-9a-f_]*\.?[0-9a-f_]*p[+-]?[0-9]+"
_LARGEST_FLOAT32 = 3.4028235677973366e38
_NANOSECONDS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": 10**9}
_NANOSECONDS.update(m=60 * 10**9, h=3600 * 10**9)
_SPAN = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})"
_QUANTITY = r"(?=.)[+-]?[0-9]*\.?[0-9]*(?:[KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?"
_CSV_FIELD = r'(?:"(?:[^"]|"")*"|[^",\n]*)'
_LONGEST_NUMBER = 400  # Python refuses to convert thousands of digits


def parse_bool(text: str) -> bool | None:
    return _BOOLEANS.get(text)


def _integer(low: int, high: int, *, decimal: bool = False) -> Callable[[str], bool]:
    def parses(text: str) -> bool:
        if len(text) > _LONGEST_NUMBER or not re.fullmatch(r"[+-]?[0-9]+" if decimal else _INTEGER, text):
            return False
        if low == 0 and text[0] in "+-":
            return False
        base = 10 if decimal else 8 if re.match(r"[+-]?0[0-9_]", text) else 0
        return low <= int(text, base) <= high

    return parses


def _float(largest: float) -> Callable[[str], bool]:
    def parses(text: str) -> bool:
        if len(text) <= _LONGEST_NUMBER and re.fullmatch(_DECIMAL, text):
            return abs(float(text)) < largest
        return re.fullmatch(_SPECIAL_FLOAT, text) is not None

    return parses


def parse_duration(text: str) -> float | None:
    """In seconds. None if Go would refuse the text."""
    if len(text) > _LONGEST_NUMBER or not re.fullmatch(rf"[+-]?(?:0|(?:{_SPAN})+)", text):
        return None
    total = sum(Fraction(number) * _NANOSECONDS[unit] for number, unit in re.findall(_SPAN, text))
    return float(-total if text[0] == "-" else total) / 10**9 if total < 2**63 else None


def _address(text: str) -> bool:
    try:
        ipaddress.ip_address(re.sub(r"\b0+(?=[0-9])", "", text) if "." in text else text)  # old Go allows 010
    except ValueError:
        return False
    return "%" not in text


def _address_and_port(text: str) -> bool:
    host, _, port = text.rpartition(":")
    return not text or _address(text) or (_address(host.strip("[]")) and bool(re.fullmatch(r"[+-]?[0-9]+", port)))


def _cidr(text: str) -> bool:
    address, _, length = text.strip().partition("/")
    fits = re.fullmatch("[0-9]{1,3}", length) and int(length) <= (128 if ":" in address else 32)
    return _address(address) and bool(fits)


def _port_range(text: str) -> bool:
    match = re.fullmatch(r"([0-9]{1,9})(?:([-+])([0-9]{1,9}))?", text.strip())
    if not match:
        return not text.strip()
    low = int(match[1])
    high = int(match[3] or low) + (low if match[2] == "+" else 0)
    return low <= high <= 65535


def _each(parses: Callable[[str], bool]) -> Callable[[str], bool]:
    return lambda text: all(parses(item) for item in text.split(",") if item)


def _gate(text: str) -> bool:
    return text.partition("=")[2].strip() in _BOOLEANS


# type -> (its test, what it takes)
TYPES: dict[str, tuple[Callable[[str], bool], str]] = {
    "string": (lambda text: True, "any text"),
    "optional": (lambda text: True, "any text, or no value"),
    "bool": (_BOOLEANS.__contains__, "true or false"),
    "int32": (_integer(-(2**31), 2**31 - 1), "a whole number of 32 bits"),
    "int64": (_integer(-(2**63), 2**63 - 1), "a whole number"),
    "uint16": (_integer(0, 2**16 - 1), "a whole number from 0 to 65535"),
    "uint32": (_integer(0, 2**32 - 1), "a whole number of 32 bits, with no sign"),
    "uint64": (_integer(0, 2**64 - 1), "a whole number with no sign"),
    "decimal": (_integer(-(2**63), 2**63 - 1, decimal=True), "a whole number"),
    "level": (_integer(0, 2**31 - 1, decimal=True), "a whole number with no sign"),
    "severity": (
        lambda text: re.fullmatch(r"(?i)info|warning|error|fatal|[+-]?[0-9]{1,9}", text) is not None,
        "INFO, WARNING, ERROR, FATAL or a number",
    ),
    "float32": (_float(_LARGEST_FLOAT32), "a number"),
    "float64": (_float(math.inf), "a number"),
    "duration": (lambda text: parse_duration(text) is not None, "a duration with its unit, such as 30s, 5m or 1h30m"),
    "ip": (lambda text: not text or _address(text.strip()), "an IP address"),
    "ip-port": (_address_and_port, "an IP address, with or without :PORT"),
    "cidr": (_cidr, "a range such as 10.0.0.0/16"),
    "cidrs": (_each(_cidr), "ranges such as 10.0.0.0/16, separated by commas"),
    "port-range": (_port_range, "a range of ports such as 30000-32767"),
    "quantity": (lambda text: re.fullmatch(_QUANTITY, text) is not None, "a quantity such as 64Mi"),
    "list": (
        lambda text: re.match(rf"{_CSV_FIELD}(?:,{_CSV_FIELD})*(?:\r?\n|\Z)", text) is not None,
        "a list separated by commas, with no stray quote",
    ),
    "pairs": (_each(lambda item: "=" in item), "KEY=VALUE pairs, separated by commas"),
    "thresholds": (_each(lambda item: "<" in item), "SIGNAL<AMOUNT pairs, such as memory.available<200Mi"),
    "headers": (_each(lambda item: ":" in item), "KEY:VALUE pairs, separated by commas"),
    "modules": (
        _each(lambda item: re.fullmatch(r"[^=]+=\+?[0-9]+", item) is not None),
        "PATTERN=LEVEL pairs, separated by commas",
    ),
    "gates": (_each(_gate), "NAME=true or NAME=false pairs, separated by commas"),
}
NEEDS_NO_VALUE = ("bool", "optional")


def wanted_instead(kind: str, text: str) -> str | None:
    """What a flag of this type takes, if it does not take `text`."""
    parses, description = TYPES.get(kind, TYPES["string"])
    return None if parses(text) else description
