"""Kubernetes quantities, such as 100m, 0.25 and 64Mi."""

from __future__ import annotations

import re
from fractions import Fraction

SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", start=1)},
}

# The bounds on digits keep a hostile exponent from becoming a huge number.
_QUANTITY = re.compile(r"([+-]?(?:\d{1,64}(?:\.\d{0,64})?|\.\d{1,64}))(?:[eE]([+-]?\d{1,3})|([A-Za-z]*))", re.ASCII)


def parse_quantity(text: str) -> Fraction | None:
    """The exact value in cores or bytes, or None if Kubernetes would refuse the text."""
    match = _QUANTITY.fullmatch(text)
    if not match:
        return None
    number, exponent, suffix = match.groups()
    scale = Fraction(10) ** int(exponent) if exponent else SUFFIXES.get(suffix)
    return None if scale is None else Fraction(number) * scale
