"""Who is whose parent, for millions of spans that come in any order.

A span is a number here, and what is known of it is a cell in an array: an object each would take twice the
memory. Each walk upwards remembers its answers, so deep traces and cycles cost no more than flat ones.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator

from ..conventions.span_record import SpanRecord

ROOT, MISSING = -1, -2
_NOT_YET = -3
_ID_BITS = 64
_ID_MASK = (1 << _ID_BITS) - 1


class Lineage:
    def __init__(self) -> None:
        self._traces: dict[str, int] = {}
        # By the trace's number and the span's id, joined in one integer.
        self._numbers: dict[int, int] = {}
        self._trace_of = array("I")
        self._parent_ids = array("Q")
        self._trace_ids: list[str] = []

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def trace_count(self) -> int:
        return len(self._traces)

    def add(self, span: SpanRecord) -> int:
        """The span's number, counting from zero. An id that comes again keeps its number and its parent."""
        trace = self._traces.get(span.trace_id)
        if trace is None:
            trace = self._traces[span.trace_id] = len(self._trace_ids)
            self._trace_ids.append(span.trace_id)
        fresh = len(self._numbers)
        number = self._numbers.setdefault(trace << _ID_BITS | _as_integer(span.span_id), fresh)
        if number == fresh:
            self._trace_of.append(trace)
            self._parent_ids.append(_as_integer(span.parent_id) if span.parent_id else 0)
        return number

    def trace_id(self, number: int) -> str:
        return self._trace_ids[self._trace_of[number]]

    def parent(self, number: int) -> int:
        """The parent's number, `ROOT` or `MISSING`."""
        parent_id = self._parent_ids[number]
        if not parent_id:
            return ROOT
        return self._numbers.get(self._trace_of[number] << _ID_BITS | parent_id, MISSING)

    def orphans(self) -> Iterator[int]:
        return (number for number in range(len(self)) if self.parent(number) == MISSING)

    def nearest(self, wanted: Callable[[int], object]) -> Callable[[int], int]:
        """A function that gives a span's nearest wanted ancestor, or a negative number."""
        answers = array("i", [_NOT_YET]) * len(self)

        def find(number: int) -> int:
            path = []
            above = self.parent(number)
            while above >= 0 and not wanted(above):
                if answers[above] != _NOT_YET:
                    above = answers[above]
                    break
                answers[above] = ROOT  # what a cycle finds when it comes round
                path.append(above)
                above = self.parent(above)
            for each in path:
                answers[each] = above
            return ROOT if above == number else above

        return find


def _as_integer(span_id: str) -> int:
    try:
        number = int(span_id, 16)
    except ValueError:
        number = -1
    return number if 0 <= number <= _ID_MASK else hash(span_id) & _ID_MASK
