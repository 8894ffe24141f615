"""Gives each record of a stream to the reader of its format, and reports those that no reader can use."""

from __future__ import annotations

import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..core import guard
from ..core.outcomes import ForcedEnd, lost
from ..core.steps import MAX_DEPTH
from ..core.text import name_of
from ..files import lookalikes
from ..files.held_reports import HeldReports
from ..files.records import InputError, read_records
from ..files.source import BeforeRead
from . import formats
from .langchain import TOKEN
from .langgraph_server import NOTHING, ServerParts
from .reader import BadEvent, BadField, Event, Reader, UnknownType
from .timing import Clock, StreamTracker

_MAX_NAMED_TYPES = 10


def context_of(traceparent: str) -> Context:
    context = TraceContextTextMapPropagator().extract({"traceparent": traceparent}, Context())
    if not trace.get_current_span(context).get_span_context().is_valid:
        raise ValueError(
            f"the traceparent {traceparent!r} is not valid; "
            "it must be 00-<32 hex digits>-<16 hex digits>-<2 hex digits>, in lower case"
        )
    return context


class Translator:
    """Each record's format is detected anew, so a JSON log line at the top cannot pick the wrong format."""

    def __init__(
        self,
        name: str,
        report: Callable[[str], None],
        provider: TracerProvider | None,
        context: Context,
        clock: Clock,
        *,
        unit: str = "line",
        run_name: str | None = None,
    ) -> None:
        self._name, self._unit, self._report = name, unit, report
        self._tracker = StreamTracker(provider, clock, context, run_name)
        self._parts = ServerParts()
        self._readers: dict[type[Reader], Reader] = {}
        self._reader: Reader | None = None
        # For each unknown type: how many there were, and where the first was.
        self._unknown: dict[str, list[int]] = {}
        self._reports = HeldReports(report)
        self._lookalike: str | None = None
        self.events = 0

    def open(
        self, path: str, progress: BeforeRead | None = None, decode: Callable[[str], Any] = json.loads
    ) -> Iterator[tuple[int, Any]]:
        """A file's or a pipe's records, from its first event on. Raises `InputError` if it has none."""

        def before_read(file: io.BufferedReader, done: int) -> None:
            self._tracker.clock.listen_for_pause(file)
            if progress is not None:
                progress(file, done)

        records = read_records(
            path, self._reports.add, before_read=before_read, unread=TOKEN, keeps_names=True, decode=decode
        )
        for number, part in records:
            record = self._parts.event_in(part)
            if _is_event(record):
                self._lookalike = None
                return itertools.chain([(number, record)], records)
            self.read([(number, record)])
        self.raise_if_no_events()
        return records

    def read(self, records: Iterable[tuple[int, Any]]) -> None:
        """Raises `InputError` at the first event past the limit on depth."""
        reader = self._reader
        for number, part in records:
            if (record := self._parts.event_in(part)) is NOTHING:
                continue
            try:
                if not isinstance(record, dict):
                    raise BadEvent("not an event")
                if reader is None or not reader.recognises(record):
                    reader = self._reader = self._reader_of(record)
                reader.read(record)
            except BadField as error:
                self._reports.add(f"{self._name} {self._unit} {number}: {error}")
            except Exception as error:
                self._skip(number, record, error)
                continue
            self.events += 1
            if self.events == 1:
                self._reports.release()
            if self._tracker.is_too_deep:
                raise InputError(
                    f"{self._name} {self._unit} {number}: steps are nested over {MAX_DEPTH:,} deep; "
                    "the rest is not read"
                )

    def close(self) -> None:
        """End every step. Calling it again is harmless."""
        readers, self._readers, self._reader = self._readers, {}, None
        for reader in readers.values():
            reader.close()
        self._tracker.close(lost(ForcedEnd.STREAM_ENDED))  # what started after its run had ended
        if self._unknown and self.events:
            self._report(self._unknown_types())
            self._unknown = {}

    def raise_if_no_events(self) -> None:
        if self.events:
            return
        lookalike = self._parts.refusal() or self._lookalike
        if lookalike is None:  # events of a known format, none of them of any use
            self._reports.release()
            if self._unknown:
                self._report(self._unknown_types())
            raise InputError(f"{self._name}: holds no event that can be used")
        raise InputError(f"{self._name}: looks like {lookalike}; expected {formats.EXPECTED}")

    def _reader_of(self, record: Event) -> Reader:
        for kind in formats.READERS:
            if kind.recognises(record):
                if kind not in self._readers:
                    self._readers[kind] = kind(self._tracker)
                return self._readers[kind]
        raise BadEvent("not an event")

    def _skip(self, number: int, record: object, error: Exception) -> None:
        if self._lookalike is None and not self._readers:
            self._lookalike = _lookalike(record)
        if isinstance(error, UnknownType):
            name = name_of(error)
            if name not in self._unknown and len(self._unknown) >= _MAX_NAMED_TYPES:
                name = "others"
            self._unknown.setdefault(name, [0, number])[0] += 1
            return
        if not isinstance(error, BadEvent):
            # Some field deep inside has a shape that its format never gives it.
            if guard.strict is not None:
                guard.strict.append(error)
            error = BadEvent(f"a field of this event has the wrong type ({type(error).__name__})")
        self._reports.add(f"{self._name} {self._unit} {number}: {error}; skipped")

    def _unknown_types(self) -> str:
        total = sum(count for count, _ in self._unknown.values())
        types = ", ".join(
            f"{name} ({count}, first at {self._unit} {first})"
            for name, (count, first) in self._unknown.items()
        )
        return f"{self._name}: skipped {total} event{'s' * (total != 1)} of unknown type: {types}"


def _is_event(record: object) -> bool:
    return isinstance(record, dict) and any(kind.recognises(record) for kind in formats.READERS)


def _lookalike(record: object) -> str:
    """What an input that begins with this record, and holds no event, seems to be."""
    if not isinstance(record, dict) or not record:
        return "JSON that holds no objects with keys"
    if any(isinstance(value, list) and value and _is_event(value[0]) for value in record.values()):
        return "events wrapped in an object (pass the array alone)"
    keys = ", ".join(str(key)[:40] for key in list(record)[:6])
    return lookalikes.kind_of_record(record) or f"JSON objects with the keys {keys}"
