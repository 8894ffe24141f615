"""Sorts spans that come in any order into traces, in a temporary file, so that memory holds one trace."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import marshal
import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..conventions import attributes as attr
from ..conventions.dialects import ROLE_KEYS, traceloop
from ..conventions.span_record import SpanRecord
from ..conventions.verdicts import NAMES
from .ordering import in_order
from .spans import Details, Shape, Span, details_of, shape_of

# In place of a parent that is not in the file.
MISSING: Any = object()

# A span that truespan has judged states its shape in these attributes, its name and its status.
_STATED = {
    *ROLE_KEYS,
    *NAMES,
    *(attr.AGENT_NAME, attr.REQUEST_MODEL, attr.NODE_NAME, "gen_ai.workflow.name", "mcp.method.name"),
    *(attr.OUTCOME, attr.ERROR_TYPE, attr.FORCED_END, attr.RECORD, attr.DETACHED),
    *(attr.TARGET, attr.TRANSFER_TARGET, attr.HAS_UNRECOVERED_DELEGATION, traceloop.STATUS),
}
_MAX_SHAPES = 4096
_MAX_SCOPES = 100
# The spans of one trace among this many are one row in the file.
_BATCH = 2000
_TOO_LATE = 2**63
_details = functools.lru_cache(maxsize=1024)(Details)

# Gives what a command keeps of each span besides its shape: a value that can be hashed and pickled.
Extra = Callable[[SpanRecord, Shape], object]


class StoreError(Exception):
    pass


class _Shapes:
    """Gives the first shapes a number, which stands for them in the file. Later ones are written whole."""

    def __init__(self, extra: Extra) -> None:
        self._extra = extra
        self.scopes: dict[str, None] = {}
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
        stated = [item for item in span.attributes.items() if item[0] in _STATED]
        key = span.scope, span.name, span.status, span.status_message, span.parent_is_remote, *stated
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
        shape = shape_of(span)
        if (extra := self._extra(span, shape)) is not None:
            shape = Shape(*shape[:-1], extra)
        if len(self.scopes) < _MAX_SCOPES:
            self.scopes[span.scope] = None
        number = self._numbers.get(shape)
        if number is None:
            if len(self._listed) >= _MAX_SHAPES:
                return shape, pickle.dumps(shape)
            number = self._numbers[shape] = len(self._listed)
            self._listed.append(shape)
        return shape, number


class Store:
    def __init__(self, database: sqlite3.Connection, extra: Extra) -> None:
        self._database, self._shapes = database, _Shapes(extra)
        self.span_count = 0

    @property
    def scopes(self) -> list[str]:
        """The instrumentation scopes of the spans."""
        return list(self._shapes.scopes)

    def fill(self, spans: Iterable[SpanRecord]) -> None:
        self._database.execute("CREATE TABLE batches (trace BLOB, spans BLOB)")
        spans = iter(spans)
        while batches := self._by_trace(itertools.islice(spans, _BATCH)):
            rows = ((_encoded(trace_id), marshal.dumps(batch)) for trace_id, batch in batches.items())
            self._database.executemany("INSERT INTO batches VALUES (?, ?)", rows)
        self._database.execute("CREATE INDEX by_trace ON batches (trace)")

    def _by_trace(self, spans: Iterable[SpanRecord]) -> dict[str, list[tuple[Any, ...]]]:
        batches: dict[str, list[tuple[Any, ...]]] = collections.defaultdict(list)
        for span in spans:
            shape, written = self._shapes.of(span)
            # A time that is negative or too large is not known.
            start_ns = span.start_ns if 0 < span.start_ns < _TOO_LATE else 0
            end_ns = span.end_ns if 0 < span.end_ns < _TOO_LATE else 0
            # An id's hash takes half its memory. That of a root's empty parent is zero.
            span_id, parent_id = hash(span.span_id), hash(span.parent_id)
            fields = span_id, parent_id, start_ns, end_ns, written, details_of(span, shape)
            batches[span.trace_id].append(fields)
        self.span_count += sum(map(len, batches.values()))
        return batches

    def traces(self) -> Iterator[tuple[str, list[Span]]]:
        """Each trace with its id, in the order in which they first appear."""
        for (encoded,) in self._database.execute(
            "SELECT trace FROM batches GROUP BY trace ORDER BY min(rowid)"
        ):
            trace_id = encoded.decode("utf-8", "surrogatepass")
            yield trace_id, self.trace(trace_id)

    def trace(self, trace_id: str) -> list[Span]:
        """Each id once, in the order of their starts, with parents before children."""
        by_id: dict[object, Span] = {}
        query = "SELECT spans FROM batches WHERE trace = ? ORDER BY rowid"
        for (batch,) in self._database.execute(query, (_encoded(trace_id),)):
            for span_id, parent_id, start_ns, end_ns, written, details in marshal.loads(batch):
                span = Span(self._shapes.read(written), _details(*details), start_ns, end_ns, parent_id)
                first = by_id.setdefault(span_id, span)
                if first is not span and _weight(span) > _weight(first):
                    by_id[span_id] = span
        for span in by_id.values():
            span.parent = by_id.get(span.parent, MISSING) if span.parent else None
        spans = list(by_id.values())
        del by_id
        return in_order(spans)


@contextlib.contextmanager
def stored(spans: Iterable[SpanRecord], extra: Extra = lambda span, shape: None) -> Iterator[Store]:
    try:
        # With no name, SQLite makes a private file, and only once its cache is full.
        with contextlib.closing(sqlite3.connect("")) as database:
            store = Store(database, extra)
            store.fill(spans)
            yield store
    except sqlite3.OperationalError as error:
        raise StoreError(f"cannot sort spans in a temporary file ({error}); set TMPDIR") from None


def _encoded(trace_id: str) -> bytes:
    return trace_id.encode("utf-8", "surrogatepass")


def _weight(span: Span) -> tuple[bool, bool]:
    """Of two spans with one id, a failure is kept, or else the one with an outcome."""
    return span.verdict.failed, span.outcome != "unknown"
