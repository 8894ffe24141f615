"""`translate()`: a stream's events as steps, in a running program."""

from __future__ import annotations

import io
import json
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context
from opentelemetry.trace import TracerProvider

from ..core import guard
from ..core.text import escaped
from ..files import sse
from ..files.records import MAX_RECORD_BYTES
from ..files.source import InputError, input_name, is_pipe
from ..runtime.tracker import live
from .timing import PAUSE_SECONDS, Clock
from .translator import Translator, context_of

_LINE_END = re.compile(r"\r\n?|\n")
_MAX_PROBLEMS = 100


def translate(
    events: Iterable[object] | str | os.PathLike[str] | None = None,
    *,
    traceparent: str | None = None,
    tracer_provider: TracerProvider | None = None,
) -> Translation:
    """Turn a runtime's lifecycle events into steps, whatever their format.

    Given a path or an iterable, it reads to the end. Given neither, it returns a context manager to
    `feed`. The steps go under the current span, or under `traceparent`, and an enclosing `watch()` sees them.
    """
    if events is not None and (
        isinstance(events, (Mapping, bytes)) or not isinstance(events, (Iterable, os.PathLike))
    ):
        raise TypeError(
            f"translate() takes a path or an iterable of events, not {type(events).__name__}. For one event "
            "at a time, also in async code, use `with truespan.translate() as stream: stream.feed(event)`"
        )
    context = otel_context.get_current() if traceparent is None else context_of(traceparent)
    provider = tracer_provider or live.writer.provider
    if isinstance(events, (str, os.PathLike)):
        path = os.fspath(events)
        with Translation(provider, context, input_name(path), is_pipe(path), "line") as translation:
            translation._read_file(path)
        return translation
    is_recording = isinstance(events, Sized) or (isinstance(events, io.IOBase) and events.seekable())
    translation = Translation(provider, context, "the stream", not is_recording, "event")
    if events is not None:
        with translation:
            for event in events:
                translation.feed(event)
    return translation


class Translation:
    """One stream. `problems` holds the first hundred messages about what could not be read."""

    def __init__(
        self, provider: TracerProvider | None, context: Context, name: str, may_be_live: bool, unit: str
    ) -> None:
        self.problems: list[str] = []
        self._clock = Clock(may_be_live)
        self._translator = Translator(name, self._note, provider, context, self._clock, unit=unit)
        self._lock = threading.RLock()
        self._events = sse.EventReader(_parsed)
        self._count = 0
        self._fed_at = 0.0
        self._is_closed = self._is_refused = False

    def feed(self, event: object) -> None:
        """Take a dict, a model, a `StreamPart`, or whole lines of JSON or SSE. Never raises."""
        with guard.Guard("translating an event"), self._lock:
            if self._is_closed:
                guard.warn_once("truespan: an event was fed to a translation that is closed; ignored")
                return
            if self._count and time.monotonic() - self._fed_at > PAUSE_SECONDS:
                self._clock.note_pause()
            self._count += 1
            self._read(self._records(event))
            self._fed_at = time.monotonic()

    def close(self) -> None:
        """The stream is over: what is still open ends as `unknown`."""
        with guard.Guard("ending a translation"), self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            self._read(self._events.end())
            self._translator.close()
            try:
                if self._count:  # a file's fault has been raised
                    self._translator.raise_if_no_events()
            except InputError as error:
                self._note(str(error))

    def __enter__(self) -> Translation:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, records: Iterable[tuple[int, Any]]) -> None:
        try:
            if not self._is_refused:
                self._translator.read(records)
        except InputError as error:
            self._is_refused = True
            self._note(str(error))

    def _read_file(self, path: str) -> None:
        try:
            self._translator.read(self._translator.open(path))
            self._translator.raise_if_no_events()
        except InputError as error:
            raise ValueError(str(error)) from None

    def _note(self, message: str) -> None:
        if not self.problems:
            guard.logger.warning("truespan: %s", escaped(message))
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(message)

    def _records(self, event: Any) -> Iterator[tuple[int, Any]]:
        if isinstance(event, (bytes, bytearray)):
            event = event.decode("utf-8", "replace")
        if hasattr(event, "model_dump"):
            yield self._count, event.model_dump(mode="json", by_alias=True, exclude_none=True)
        elif not isinstance(event, str):
            yield self._count, event
        elif (whole := _parsed(text := event.lstrip("\ufeff"))) is not sse.DAMAGED:
            yield self._count, whole
        else:
            *lines, last = _LINE_END.split(text)
            for line in lines if lines and not last else [*lines, last]:
                is_field = sse.FIELD.match(line)
                if is_field:
                    yield from self._events.take(line, self._count)
                if not is_field or self._events.size > MAX_RECORD_BYTES:
                    yield from self._events.end()
                if not is_field and line.strip():
                    yield self._count, _parsed(line)


def _parsed(text: str, _place: int = 0) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return sse.DAMAGED
