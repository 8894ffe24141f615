"""What every adapter talks to: a ledger, joined to a clock, the ambient context and the span writer."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import StatusCode, TracerProvider

from ..core import settings, timer
from ..core.content import captured
from ..core.forks import after_fork
from ..core.ledger import MAX_AGE_SECONDS, Ledger
from ..core.outcomes import Kind, Outcome, Verdict, failure
from ..core.steps import Facts, Listener, Step
from ..core.text import name_of, text_of
from ..spans.current import current
from ..spans.writer import SpanWriter
from . import ambient

# How long a cancelled step waits for its cause. A dying run unwinds in milliseconds.
HOLD_SECONDS = 0.5
_SWEEP_SECONDS = 60.0


class Tracker:
    """With a `clock`, the steps are recorded ones: wall time neither releases nor expires them."""

    def __init__(
        self, provider: TracerProvider | None = None, clock: Callable[[], int] | None = None
    ) -> None:
        self.ledger = Ledger()
        self.writer = SpanWriter(provider, self.finish)
        self.now = clock or time.time_ns
        self._is_live = clock is None
        self._listeners: tuple[Listener, ...] = (self.writer,)
        self._stop_sweeping()
        after_fork(self._stop_sweeping)

    def start(
        self,
        kind: Kind | None,
        name: object,
        parent: Step | None = None,
        facts: Facts | None = None,
        input: str | None = None,
        *,
        time_ns: int | None = None,
        context: Context | None = None,
    ) -> Step:
        """Start a step under `parent`, or under the ambient step where that is nearer.

        A `kind` of None is an agent: a run if it is outermost, else a delegation. `input` is captured text.
        A `context` stands in for the current one.
        """
        if context is None:
            context = current.get()
        inside = ambient.current_step(context)
        if inside is not parent:
            if parent is None or (inside is not None and inside.is_within(parent)):
                parent = inside
            elif parent.span is not None:
                context = trace.set_span_in_context(parent.span, context)
        if kind is None:
            kind = Kind.RUN if parent is None else Kind.DELEGATION
        if facts is None:
            facts = {}
        listeners = self._listeners
        watchers = ambient.watchers.get()
        if parent is not None:
            if facts.get("conversation_id") is None and "conversation_id" in parent.facts:
                facts["conversation_id"] = parent.facts["conversation_id"]
            watchers += parent.listeners[1:]
        if watchers:
            listeners += tuple(dict.fromkeys(watchers))
        start_ns = self.now() if time_ns is None else time_ns
        step = Step(kind, name_of(name), parent, start_ns, listeners, facts, input, context)
        self.ledger.start(step)
        if self._is_live and not self._sweeping:
            self._sweep_later()
        return step

    def finish(self, step: Step, verdict: Verdict, time_ns: int | None = None) -> None:
        if verdict.outcome is Outcome.SUCCESS and step.verdict is None:
            # Code inside the step may have marked the current span itself.
            status = getattr(step.span, "status", None)
            if status is not None and status.status_code is StatusCode.ERROR:
                verdict = failure(status.description)
        held = self.ledger.finish(step, verdict, self.now() if time_ns is None else time_ns)
        if held and self._is_live:
            timer.call_later(HOLD_SECONDS, partial(self.ledger.release, step))

    def close(self, verdict: Verdict) -> None:
        """Force every open step to end so."""
        self.ledger.close(verdict, self.now())

    def _stop_sweeping(self) -> None:
        self._sweeping = False

    def _sweep_later(self) -> None:
        self._sweeping = True
        timer.call_weakly(_SWEEP_SECONDS, self._sweep)

    def _sweep(self) -> None:
        self._sweeping = False
        now = self.now()
        self.ledger.expire(now - int(MAX_AGE_SECONDS * 1e9), now)
        if len(self.ledger):
            self._sweep_later()


def set_output(step: Step, output: object) -> None:
    """Measure a step's output, and keep it if capture is on."""
    if output is not None:
        text = output if type(output) is str else text_of(output)
        step.output_size = len(text)
        if settings.current.capture_content:
            step.output = captured(text)


# The steps of this process.
live = Tracker()
