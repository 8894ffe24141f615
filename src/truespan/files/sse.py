"""The one reader of server-sent events, for files and for lines that are fed one at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

FIELD = re.compile(r":|(?:data|event|id|retry):|data$", re.MULTILINE)
# What a parser gives for text that is not JSON.
DAMAGED: Any = object()


class NamedEvent(NamedTuple):
    """An event with an `event:` line. The LangGraph SDK's `StreamPart` has the same fields."""

    event: str
    data: Any


class EventReader:
    """Gives each event's JSON with the place of its first data line, as soon as that JSON is whole."""

    def __init__(self, parse: Callable[[str, int], Any]) -> None:
        self._parse = parse
        self._name = ""
        self._place = 0
        self._data: list[str] = []
        # The length of the data that waits for its event's end.
        self.size = 0

    def take(self, line: str, place: int) -> Iterator[tuple[int, Any]]:
        """Read a line that matches `FIELD`."""
        field, _, value = line.partition(":")
        # Some writers leave out the blank line between events.
        if self._data and (field == "event" or line.startswith(('data: {"', 'data:{"'))):
            yield from self.end()
        if field == "event":
            self._name = value.strip()
        elif field == "data" and (self._data or value.strip() not in ("", "[DONE]")):
            # One line is tried at once, since on a live pipe the blank line may be long in coming.
            if not self._data and (whole := self._parse(value, place)) is not DAMAGED:
                yield place, self._named(whole)
                return
            self._place = self._place if self._data else place
            self._data.append(value)
            self.size += len(value)

    def end(self) -> Iterator[tuple[int, Any]]:
        """End the event: a blank line, a line of another kind or the end of the input has come."""
        data, self._data, self.size = self._data, [], 0
        if data:
            yield self._place, self._named(self._parse("\n".join(data), self._place))
        self._name = ""

    def _named(self, value: Any) -> Any:
        name, self._name = self._name, ""
        return NamedEvent(name, value) if name and value is not DAMAGED else value
