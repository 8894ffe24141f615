"""`flush()` and `deadline()`, for platforms that freeze or kill a process without a signal."""

from __future__ import annotations

import threading
import time
import weakref
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor, TracerProvider

from ..core import guard
from ..core.outcomes import ForcedEnd, Outcome, Verdict
from ..repair.processor import repairer_of
from ..runtime import ambient
from ..spans import sdk
from .installation import current_provider, installation

_FLUSH_SECONDS = 5.0
_TIMED_OUT = Verdict(Outcome.CANCELLED, "still running at the deadline", "timeout", ForcedEnd.SHUTDOWN)

# For each deadline that the running code is inside of, the spans that have started there.
_started: ContextVar[tuple[weakref.WeakSet[Span], ...]] = ContextVar("truespan-deadlines", default=())


def flush(timeout: float = _FLUSH_SECONDS) -> bool:
    """Export the spans that have ended, and `configure()`'s metrics, waiting at most `timeout` seconds.

    False means that some are still unsent, or that some were dropped since the last flush.
    """
    _check_seconds("timeout", timeout)
    provider = current_provider()
    limit = time.monotonic() + timeout
    results: list[bool] = []
    if (repairer := repairer_of(provider)) is not None:
        repairer.release_held()

    def flush_one(processor: SpanProcessor) -> None:
        try:
            results.append(processor.force_flush(int(timeout * 1000)) is not False)
        except Exception as error:
            guard.foreign_error("a span processor", error)

    # Each on a thread of its own, since the SDK's processors ignore their timeout.
    each: list[Any] = list(sdk.processors_of(provider))
    if not each and hasattr(provider, "force_flush"):
        each.append(provider)
    if installation.meter_provider is not None:
        each.append(installation.meter_provider)
    threads = [threading.Thread(target=flush_one, args=(one,), daemon=True) for one in each]
    for thread in threads:
        try:
            thread.start()
        except RuntimeError:  # the interpreter is exiting
            thread.run()
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join(max(limit - time.monotonic(), 0))
    return results.count(True) == len(threads)


class Deadline:
    """What `deadline()` returns. After the block, `flushed` is what `flush()` said."""

    def __init__(self, seconds: float, margin: float) -> None:
        self.flushed = False
        self._seconds = seconds
        self._margin = min(margin, seconds / 2)

    def __enter__(self) -> Deadline:
        provider = current_provider()
        if isinstance(provider, TracerProvider) and _span_collector not in sdk.processors_of(provider):
            provider.add_span_processor(_span_collector)
        spans: weakref.WeakSet[Span] = weakref.WeakSet()
        if isinstance(enclosing := trace.get_current_span(), Span):
            spans.add(enclosing)
        self._ends_at = time.monotonic() + self._seconds
        self._token = _started.set((*_started.get(), spans))
        self._timer = threading.Timer(self._seconds - self._margin, self._expire, (provider, spans))
        self._timer.daemon = True
        try:
            self._timer.start()
        except RuntimeError as error:
            guard.internal_error("deadline", error)
        return self

    def __exit__(self, *_: object) -> None:
        self.flushed = flush(self._leave())

    async def __aenter__(self) -> Deadline:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        import asyncio  # slow to load, and loaded already by whoever gets here

        self.flushed = await asyncio.to_thread(flush, self._leave())

    def _leave(self) -> float:
        """Returns the time for the flush, which must not itself make the function miss its deadline."""
        self._timer.cancel()
        ambient.restore(self._token)
        left = self._ends_at - time.monotonic()
        return min(left / 2 if left > 0 else self._margin, _FLUSH_SECONDS)

    def _expire(self, provider: object, spans: weakref.WeakSet[Span]) -> None:
        try:
            if (repairer := repairer_of(provider)) is not None:
                repairer.end_open_spans(_TIMED_OUT, spans)
            flush(self._margin)
        except Exception as error:
            guard.internal_error("deadline", error)


def deadline(seconds: float, *, margin: float = 1.0) -> Deadline:
    """A block that the platform will stop in `seconds`. Leaving it flushes. The code is never interrupted.

    `margin` seconds before the deadline, the spans still open in it are exported as `cancelled`.
    """
    _check_seconds("margin", margin)
    # A deadline that is worked out from a clock can have passed already.
    _check_seconds("seconds", abs(seconds) if isinstance(seconds, (int, float)) else seconds)
    return Deadline(max(seconds, 0), margin)


def _check_seconds(name: str, value: object) -> None:
    if not isinstance(value, (int, float)) or not 0 <= value <= threading.TIMEOUT_MAX:
        raise ValueError(f"{name} must be a number of seconds, not {value!r}")


class _SpanCollector(SpanProcessor):
    """Tells each deadline of the spans that start inside it."""

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        for spans in _started.get():
            spans.add(span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return True


_span_collector = _SpanCollector()
