"""Listens to the ledger. Writes a step's span, or gives its outcome to another library's."""

from __future__ import annotations

from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Link, NonRecordingSpan, SpanKind, TracerProvider

from ..conventions import attributes as attr
from ..core import guard
from ..core.outcomes import AGENTS, Kind, Verdict
from ..core.version import __version__
from .ending import LATE_RESULT_NAME, end_span, late_result_attributes
from .model_clients import any_client_is_instrumented
from .step import TAG, SpanStep, Writes
from .step_attributes import cleaned, count_attributes, input_attributes, result_attributes, without_tokens

# A node has no operation, since the conventions list none for it and backends go by their list.
_IDENTITIES = {
    kind: {attr.KIND: kind.value} | ({} if kind is Kind.NODE else {attr.OPERATION: names.operation})
    for kind, names in attr.BY_KIND.items()
}


def name_and_attributes(step: SpanStep) -> tuple[str, dict[str, Any]]:
    """What a step's span starts with."""
    names = attr.BY_KIND[step.kind]
    attributes: dict[str, Any] = {**_IDENTITIES[step.kind], names.name: step.name}
    if step.caller is not None and step.kind not in AGENTS:
        attributes[attr.AGENT_NAME] = step.caller
    attributes.update(cleaned(step.start_attributes))
    if step.input is not None:
        attributes.update(input_attributes(step))
    return f"{attributes.get(attr.OPERATION, names.operation)} {step.name}", attributes


def _drop_spans(step: SpanStep) -> None:
    """Another execution of a durable workflow exports a step that this one only replayed."""
    for each in step.borrowed.spans:
        each.drop()
    if (node := getattr(step.span, TAG, None)) is not None:
        node.drop()
    if step.span is not None:
        step.span = NonRecordingSpan(step.span.get_span_context())
    step.borrow().spans = ()
    step.context = step.borrow().stand_in = None


class SpanWriter:
    def __init__(self, provider: TracerProvider | None) -> None:
        self.use(provider)

    def use(self, provider: TracerProvider | None) -> None:
        """Write to this provider from now on; None means the global one, whenever it is set."""
        self.provider = provider
        self.tracer = trace.get_tracer(attr.SCOPE, __version__, provider)

    def started(self, step: Any) -> None:
        if step.kind is Kind.MODEL and step.borrowed.writes is Writes.ALWAYS and any_client_is_instrumented():
            step.borrow().writes = Writes.IF_NONE_CAME
        if step.borrowed.writes is Writes.ALWAYS:
            self.start_span(step)
        elif (
            step.context is not None
            and step.parent is not None
            and (step.parent.span or step.parent.borrowed.stand_in)
        ):
            step.borrow().stand_in = trace.get_current_span(step.context)

    def start_span(self, step: SpanStep) -> None:
        context, step.context = step.context, None
        name, attributes = name_and_attributes(step)
        is_remote = step.kind is Kind.MODEL or attr.SERVER_ADDRESS in attributes
        try:
            span = self.tracer.start_span(
                name,
                context,
                SpanKind.CLIENT if is_remote else SpanKind.INTERNAL,
                attributes,
                step.links,
                step.start_ns,
            )
        except Exception as error:
            guard.foreign_error("a sampler or span processor", error)
            return
        if (node := getattr(span, TAG, None)) is not None:
            node.step = step
        if span.get_span_context().is_valid:  # even if sampled out, which its children must inherit
            step.span = span

    def ended(self, step: Any) -> None:
        if step.is_replayed:
            return _drop_spans(step)
        verdict: Verdict = step.verdict
        if step.borrowed.writes is not Writes.ALWAYS:
            self._settle_observed(step, verdict)
        span = step.span
        if span is None or not span.is_recording():
            return
        step.span = NonRecordingSpan(span.get_span_context())  # the span refers to the step, by its tag
        attributes: dict[str, Any] = {}
        try:
            attributes = result_attributes(step)
            if step.borrowed.has_tokens_beneath:
                attributes = without_tokens(attributes)
            if step.kind in AGENTS:
                attributes.update(count_attributes(step.failed_steps, step.failed_delegations))
        finally:
            try:
                end_span(span, verdict, step.end_ns, attributes, _IDENTITIES[step.kind])
            except Exception as error:
                guard.foreign_error("a span processor or exporter", error)

    def _settle_observed(self, step: SpanStep, verdict: Verdict) -> None:
        observed = step.borrowed.spans
        step.borrow().spans = ()
        shown = [each.step_ended(step) for each in reversed(observed)]  # inner spans first
        if step.span is None and step.context is not None:
            is_missing = step.borrowed.writes is Writes.IF_NONE_CAME and not observed
            if is_missing or (verdict.failed and not any(shown)):
                if step.parent is not None and step.parent.borrowed.span is not None:
                    step.context = trace.set_span_in_context(step.parent.borrowed.span, step.context)
                self.start_span(step)
        step.context = step.borrow().stand_in = None

    def late(self, step: Any, verdict: Verdict, time_ns: int) -> None:
        if step.span is None or step.is_replayed:
            return
        attributes = late_result_attributes(f"{attr.BY_KIND[step.kind].operation} {step.name}", verdict)
        attributes.update((attr.LATE_PREFIX + key, value) for key, value in result_attributes(step).items())
        self.tracer.start_span(
            LATE_RESULT_NAME,
            trace.set_span_in_context(step.span),
            attributes=attributes,
            links=[Link(step.span.get_span_context())],
            start_time=time_ns,
        ).end(time_ns)
