"""What an integration may ask of the running code's place in the trace, and how it changes that place."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import propagate, trace

from ..core import guard
from . import ambient
from .ambient import current_step, keeps_content, restore, standing_for
from .step import TrackedStep

__all__ = [
    "current_step",
    "enter",
    "headers",
    "is_in_another_turn",
    "keeps_content",
    "label_current_span",
    "own_step",
    "restore",
    "standing_for",
    "step_of",
]


def step_of(span: object = None) -> TrackedStep | None:
    """The step that another library's span, or else the current span, stands for or is inside of."""
    return ambient.step_of(trace.get_current_span() if span is None else span)


def own_step(span: Any = None) -> TrackedStep | None:
    """The step that this span, or else the current one, stands for; never one that it is merely inside."""
    span = trace.get_current_span() if span is None else span
    step = ambient.step_of(span)
    if (
        step is None
        or step.borrowed.span is None
        or step.borrowed.span.get_span_context() != span.get_span_context()
    ):
        return None
    return step


def is_in_another_turn(step: TrackedStep) -> bool:
    """Whether the running code is in a turn that does not hear of this step."""
    return any(each.is_watching and each not in step.watchers for each in ambient.watchers.get())


def enter(step: TrackedStep, span: Any = None) -> object:
    """Make a step current, where no `StepScope` fits. `span` is another tracer's, to be current with it.

    `restore` takes the token. Inside a `StepScope`, the scope's end restores the context anyway.
    """
    context = ambient.context_inside(step)
    return otel_context.attach(context if span is None else trace.set_span_in_context(span, context))


def label_current_span(attributes: Mapping[str, Any]) -> None:
    """Say what a framework's span is, where the framework does not."""
    trace.get_current_span().set_attributes(attributes)


def headers(step: TrackedStep | None = None) -> dict[str, str]:
    """The trace context to send with a request that is made in this step, or else here."""
    fields: dict[str, str] = {}
    with guard.Guard("the propagator", guard.foreign_error):
        propagate.inject(fields, None if step is None else ambient.context_inside(step))
    return fields
