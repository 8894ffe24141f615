"""A backend shows only ended spans, so a step that hangs gets a small record in its trace.

The record goes under the deepest open step beneath which nothing has started or ended for
`still_running_after` seconds, and again each time that the quiet has doubled.
"""

from __future__ import annotations

import time
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from ..conventions import attributes as attr
from ..core import settings, timer
from ..core.forks import after_fork
from ..core.ledger import Ledger
from ..core.outcomes import Kind
from ..core.steps import Listener
from ..spans.writer import SpanWriter
from .step import TrackedStep

_NAME = f"{attr.SCOPE}.{attr.STILL_RUNNING}"
_MAX_ANCESTORS = 16


class StillRunning(Listener):
    """Listens to the ledger."""

    def __init__(self, ledger: Ledger, writer: SpanWriter) -> None:
        self._ledger = ledger
        self._writer = writer
        # For an open step: when a step beneath it last ended, and the records written since.
        self._quiet: dict[TrackedStep, tuple[int, int]] = {}
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        # The setting for which a look is scheduled, and that look's ticket.
        self._after: float | None = None
        self._ticket = object()

    def started(self, step: Any) -> None:
        if (after := settings.current.still_running_after) != self._after and after is not None:
            self._look_later(after, after)

    def ended(self, step: Any) -> None:
        self._quiet.pop(step, None)
        above = step.parent
        while above is not None and above.registry is None:
            above = above.parent
        if above is not None:
            self._note(above, step.end_ns, 0)

    def _note(self, step: TrackedStep, since_ns: int, records: int) -> None:
        self._quiet[step] = since_ns, records
        if step.registry is None:  # another thread has just ended it
            self._quiet.pop(step, None)

    def _look_later(self, seconds: float, after: float) -> None:
        self._after = after
        ticket = self._ticket = object()
        timer.call_later(seconds, lambda: ticket is self._ticket and self._look())

    def _look(self) -> bool:
        self._reset()
        after, now = settings.current.still_running_after, time.time_ns()
        steps: list[Any] = self._ledger.oldest()
        if after is None or not steps:
            return False
        wait = after
        for step in filter(_may_hang, steps):
            since_ns, records = self._quiet.get(step, (0, 0))
            quiet = (now - max(step.start_ns, since_ns)) / 1e9
            if quiet >= after * 2**records:
                self._write(step, quiet, now)
                while quiet >= after * 2**records:
                    records += 1
                self._note(step, since_ns, records)
            wait = min(wait, after * 2**records - quiet)
        self._look_later(max(wait, after / 10), after)
        return True

    def _write(self, step: TrackedStep, quiet: float, now: int) -> None:
        anchor = step.anchor()
        if anchor is None:
            return
        ancestors = []
        above = step.parent
        while above is not None:
            if above.is_counted or above.borrowed.may_be_run:
                ancestors.append(above.name)
            above = above.parent
        details = {
            "name": step.name,
            "kind": None if step.kind is Kind.PLUMBING else step.kind.value,
            "ancestors": ancestors[:_MAX_ANCESTORS][::-1],
            "seconds": round((now - step.start_ns) / 1e9, 3),
            "quiet_seconds": round(quiet, 3),
        }
        attributes: dict[str, Any] = {attr.RECORD: attr.STILL_RUNNING}
        attributes.update((attr.STILL_RUNNING_PREFIX + k, v) for k, v in details.items() if v is not None)
        context = trace.set_span_in_context(anchor, Context())
        self._writer.tracer.start_span(_NAME, context, attributes=attributes, start_time=now).end(now)


def _may_hang(step: TrackedStep) -> bool:
    if not step.listeners or any(not child.detached for child in list(step.children)):
        return False
    above: TrackedStep | None = step
    while above is not None:
        if above.detached or above.waits_for_person or above.verdict is not None:
            return False
        above = above.holder
    return True
