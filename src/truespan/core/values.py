"""Reads and measures the application's values, in bounded time and memory.

A result can be a lazy query or an open cursor, so none of its own code runs unless capture needs its text.
"""

from __future__ import annotations

import inspect
import json
from collections import namedtuple
from collections.abc import Callable
from functools import lru_cache, partial
from types import MemberDescriptorType
from typing import Any

from .text import printable

# A larger value is not measured.
_MAX_MEASURED = 100_000
# What an item costs of the room, besides its text.
_ITEM = 16
_MAX_DEPTH = 32
_SCALARS = frozenset({bool, float, type(None)})
_PLAIN = _SCALARS | {str, int, bytes, list, tuple}
_NOTHING: dict[str, Any] = {}
_STORED_FIELDS = (MemberDescriptorType, type(vars(namedtuple("_", "field"))["field"]))


def is_a(value: object, classes: type | tuple[type, ...]) -> bool:
    """`isinstance` reads `__class__`, which makes a lazy proxy load its target."""
    return issubclass(type(value), classes)


def is_word(value: object, word: str) -> bool:
    """`==` on an array or a DataFrame gives no answer, and can run any code."""
    return str.__eq__(word, value) is True


def is_class(value: object, package: str, *names: str) -> bool:
    """Whether a value's class or a base is one of these in that package, which we do not import."""
    inside = f"{package}."
    return any(
        cls.__name__ in names and f"{cls.__module__}.".startswith(inside) for cls in type(value).__mro__
    )


def class_names(value: object) -> set[str]:
    """Of a value's class and its bases, for a class that is private or slow to import."""
    return {cls.__name__ for cls in type(value).__mro__}


def fields(value: Any) -> Callable[[str], Any]:
    """What reads a dict's keys or an attribute of a framework's object, since both come for one thing."""
    if isinstance(value, dict):
        return value.get
    # A missing attribute is slow on a pydantic model.
    kind: Any = type(value)
    if not _is_pydantic(kind):
        return partial(_attribute, value)
    extra = value.__pydantic_extra__
    return {**value.__dict__, **extra}.get if extra else value.__dict__.get


def field(value: Any, name: str) -> Any:
    return value.get(name) if type(value) is dict else fields(value)(name)


def stored_fields(value: Any) -> Callable[[str], Any]:
    """Like `fields`, for a value of the application's: no property and no `__getattr__` runs."""
    kind: Any = type(value)
    if kind is dict:
        return value.get  # type: ignore[no-any-return]
    if _is_pydantic(kind):
        return object.__getattribute__(value, "__dict__").get  # type: ignore[no-any-return]
    if issubclass(kind, dict):
        return partial(dict.get, value)
    return _NOTHING.get if kind in _PLAIN else partial(_stored_attribute, value)


@lru_cache(maxsize=512)
def _is_pydantic(kind: Any) -> bool:
    return hasattr(kind, "model_fields_set")


@lru_cache(maxsize=512)
def _has_validators(model: Any) -> bool:
    return "'type': 'function-" in repr(model.__pydantic_core_schema__)


def is_plain_model(schema: object) -> bool:
    """Whether this is a pydantic class that validates without running any of the application's validators."""
    return is_a(schema, type) and _is_pydantic(schema) and not _has_validators(schema)


def _attribute(value: object, name: str) -> Any:
    try:
        return getattr(value, name, None)
    except Exception:
        return None


def _stored_attribute(value: object, name: str) -> Any:
    found = inspect.getattr_static(value, name, None)
    if is_a(found, _STORED_FIELDS):
        try:
            return found.__get__(value)
        except AttributeError:  # a slot that was never set
            return None
    return None if hasattr(type(found), "__get__") else found


def size_of(value: Any) -> int | None:
    """The length of a value's text, or None where that cannot be had cheaply."""
    if is_a(value, str):
        return str.__len__(value)
    if type(value) in (bytes, bytearray):
        return len(value)
    copier = _Copier(_MAX_MEASURED, may_print=False)
    copy = copier.copy(value)
    return None if copier.room < 0 else len(_text(copy))


def text_up_to(value: Any, characters: int) -> str:
    """A value as a model would be shown it. Only its first so many characters are right."""
    if type(value) is str:
        return value[:characters]
    copy = _Copier(characters * _ITEM, may_print=True, longest=characters).copy(value)
    return copy.decode("utf-8", "replace") if type(copy) is bytes else _text(copy)


def _text(copy: object) -> str:
    return (
        json.dumps(copy, ensure_ascii=False, default=repr) if type(copy) in (dict, list) else printable(copy)
    )


class _Copier:
    """Copies the start of a value as plain data. `room` is negative once something was left out."""

    def __init__(self, room: int, *, may_print: bool, longest: int | None = None) -> None:
        self.room = room
        self._may_print = may_print
        self._longest = room if longest is None else longest

    def copy(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        self.room -= _ITEM
        if kind in _SCALARS or (kind is int and value.bit_length() < 1000):
            return value
        if issubclass(kind, str):
            # Cut text is enough to fill the cap, so it uses up the room.
            length = str.__len__(value)
            self.room = -1 if length > self._longest else self.room - length
            return str.__getitem__(value, slice(self._longest))
        if kind in (bytes, bytearray):
            self.room -= len(value)
            return bytes(value[: self._longest])
        if depth < _MAX_DEPTH and issubclass(kind, (dict, list, tuple)):
            try:
                return self._container(value, depth + 1)
            except RuntimeError:  # another thread is changing it
                pass
        if self._may_print and not issubclass(kind, (dict, list, tuple)):
            return self.copy(printable(value))
        self.room = -1
        return "…"

    def _container(self, value: Any, depth: int) -> Any:
        if is_a(value, dict):
            copy = {}
            for key, item in dict.items(value):
                if self.room < 0:
                    break
                name = self.copy(key, depth)
                copy[_text(name) if type(name) in (dict, list, bytes) else name] = self.copy(item, depth)
            return copy
        items = []
        for item in list.__iter__(value) if is_a(value, list) else tuple.__iter__(value):
            if self.room < 0:
                break
            items.append(self.copy(item, depth))
        return items
