"""Fitted state as named records of plain values, so that saved models hold no private paths."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")

TAG = "__record__"
_classes: dict[str, type] = {}
_names: dict[type, str] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
def record(name: str) -> Callable[[type[T]], type[T]]:
    """Make a class a frozen dataclass that is saved under `name`.

    The name and the fields are part of the saved format. Fields hold arrays, plain values,
    other records, or lists, tuples and dicts of those.
    """

    def register(cls: type[T]) -> type[T]:
        _classes[name] = dataclass(frozen=True, eq=False)(cls)
        _names[cls] = name
        return cls

    return register


def to_plain(value: Any) -> Any:
    """Replace each record inside `value` by a dict of its name and fields."""
    if name := _names.get(type(value)):
        return {TAG: name} | {f.name: to_plain(getattr(value, f.name)) for f in fields(value)}
    return _map_items(to_plain, value)


def from_plain(value: Any) -> Any:
    """Undo `to_plain`."""
    value = _map_items(from_plain, value)
    if type(value) is dict and TAG in value:
        return _classes[value.pop(TAG)](**value)
    return value


def _map_items(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(function, value))
    return value
