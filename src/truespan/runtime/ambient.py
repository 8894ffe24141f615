"""What the running code is inside of: a step, and whoever watches it.

The step rides in the OpenTelemetry context, so whatever carries spans to another thread carries it too.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar, Token
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Protocol

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context

from ..core import settings
from ..core.outcomes import INTERRUPTED, UNEXPLAINED, Kind, Outcome, Verdict
from ..core.steps import Listener
from ..spans.step import JOURNALS, TAG
from .step import History, TrackedStep

# The keys under which the running step and the current span ride in a context.
STEP = otel_context.create_key("truespan-step")
(SPAN,) = trace.set_span_in_context(trace.INVALID_SPAN, Context())


def _context_variable() -> Any:
    """Where the API keeps the context, as its own token shows. A stream switches context for each token."""
    token = otel_context.attach(otel_context.get_current())
    otel_context.detach(token)
    if isinstance(token, Token):
        return token.var
    return SimpleNamespace(get=otel_context.get_current, set=otel_context.attach, reset=otel_context.detach)


CONTEXT: ContextVar[Context] = _context_variable()


class Watcher(Listener, Protocol):
    # False once its block has been left. It then hears only of work that was already under way.
    is_watching: bool
    # Shared by its outermost steps, so that one agent can retry another's work.
    history: History


class CanLeave(Protocol):
    """A `scopes.Reader`."""

    @property
    def has_left(self) -> bool: ...


@dataclass
class Claim:
    step: TrackedStep | None
    scope: str = ""
    # What the latest span became, if it did not become that step's.
    plumbing: TrackedStep | None = None
    # The live span that became the step's.
    span: Any = None


# Listeners for the steps that start in this context, and for all their descendants.
watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("truespan-watchers", default=())
# Once this reader has left, a step that is cancelled in this context is `interrupted`.
reader: ContextVar[CanLeave | None] = ContextVar("truespan-reader", default=None)
claim: ContextVar[Claim | None] = ContextVar("truespan-claim", default=None)


@contextlib.contextmanager
def standing_for(step: TrackedStep | None, scope: str = "") -> Iterator[Claim]:
    """Other libraries' spans that start in this block stand for this step; with None, they are plumbing.

    With a `scope`, that holds only for the spans of that instrumentation scope.
    """
    made = Claim(step, scope)
    token = claim.set(made)
    try:
        yield made
    finally:
        restore(token)
        if step is not None and step.kind is Kind.DELEGATION and not (step.span or step.borrowed.span):
            for journal in list(JOURNALS):
                journal.on_spanless(step)


def as_the_reader_sees(verdict: Verdict) -> Verdict:
    """A cancellation with no other cause is no failure once the reader has left."""
    is_unexplained = verdict.outcome is Outcome.CANCELLED and verdict.reason == UNEXPLAINED
    has_left = is_unexplained and (current := reader.get()) is not None and current.has_left
    return INTERRUPTED if has_left else verdict


def current_step(context: Context | None = None) -> TrackedStep | None:
    """The innermost step, written or observed."""
    if context is None:
        context = CONTEXT.get()
    step: Any = context.get(STEP)
    span: Any = context.get(SPAN)
    if step is not None and step.span is not None:
        if span is step.span:
            return step  # type: ignore[no-any-return]
        if (
            trace.get_current_span(context).get_span_context().trace_id
            != step.span.get_span_context().trace_id
        ):
            step = None  # the application began a trace of its own
    return nearer(step, step_of(span))


def keeps_content() -> bool:
    """For a step that is about to start here. Encoding a prompt is the largest cost of a model call."""
    return settings.current.capture_content and ((step := current_step()) is None or step.keeps_content())


def step_of(span: Any) -> TrackedStep | None:
    """The step that a live span is, or is inside of. Only a span that the processor has seen knows."""
    node = getattr(span, TAG, None)
    return None if node is None else node.nearest_step()


def nearer(step: TrackedStep | None, other: TrackedStep | None) -> TrackedStep | None:
    return other if other is not None and (step is None or other.is_within(step)) else step


def context_inside(step: TrackedStep, context: Context | None = None) -> Context:
    """The context for code that runs as part of a step."""
    values = {**(CONTEXT.get() if context is None else context), STEP: step}
    if (span := step.span or step.borrowed.stand_in) is not None:
        values[SPAN] = span
    return Context(values)


def task_id() -> int | None:
    """Of the running asyncio task. A program that has not loaded asyncio has none, and is spared the load."""
    asyncio = sys.modules.get("asyncio")
    try:
        return None if asyncio is None else id(asyncio.current_task())
    except RuntimeError:  # no loop is running
        return None


def restore(token: object) -> None:
    """Undo an `attach` or a `ContextVar.set`.

    An abandoned generator is finalised in some other context, which has nothing to undo. `detach` would
    log an error there.
    """
    if isinstance(token, Token):
        try:
            token.var.reset(token)
        except ValueError:
            pass
    else:
        otel_context.detach(token)  # type: ignore[arg-type]
