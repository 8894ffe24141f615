"""Listens to the ledger, and writes one span for each step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, NonRecordingSpan, SpanKind, TracerProvider

from ..conventions import attributes as attr
from ..core import guard
from ..core.outcomes import AGENTS, SUCCESS, Kind, Verdict
from ..core.steps import Facts, Step
from ..core.text import name_of
from ..core.version import __version__
from . import model_calls
from .coexistence import is_traced_by_another
from .ending import LATE_RESULT_NAME, OWNER, end_span, late_result_attributes

_MAX_INTEGER = 2**63
_IDENTITIES = {kind: {attr.OPERATION: row[0], attr.KIND: kind.value} for kind, row in attr.BY_KIND.items()}


class SpanWriter:
    def __init__(self, provider: TracerProvider | None, force_end: Callable[[Step, Verdict], None]) -> None:
        self._force_end = force_end
        self.use(provider)

    def use(self, provider: TracerProvider | None) -> None:
        """Write to this provider from now on; None means the global one, whenever it is set."""
        self.provider = provider
        self._tracer = trace.get_tracer(attr.SCOPE, __version__, provider)
        self._clients = model_calls.Clients()

    def started(self, step: Step) -> None:
        context, step.context = step.context, None
        if is_traced_by_another(step, self._tracer):
            return
        if step.kind is Kind.MODEL:
            call = step.context = model_calls.ModelCall()
            if self._clients.may_trace(step.name):
                call.context = context
                # What starts inside the call goes under the step's parent.
                above = trace.get_current_span(context).get_span_context()
                step.span = NonRecordingSpan(above) if above.is_valid else None
                return
        self._start_span(step, context)

    def _start_span(self, step: Step, context: Context | None) -> None:
        operation, name_key, input_key, _ = attr.BY_KIND[step.kind]
        attributes = {**_IDENTITIES[step.kind], name_key: step.name}
        if step.kind not in AGENTS:
            caller = step.parent
            while caller is not None and caller.kind not in AGENTS:
                caller = caller.parent
            if caller is not None:
                attributes[attr.AGENT_NAME] = caller.name
        _add_facts(attributes, step.facts)
        if step.input is not None:
            attributes[input_key] = step.input
        kind = SpanKind.CLIENT if step.kind is Kind.MODEL else SpanKind.INTERNAL
        try:
            span = self._tracer.start_span(
                f"{operation} {step.name}", context, kind, attributes, start_time=step.start_ns
            )
        except Exception as error:
            guard.foreign_error("a sampler or span processor", error)
            return
        if span.is_recording():
            step.span = span
            setattr(span, OWNER, partial(self._force_end, step))
        elif span.get_span_context().is_valid:
            step.span = span  # sampled out, which its children must inherit

    def ended(self, step: Step) -> None:
        assert step.verdict is not None
        tokens_are_counted = step.context is not None and self._settle_model_call(step, step.verdict)
        span = step.span
        if span is None or not span.is_recording():
            return
        setattr(span, OWNER, None)
        attributes = _results(step)
        if tokens_are_counted:
            attributes = {
                key: each for key, each in attributes.items() if not key.startswith(attr.USAGE_PREFIX)
            }
        if step.kind in AGENTS:
            attributes[attr.FAILED_STEPS] = step.failed_steps
            attributes[attr.FAILED_DELEGATIONS] = step.failed_delegations
            if step.failed_delegations:
                attributes[attr.HAS_FAILED_DELEGATION] = True
        try:
            end_span(span, step.verdict, step.end_ns, attributes, _IDENTITIES[step.kind])
        except Exception as error:
            guard.foreign_error("a span processor or exporter", error)

    def _settle_model_call(self, step: Step, verdict: Verdict) -> bool:
        """Start a span that waited, if it is still due. Returns whether another span has the tokens."""
        call: model_calls.ModelCall = step.context
        step.context = None
        theirs = call.spans_of_others()
        if call.context is not None:
            step.span = None
            # A call can fail after its request went well, and then only our span can say so.
            if not theirs or (verdict.failed and not any(map(model_calls.can_show_failure, theirs))):
                self._start_span(step, call.context)
        if theirs or (verdict is SUCCESS and step.span is not None and step.span.is_recording()):
            self._clients.note(step.name, bool(theirs))
        return bool(theirs) and any(map(model_calls.counts_tokens, theirs))

    def late(self, step: Step, verdict: Verdict, time_ns: int) -> None:
        if step.span is None:
            return
        attributes = late_result_attributes(f"{attr.BY_KIND[step.kind][0]} {step.name}", verdict)
        attributes.update((attr.LATE_PREFIX + key, value) for key, value in _results(step).items())
        self._tracer.start_span(
            LATE_RESULT_NAME,
            trace.set_span_in_context(step.span),
            attributes=attributes,
            links=[Link(step.span.get_span_context())],
            start_time=time_ns,
        ).end(time_ns)


def _results(step: Step) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    if step.late_facts:
        _add_facts(attributes, step.late_facts)
    if step.output_size is not None:
        attributes[attr.OUTPUT_SIZE] = step.output_size
    if step.output is not None:
        attributes[attr.BY_KIND[step.kind][3]] = step.output
    return attributes


def _add_facts(attributes: dict[str, Any], facts: Facts) -> None:
    for name, value in facts.items():
        if value is None:
            continue
        if isinstance(value, tuple):
            value = tuple(map(name_of, value))
        elif not (isinstance(value, int) and abs(value) < _MAX_INTEGER):
            value = name_of(value)
        attributes[attr.FACTS[name]] = value
