"""A step, with the spans that stand for it."""

from __future__ import annotations

import weakref
from enum import Enum, auto
from typing import Any, Protocol

from opentelemetry.context import Context
from opentelemetry.trace import Link, Span

from ..core.steps import Step

# The attribute under which a live span holds its node, which knows the span's step.
TAG = "_truespan"
# The journals, which must hear of a held span, and of a delegation that got no span.
JOURNALS: weakref.WeakSet[Any] = weakref.WeakSet()


class Writes(Enum):
    """When we write a step's span. Another library's span that starts for the step gets its outcome."""

    ALWAYS = auto()
    # At its end, if no other library's span came for it.
    IF_NONE_CAME = auto()
    # At its end, if it failed and no other library's span can say so.
    IF_FAILED = auto()
    # An observed step: another library's span starts it and ends it.
    NEVER = auto()


class Observed(Protocol):
    """Another library's span that stands for a step."""

    @property
    def is_open(self) -> bool: ...

    @property
    def is_held(self) -> bool: ...

    def step_ended(self, step: SpanStep) -> bool:
        """Give the span its step's outcome. False if it has gone out, and without that failure."""

    def move_to(self, step: Any) -> None:
        """Stand for another step from now on."""

    def repeat(self, step: Any) -> None:
        """Take this agent's status, as its second span."""

    def drop(self) -> None:
        """Never pass the span on."""

    def release(self) -> None:
        """Stop holding an ended span back for a verdict."""


class Borrowed:
    """All that a step knows of other libraries' spans. Change it only through `SpanStep.borrow`."""

    writes = Writes.ALWAYS
    # The spans that stand for the step, and the context of the latest.
    spans: tuple[Observed, ...] = ()
    span: Span | None = None
    # While our span waits for the step's end: the span of ours that is current in its place.
    stand_in: Span | None = None
    # Whether a span of the model's client, beneath ours, has this call's tokens.
    has_tokens_beneath = False
    # Whether that library records the conventions' metrics itself.
    library_has_metrics = False
    # For a chain: it is the run if it proves to be outermost and to hold work.
    may_be_run = False
    # For plumbing in a run that an integration follows: it is no parent of our steps.
    is_shadowed = False
    # For such plumbing around a graph, which that graph's step is about to adopt.
    wraps_graph = False


_NOTHING_BORROWED = Borrowed()


class SpanStep(Step):
    parent: SpanStep | None
    # The agent that makes this call, or that this agent works for.
    caller: str | None = None
    links: tuple[Link, ...] = ()
    # Our span; once that has ended, only its context.
    span: Span | None = None
    # Until our span starts: the context to start it in.
    context: Context | None = None
    borrowed = _NOTHING_BORROWED

    def borrow(self) -> Borrowed:
        """`borrowed`, to be changed. Until the first call, the step shares one with all others."""
        if self.borrowed is _NOTHING_BORROWED:
            self.borrowed = Borrowed()
        return self.borrowed

    def anchor(self) -> Span | None:
        """The span that this step's children go under."""
        step: SpanStep | None = self
        while step is not None:
            if (span := step.span or step.borrowed.span or step.borrowed.stand_in) is not None:
                return span
            step = step.parent
        return None
