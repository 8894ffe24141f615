"""Sorts spans that come in any order into traces, in a temporary file, so that memory holds one trace."""

from __future__ import annotations

import contextlib
import marshal
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..conventions.span_record import SpanRecord
from .spans import Span, fields_of

# In place of a parent that is not in the file.
MISSING: Any = object()


class StoreError(Exception):
    pass


class Store:
    """Traces are numbered from zero, in the order in which they first appear."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.trace_ids: list[str] = []
        self.span_count = 0

    def fill(self, spans: Iterable[SpanRecord], extra: Callable[[SpanRecord], object]) -> None:
        numbers: dict[str, int] = {}

        def rows() -> Iterator[tuple[int, bytes]]:
            for span in spans:
                self.span_count += 1
                ids = _compact(span.span_id), _compact(span.parent_id)
                number = numbers.setdefault(span.trace_id, len(numbers))
                yield number, marshal.dumps((*ids, fields_of(span, extra(span))))

        self._database.execute("CREATE TABLE spans (trace INTEGER, data BLOB)")
        self._database.executemany("INSERT INTO spans VALUES (?, ?)", rows())
        self._database.execute("CREATE INDEX by_trace ON spans (trace)")
        self.trace_ids = list(numbers)

    def trace(self, number: int) -> list[Span]:
        """Each id once, in the order of their starts, with parents before children."""
        by_id: dict[object, Span] = {}
        query = "SELECT data FROM spans WHERE trace = ? ORDER BY rowid"
        for (data,) in self._database.execute(query, (number,)):
            span_id, parent_id, fields = marshal.loads(data)
            span = Span(fields)
            span.parent = parent_id
            first = by_id.setdefault(span_id, span)
            if first is not span and _weight(span) > _weight(first):
                by_id[span_id] = span
        for span in by_id.values():
            span.parent = by_id.get(span.parent, MISSING) if span.parent else None
        spans = list(by_id.values())
        del by_id
        spans.sort(key=lambda span: span.start_ns)
        return _parents_first(spans)


@contextlib.contextmanager
def stored(
    spans: Iterable[SpanRecord], extra: Callable[[SpanRecord], object] = lambda span: None
) -> Iterator[Store]:
    """`extra` gives what a command keeps of each span besides: numbers, text and tuples of them."""
    try:
        # With no name, SQLite makes a private file, and only once its cache is full.
        with contextlib.closing(sqlite3.connect("")) as database:
            store = Store(database)
            store.fill(spans, extra)
            yield store
    except sqlite3.OperationalError as error:
        raise StoreError(f"cannot sort spans in a temporary file ({error}); set TMPDIR") from None


def _compact(span_id: str) -> int | str:
    """An integer takes half the memory of its digits."""
    try:
        return int(span_id, 16)
    except ValueError:
        return span_id


def _weight(span: Span) -> tuple[bool, bool]:
    """Of two spans with one id, a failure is kept, or else the one with an outcome."""
    return span.verdict.failed, span.outcome != "unknown"


def _parents_first(spans: list[Span]) -> list[Span]:
    """Clocks differ between processes, so a child can start before its parent. A cycle is cut at its top."""
    ordered: list[Span] = []
    # A set of visited spans would cost memory, so `parent_id` holds for now the span whose walk came by.
    for start in spans:
        span, path = start, []
        while isinstance(span, Span) and span.parent_id is None:
            span.parent_id = start
            path.append(span)
            span = span.parent
        if path and isinstance(span, Span) and span.parent_id is start:
            path[-1].parent = None
        ordered += reversed(path)
    for span in ordered:
        span.parent_id = None
    return ordered
