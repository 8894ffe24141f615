"""What the running code is inside of: a step, and whoever watches it.

The step rides in the OpenTelemetry context, so whatever carries spans to another thread carries it too.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar, Token

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context

from ..core.steps import Listener, Step
from ..spans.current import SPAN, STEP, current

# Listeners for the steps that start in this context, and for all their descendants.
watchers: ContextVar[tuple[Listener, ...]] = ContextVar("truespan-watchers", default=())


def current_step(context: Context) -> Step | None:
    step: Step | None = context.get(STEP)  # type: ignore[assignment]
    if step is not None and step.span is not None and context.get(SPAN) is not step.span:
        here = trace.get_current_span(context).get_span_context()
        if here.trace_id != step.span.get_span_context().trace_id:
            return None  # the application began a trace of its own
    return step


def context_inside(step: Step, context: Context | None = None) -> Context:
    """The context for code that runs as part of a step."""
    values = {**(current.get() if context is None else context), STEP: step}
    if step.span is not None:
        values[SPAN] = step.span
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
