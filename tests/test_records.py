"""A record behaves as a frozen dataclass does."""

import dataclasses
import itertools
from dataclasses import dataclass, field

import pytest

VALUES = list(itertools.product((1, 2), ("a", "b"), ({}, {"k": 1}), ("x", "y")))


def samples(decorate):
    @decorate
    class Sample:
        number: int
        place: str = field(compare=False)
        labels: dict = field(hash=False)
        secret: str = field(repr=False)

    return [Sample(*values) for values in VALUES]


@pytest.mark.parametrize(
    "observe", [lambda a, b: a == b, lambda a, b: hash(a) == hash(b), lambda a, b: repr(a), lambda a, b: a == (1,)]
)
def test_it_compares_hashes_and_prints_alike(observe):
    ours, theirs = (itertools.product(samples(decorate), repeat=2) for decorate in (record, dataclass(frozen=True)))
    assert [observe(*pair) for pair in ours] == [observe(*pair) for pair in theirs]


def test_it_is_frozen_and_can_be_replaced():
    sample = samples(record)[0]
    for change, *arguments in ((setattr, "number", 3), (setattr, "other", 3), (delattr, "number")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            change(sample, *arguments)
    assert dataclasses.replace(sample, number=3).number == 3


def test_a_frozen_dataclass_can_inherit_from_it():
    @dataclass(frozen=True)
    class Wider(type(samples(record)[0])):
        more: int

    assert dataclasses.astuple(Wider(*VALUES[0], 5)) == (*VALUES[0], 5)
