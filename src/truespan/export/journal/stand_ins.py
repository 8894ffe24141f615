"""Gives the journal a span for a delegation that has none, so that a kill does not erase it.

Beside an instrumentation that skips an agent, we write that agent's span only once it has failed. A process
that is killed never gets there.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from ...conventions import attributes as attr
from ...core.outcomes import Verdict
from ...core.version import __version__
from ...spans.copies import child_context
from ...spans.step import TAG, SpanStep
from ...spans.writer import name_and_attributes

_SCOPE = InstrumentationScope(attr.SCOPE, __version__)


class StandIn:
    """Listens to one step. Only the journal ever sees its span."""

    def __init__(self, journal: SpanProcessor, step: SpanStep, parent: ReadableSpan) -> None:
        name, attributes = name_and_attributes(step)
        self._journal = journal
        self._span: Any = ReadableSpan(
            *(name, child_context(parent.context), parent.context, parent.resource, attributes),
            start_time=step.start_ns,
            instrumentation_scope=_SCOPE,
        )
        setattr(self._span, TAG, SimpleNamespace(step=step))

    def started(self, step: Any) -> None:
        self._journal.on_start(self._span)
        # First, so that the journal forgets this span before the step's real one is exported.
        step.listeners = (self, *step.listeners)
        if step.registry is None:  # another thread has just ended it
            self.ended(step)

    def ended(self, step: Any) -> None:
        self._journal.on_end(self._span)
        setattr(self._span, TAG, None)

    def late(self, step: Any, verdict: Verdict, time_ns: int) -> None:
        pass
