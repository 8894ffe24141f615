"""The recorder, for runtimes that name their steps by id. It decides what disorder among events means.

| Event                                  | Result                                                      |
|----------------------------------------|-------------------------------------------------------------|
| a second start, while its run is open  | ignored; once the run has ended the id is free again        |
| a second finish                        | ignored, but after a forced end it is the late result       |
| a finish before its start              | waits for the start                                         |
| a finish whose start never comes       | a failure becomes an inferred tool step; others are dropped |
| a start whose parent is unknown        | a step at the top                                           |
| a start whose parent has ended         | stays under that parent                                     |
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from ..conventions import attributes as attr
from ..core import guard
from ..core.content import captured
from ..core.events import Finished, Started
from ..core.outcomes import FAILURES, ForcedEnd, Kind, Outcome, lost, read_outcome, verdict_for
from ..core.results import verdict_of_result
from ..core.steps import Attributes
from .identity import run_attributes
from .step import TrackedStep
from .tracker import Tracker, live

# How many ended steps and early finishes are kept to recognise their other halves.
_REMEMBERED = 4096


class Recorder:
    """Turns `Started` and `Finished` events into steps. Safe to call from any thread."""

    def __init__(self) -> None:
        self._tracker: Tracker = live
        # Where steps with no parent start; None means wherever `record` is called.
        self._context: Context | None = None
        self._lock = threading.RLock()
        self._steps: dict[Hashable, TrackedStep] = {}
        self._early: OrderedDict[Hashable, Finished] = OrderedDict()
        self._prune_at = 2 * _REMEMBERED

    def record(self, event: Started | Finished) -> None:
        if not isinstance(event, (Started, Finished)):
            raise TypeError(f"record() takes a Started or a Finished, not {type(event).__name__}")
        try:
            with self._lock:
                if isinstance(event, Started):
                    self._start(event)
                else:
                    self._finish(event)
        except Exception as error:
            guard.internal_error("the recorder", error)

    def close(self) -> None:
        """The stream is over: what is still open ends as `unknown`."""
        with self._lock:
            while self._early:
                self._give_up_on_start()
            for step in reversed(list(self._steps.values())):
                orphaned = step.parent is not None and step.parent.verdict is not None
                self._tracker.finish(
                    step, lost(ForcedEnd.PARENT_ENDED if orphaned else ForcedEnd.STREAM_ENDED)
                )
            self._steps.clear()

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, event: Started, *, inferred: bool = False) -> None:
        known = self._steps.get(event.id)
        if known is not None and self._in_open_run(known):
            return
        attributes: Attributes = {
            attr.CALL_ID: event.call_id,
            **run_attributes(event.conversation_id, event.user_id, event.tags, event.metadata),
            attr.TARGET: event.target,
            attr.DETACHED: event.detached or None,
            attr.INFERRED: inferred or None,
        }
        parent = self._steps.get(event.parent_id)
        context = otel_context.get_current() if self._context is None else self._context
        self._steps.pop(event.id, None)
        self._steps[event.id] = self._tracker.start(
            Kind(event.kind),
            event.name,
            parent,
            attributes,
            captured(event.input) if event.kind is Kind.MODEL else event.input,
            time_ns=_time(event.time_ns),
            # The event names its parent, so the step that the caller happens to be in must not.
            context=context if parent is None else Context(),
        )
        if (early := self._early.pop(event.id, None)) is not None:
            self._finish(early)
        if len(self._steps) >= self._prune_at:
            self._prune()

    def _finish(self, event: Finished) -> None:
        step = self._steps.get(event.id)
        if step is None:
            self._early.setdefault(event.id, event)
            if len(self._early) > _REMEMBERED:
                self._give_up_on_start()
            return
        if step.verdict is None or step.awaits_result:
            step.set_output(event.output)
            step.describe({attr.INPUT_TOKENS: event.input_tokens, attr.OUTPUT_TOKENS: event.output_tokens})
        verdict = verdict_for(read_outcome(event.outcome), event.reason, event.error_type)
        if step.kind is Kind.TOOL and verdict.outcome is Outcome.SUCCESS and event.output is not None:
            verdict = verdict_of_result(step.name, event.output)
        self._tracker.finish(step, verdict, _time(event.time_ns))

    def _give_up_on_start(self) -> None:
        event = self._early.popitem(last=False)[1]
        if read_outcome(event.outcome) in FAILURES:
            self._start(Started(event.id, Kind.TOOL, "unknown", time_ns=event.time_ns), inferred=True)
            self._finish(event)

    def _in_open_run(self, step: TrackedStep | None) -> bool:
        while step is not None and step.verdict is not None:
            step = None if step.kind is Kind.RUN else step.parent
        return step is not None

    def _prune(self) -> None:
        ended = [key for key, step in self._steps.items() if step.registry is None]
        for key in ended[:-_REMEMBERED]:
            del self._steps[key]
        self._prune_at = len(self._steps) + max(_REMEMBERED, len(self._steps))


def recorder_on(tracker: Tracker, context: Context) -> Recorder:
    """A recorder for a stream, which has a clock and a context of its own."""
    recorder = Recorder()
    recorder._tracker, recorder._context = tracker, context
    return recorder


def _time(time_ns: object) -> int | None:
    """A time that OTLP cannot encode would cost its whole batch."""
    if time_ns is None:
        return None
    if isinstance(time_ns, (int, float)) and 0 < time_ns < 2**63:
        return int(time_ns)
    guard.warn_once("truespan: an event's time_ns is not nanoseconds since 1970; the present time is used")
    return None
