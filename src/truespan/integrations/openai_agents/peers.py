"""Other instrumentations turn the SDK's own spans into OpenTelemetry spans. Those stand for our steps."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from agents.tracing import get_trace_provider

from ...core.guard import Guard
from ...core.values import field
from ...runtime import ambient
from ...runtime.coexistence import peer_among
from ...runtime.registry import INTEGRATIONS
from ...runtime.step import TrackedStep
from ...spans.step import Writes
from .calls import current


def writes_in(trace: object, run_config: object = None) -> Writes:
    """A peer hears of a run only while the SDK's tracing is on."""
    provider = get_trace_provider()
    processors = field(field(provider, "_multi_processor"), "_processors") or ()
    if peer_among(processors, "openai_agents") is None or provider.is_disabled():
        return Writes.ALWAYS
    is_off = field(run_config, "tracing_disabled") or field(trace, "trace_id") == "no-op"
    return Writes.ALWAYS if is_off else Writes.IF_FAILED


class _Trace:
    """Stands in for the span data that a trace lacks."""

    type = "trace"


@Guard("pairing a span with its step")
def _step_for(span: object) -> TrackedStep | None:
    call = current.get()
    return None if call is None else call.step_for(field(span, "span_data") or _Trace)


def starting(function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    """Outside a run only a trace is claimed: it groups runs, and is no run itself."""
    span = args[0] if args else None
    is_group = field(span, "span_data") is None and INTEGRATIONS["openai_agents"].is_tracing()
    if current.get() is None and not is_group:
        return function(*args, **kwargs)
    with ambient.standing_for(_step_for(span)):
        return function(*args, **kwargs)


def ending(_: object, args: Any, _kwargs: object) -> None:
    """The SDK ends its span just before the call returns, and not every pipeline can hold a span back."""
    call, step = current.get(), _step_for(args[0])
    if call is not None and step is not None and step.observed and step.verdict is None:
        error = sys.exc_info()[1]
        verdict = call.foreseen(field(args[0], "span_data"), None if error is call.in_flight else error)
        step.report(verdict)
        # The starting agent's span shows the run a second time, inside the workflow's.
        inner = ambient.current_step()
        if inner is not None and inner.parent is step and not inner.is_counted:
            inner.report(verdict)
