"""Trace context on its way to a worker: in headers, in a message, or in the environment."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import propagate, trace
from opentelemetry.context import Context

from ..core.text import text_of
from ..runtime import ambient

_LIST_HEADERS = ("tracestate", "baggage")


def environment_with(carrier: Mapping[str, str]) -> dict[str, str]:
    """This process's environment, with this context in place of any that it was started with."""
    stale = {_variable(name) for name in propagate.get_global_textmap().fields}
    kept = {name: value for name, value in os.environ.items() if _variable(name) not in stale}
    return kept | {_variable(name): value for name, value in carrier.items()}


def fields_of(carrier: Any) -> dict[str, str]:
    """The propagator's fields in a mapping or a list of pairs, whatever their case, as text or bytes.

    A field may be repeated, or hold a list. As W3C says, the values of a list header are then joined, and
    `traceparent`s that disagree are none. Of any other field the first counts.
    """
    names = {_variable(name): name for name in propagate.get_global_textmap().fields}
    try:
        pairs = [(key, value) for key, value in (carrier.items() if hasattr(carrier, "items") else carrier)]
    except (TypeError, ValueError):
        raise TypeError(
            f"carrier must be a mapping, such as headers or os.environ, not {type(carrier).__name__}"
        ) from None
    found: dict[str, dict[str, None]] = {}
    for key, given in pairs:
        if (name := names.get(_variable(key))) is not None:
            for value in given if isinstance(given, (list, tuple)) else [given]:
                if value is not None and (text := text_of(value).strip()):
                    found.setdefault(name, {})[text] = None
    return {
        name: ",".join(values) if name in _LIST_HEADERS else next(iter(values))
        for name, values in found.items()
        if name != "traceparent" or len(values) == 1
    }


def context_for(fields: Mapping[str, str]) -> Context:
    """The context in which a worker does its caller's work."""
    current, callers = otel_context.get_current(), propagate.extract(fields, Context())
    if ambient.current_step(current) is not None:
        return callers  # a forked worker still sits in the step that was open at the fork
    here, there = (trace.get_current_span(each) for each in (current, callers))
    if not there.get_span_context().is_valid:
        return current
    # A web framework's instrumentation may have joined the trace already, and its span is the nearer parent.
    joined = here.get_span_context().trace_id == there.get_span_context().trace_id
    return current if joined and getattr(here, "kind", None) in _RECEIVING else callers


_RECEIVING = (trace.SpanKind.SERVER, trace.SpanKind.CONSUMER)


def _variable(name: object) -> str:
    return text_of(name).upper().replace("-", "_")
