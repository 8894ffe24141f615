"""The base of each format's reader."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import OrderedDict
from typing import Any, TypeVar

from .timing import StreamTracker

Event = dict[str, Any]
K = TypeVar("K")
V = TypeVar("V")

# A run can die with no closing event, so the number of a stream's open runs is bounded.
MAX_OPEN_RUNS = 2000


class BadEvent(Exception):
    """An event of a known type cannot be used. The message says why."""


class BadField(Exception):
    """An event has been used, without one of its fields. The message says why, and to what effect."""


class UnknownType(Exception):
    """An event is of this format, and of a type that we do not know. The message is the type."""


class Reader(ABC):
    def __init__(self, tracker: StreamTracker) -> None:
        self._tracker = tracker
        self._clock = tracker.clock

    @staticmethod
    @abstractmethod
    def recognises(event: Event) -> bool:
        """Whether an object is an event of this format, of whatever type."""

    @abstractmethod
    def read(self, event: Event) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """The stream is over: end every step."""


class Recent(OrderedDict[K, V]):
    """The last few thousand entries, by which late and repeated events are recognised."""

    def add(self, key: K, value: V) -> None:
        self[key] = value
        if len(self) > MAX_OPEN_RUNS:
            self.popitem(last=False)


def identifier(event: Event, key: str) -> str:
    value = event.get(key)
    if type(value) not in (str, int) or value == "":
        raise BadEvent(f'"{key}" is missing, or is not a string')
    return str(value)


def count(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None
