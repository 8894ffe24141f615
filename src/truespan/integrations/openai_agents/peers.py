"""Other instrumentations turn the SDK's own spans into OpenTelemetry spans. Those stand for our steps."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from agents.tracing import get_trace_provider

from ...kit import Step, context
from .calls import SDK, current, field


def hear_of(trace: object, run_config: object = None) -> bool:
    """Whether a peer makes spans for this run. It does only while the SDK's tracing is on."""
    provider = get_trace_provider()
    if not SDK.has_peer(field(field(provider, "_multi_processor"), "_processors") or ()):
        return False
    # Older versions have no other way to ask whether tracing is on. This trace is never started.
    trace = trace or provider.create_trace("", trace_id="probe")
    return not field(run_config, "tracing_disabled") and field(trace, "trace_id") != "no-op"


class _Trace:
    """Stands in for the span data that a trace lacks."""

    type = "trace"


@SDK.guard
def _step_for(span: object) -> Step | None:
    call = current.get()
    return None if call is None else call.step_for(field(span, "span_data") or _Trace)


def starting(function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    """Outside our calls only a trace is claimed, as plumbing: the run that it holds has its own span."""
    span = args[0] if args else None
    if current.get() is None and not (field(span, "span_data") is None and SDK.is_tracing()):
        return function(*args, **kwargs)
    with context.standing_for(_step_for(span)):
        return function(*args, **kwargs)


def ending(_: object, args: Any, _kwargs: object) -> None:
    """The SDK ends its span just before the call returns, and not every pipeline can hold a span back."""
    call, step = current.get(), _step_for(args[0])
    if call is not None and step is not None and step.borrowed.spans and step.verdict is None:
        error = sys.exc_info()[1]
        verdict = call.predicted_verdict(
            field(args[0], "span_data"), None if error is call.in_flight else error
        )
        step.report(verdict)
        # The starting agent's span shows the run a second time, inside the workflow's.
        inner = context.current_step()
        if inner is not None and inner.parent is step and not inner.is_counted:
            inner.report(verdict)
