"""Plays recorded steps through a tracker, so that the rules for answers and retries are the live ones."""

from __future__ import annotations

import contextvars
from typing import Any

from opentelemetry.trace import NoOpTracerProvider

from ..conventions import attributes as attr
from ..conventions.dialects import FailedCall
from ..conventions.recognition import Identity
from ..core.answers import NO_ANSWER
from ..core.outcomes import AGENTS, Kind
from ..core.steps import Listener
from ..repair import rounds
from ..repair.identities import assume_answer, take_identity
from ..runtime.step import TrackedStep
from ..runtime.tracker import Tracker
from .spans import Shape, Span, printable_id


def replay(spans: list[Span], repeats: dict[Span, Span]) -> tuple[list[Span], list[Span]]:
    """Complete the spans that truespan has not judged. Returns those that failed only now, and new steps."""
    player = _Player(repeats)
    # In an empty context, or a turn that is watching would hear of these steps.
    contextvars.Context().run(player.play, spans)
    return player.unanswered, player.inferred


class _Player(Listener):
    """Each step ends before its parent does, whatever the clocks say, so none is ended by force."""

    def __init__(self, repeats: dict[Span, Span]) -> None:
        self.unanswered: list[Span] = []
        self.inferred: list[Span] = []
        self._repeats = repeats
        self._spans: dict[TrackedStep, Span] = {}
        self._now = 0
        self._tracker = Tracker(NoOpTracerProvider(), lambda: self._now)
        self._tracker.listeners = (self,)

    def play(self, spans: list[Span]) -> None:
        children: dict[Span | None, list[Span]] = {}
        for span in reversed(spans):
            children.setdefault(span.parent if isinstance(span.parent, Span) else None, []).append(span)
        # The open spans, each with the nearest step.
        path: list[tuple[Span | None, TrackedStep | None]] = [(None, None)]
        while path:
            parent, step = path[-1]
            if waiting := children.get(parent):
                child = waiting.pop()
                path.append((child, step if child.identity is None else self._start(child, step)))
                continue
            path.pop()
            if parent is not None and parent.identity is not None and step is not None:
                self._end(parent, step)

    def started(self, step: Any) -> None:
        if step in self._spans:
            return
        above = self._spans.get(step.parent)
        name, target = printable_id(step.name) or "", printable_id(step.attribute(attr.TARGET))
        shape = Shape(step.kind, name, target=target, identity=Identity(step.kind, name, attr.SCOPE))
        span = Span.inferred(shape, step.start_ns, above)
        step.name = name
        if above is not None:
            span.parent_id = above.parent_id if above.kind is Kind.PLUMBING else above
            span.parent_id = self._repeats.get(above, span.parent_id)
        self._spans[step] = span
        self.inferred.append(span)

    def ended(self, step: Any) -> None:
        span = self._spans.pop(step)
        if span.identity.is_judged or not step.is_counted:
            return
        if step.verdict.failed and not span.verdict.failed:
            self.unanswered.append(span)
        if span.parent_id is not None and span.parent_id.target == span.name:
            span.parent_id.target = step.name
        span.name, span.verdict = step.name, step.verdict
        if (task := step.attribute(attr.TASK)) is not None:
            span.details = span.details._replace(task=task)

    def _start(self, span: Span, parent: TrackedStep | None) -> TrackedStep:
        identity, self._now = span.identity, span.start_ns
        target = None if identity.is_judged else span.shape.target
        step = self._tracker.new_step(Kind.PLUMBING, span.name, parent, {attr.TARGET: target}, span.start_ns)
        is_counted = span.kind is not Kind.PLUMBING and span not in self._repeats
        take_identity(step, identity, span.kind, is_counted=is_counted)
        step.task = span.details.input
        self._spans[step] = span
        rounds.started(step, identity)
        self._tracker.begin(step)
        return step

    def _end(self, span: Span, step: TrackedStep) -> None:
        self._now = span.time_ns
        if span.identity.is_judged:
            step.answered()
        assume_answer(step)
        wrapper = step.owner() if span in self._repeats and span.kind in AGENTS else None
        if wrapper is not None and span.verdict.is_error:
            wrapper.gave_up(span.verdict)
        calls = [FailedCall(*fields) for fields in span.details.failed_calls]
        verdict = (
            span.verdict
            if span.identity.is_judged
            else rounds.ending(step, span.identity, calls, span.verdict)
        )
        carrier = span.parent_id
        if step.unanswered is NO_ANSWER and step.kind in AGENTS and carrier and carrier.identity.is_blank:
            step.out_of_budget("it stopped after its tools had run, with no answer")
        step.finish(verdict)
