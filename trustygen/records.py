"""Frozen dataclasses that are quick to define, for the modules that every build imports."""

from __future__ import annotations

from dataclasses import FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

_Class = TypeVar("_Class")

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    @dataclass_transform(frozen_default=True, field_specifiers=(field,))
    def record(cls: type[_Class]) -> type[_Class]: ...

else:

    def record(cls: Any) -> Any:
        """As `dataclass(frozen=True)`, which would compile five more methods anew for each class."""
        cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from its signature
        declared = fields(dataclass(cls, eq=False, repr=False))
        cls.__dataclass_params__.frozen = True  # or no frozen dataclass could inherit from it
        compared = attrgetter(*(each.name for each in declared if each.compare))
        hashed = attrgetter(*(each.name for each in declared if (each.compare if each.hash is None else each.hash)))

        def __eq__(self: Any, other: Any) -> Any:
            return compared(self) == compared(other) if other.__class__ is self.__class__ else NotImplemented

        def __repr__(self: Any) -> str:
            values = ", ".join(f"{each.name}={getattr(self, each.name)!r}" for each in declared if each.repr)
            return f"{self.__class__.__qualname__}({values})"

        cls.__eq__, cls.__repr__, cls.__hash__ = __eq__, __repr__, lambda self: hash(hashed(self))
        cls.__setattr__, cls.__delattr__ = _set_once, _refuse
        return cls


def _set_once(self: Any, name: str, value: object) -> None:
    """For `__init__` alone, which sets every field."""
    if name in self.__dict__ or name not in self.__dataclass_fields__:
        _refuse(self, name)
    self.__dict__[name] = value


def _refuse(self: object, name: str) -> None:
    raise FrozenInstanceError(f"cannot change {name!r}")
