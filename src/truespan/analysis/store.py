"""Sorts spans that come in any order into traces, in a temporary file, so that memory holds one trace."""

from __future__ import annotations

import contextlib
import functools
import marshal
import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..conventions import attributes as attr
from ..conventions.dialects import ROLE_KEYS
from ..conventions.span_record import SpanRecord
from ..conventions.verdicts import NAMES
from .spans import Details, Shape, Span, details_of, shape_of

# In place of a parent that is not in the file.
MISSING: Any = object()

# A span that truespan has judged states its shape in these attributes, its name and its status.
_STATED = (
    *ROLE_KEYS,
    *NAMES,
    *(attr.AGENT_NAME, attr.REQUEST_MODEL, attr.NODE_NAME, "gen_ai.workflow.name", "mcp.method.name"),
    *(attr.OUTCOME, attr.ERROR_TYPE, attr.FORCED_END, attr.RECORD, attr.DETACHED),
    *(attr.TARGET, attr.TRANSFER_TARGET, attr.HAS_UNRECOVERED_DELEGATION),
)
_MAX_SHAPES = 4096
_details = functools.lru_cache(maxsize=1024)(Details)


class StoreError(Exception):
    pass


class _Shapes:
    """Gives the first shapes a number, which stands for them in the file. Later ones are written whole."""

    def __init__(self, extra: Callable[[SpanRecord], object]) -> None:
        self._extra = extra
        self._numbers: dict[Shape, int] = {}
        self._listed: list[Shape] = []
        self._by_statement: dict[tuple[Any, ...], tuple[Shape, int | bytes]] = {}

    def of(self, span: SpanRecord) -> tuple[Shape, int | bytes]:
        """A span's shape, and what to write for it. Spans that state the same are judged once."""
        get = span.attributes.get
        if span.status == "ERROR":
            is_stated = bool(span.status_message) and get(attr.OUTCOME) in ("error", "cancelled")
        else:
            is_stated = get(attr.OUTCOME) == "success"
        if not is_stated or get(attr.KIND) is None:
            return self._judged(span)
        key = (
            span.scope,
            span.name,
            span.status,
            span.status_message,
            span.parent_is_remote,
            *map(get, _STATED),
        )
        try:
            found = self._by_statement.get(key)
        except TypeError:  # a list in place of a name
            return self._judged(span)
        if found is None:
            if len(self._by_statement) >= _MAX_SHAPES:
                self._by_statement.clear()
            found = self._by_statement[key] = self._judged(span)
        return found

    def read(self, written: int | bytes) -> Shape:
        return self._listed[written] if isinstance(written, int) else pickle.loads(written)

    def _judged(self, span: SpanRecord) -> tuple[Shape, int | bytes]:
        shape = Shape(*shape_of(span)[:-1], self._extra(span))
        number = self._numbers.get(shape)
        if number is None:
            if len(self._listed) >= _MAX_SHAPES:
                return shape, pickle.dumps(shape)
            number = self._numbers[shape] = len(self._listed)
            self._listed.append(shape)
        return shape, number


class Store:
    """Traces are numbered from zero, in the order in which they first appear."""

    def __init__(self, database: sqlite3.Connection, extra: Callable[[SpanRecord], object]) -> None:
        self._database, self._shapes = database, _Shapes(extra)
        self.trace_ids: list[str] = []
        self.span_count = 0

    def fill(self, spans: Iterable[SpanRecord]) -> None:
        numbers: dict[str, int] = {}

        def rows() -> Iterator[tuple[int, bytes]]:
            for span in spans:
                self.span_count += 1
                shape, written = self._shapes.of(span)
                ids = _compact(span.span_id), _compact(span.parent_id)
                times = _time(span.start_ns), _time(span.end_ns)
                number = numbers.setdefault(span.trace_id, len(numbers))
                yield number, marshal.dumps((*ids, *times, written, details_of(span, shape)))

        self._database.execute("CREATE TABLE spans (trace INTEGER, data BLOB)")
        self._database.executemany("INSERT INTO spans VALUES (?, ?)", rows())
        self._database.execute("CREATE INDEX by_trace ON spans (trace)")
        self.trace_ids = list(numbers)

    def trace(self, number: int) -> list[Span]:
        """Each id once, in the order of their starts, with parents before children."""
        by_id: dict[object, Span] = {}
        query = "SELECT data FROM spans WHERE trace = ? ORDER BY rowid"
        for (data,) in self._database.execute(query, (number,)):
            span_id, parent_id, start_ns, end_ns, written, details = marshal.loads(data)
            span = Span(self._shapes.read(written), _details(*details), start_ns, end_ns, parent_id)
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
            store = Store(database, extra)
            store.fill(spans)
            yield store
    except sqlite3.OperationalError as error:
        raise StoreError(f"cannot sort spans in a temporary file ({error}); set TMPDIR") from None


def _compact(span_id: str) -> int | str:
    """An integer takes half the memory of its digits."""
    try:
        return int(span_id, 16)
    except ValueError:
        return span_id


def _time(nanoseconds: int) -> int:
    return nanoseconds if 0 < nanoseconds < 2**63 else 0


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
