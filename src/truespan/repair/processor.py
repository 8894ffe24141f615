"""The two ways to give a provider its `Repairer`: `attach()`, and `DelegationSpanProcessor`."""

from __future__ import annotations

from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider

from ..core import guard
from ..core.forks import ForkSafeLock
from ..core.ledger import MAX_AGE_SECONDS, MAX_OPEN
from ..runtime.sampling import record_dropped_steps
from ..spans import content, sdk
from ..spans.step import TAG
from .outlet import downstream_guard
from .repairer import Repairer

_lock = ForkSafeLock()


def attach(provider: TracerProvider, *, drops_content: bool = False) -> Repairer:
    """Repair this provider's spans, also those that its sampler drops. Calling it twice is harmless.

    `drops_content` is for a provider that we built: see `spans.content`.
    """
    if drops_content:
        content.our_provider = provider
    repairer = _repairer_for(sdk.pipeline_of(provider))
    for each in sdk.processors_of(provider):
        if isinstance(each, DelegationSpanProcessor):
            each._join(repairer)
    with _lock.held:
        record_dropped_steps(provider)
    return repairer


def repairer_of(provider: object) -> Repairer | None:
    return getattr(sdk.pipeline_of(provider), TAG, None)


def _repairer_for(pipeline: Any) -> Repairer:
    with _lock.held:
        repairer: Repairer | None = getattr(pipeline, TAG, None)
        if repairer is None:
            repairer = Repairer(pipeline)
            setattr(pipeline, TAG, repairer)
            sdk.redirect(pipeline, repairer)
        return repairer


class DelegationSpanProcessor(SpanProcessor):
    """Gives other libraries' agent, tool and model spans true outcomes, and ends those of a failed run.

    Every processor of the provider gets the repaired spans, in whatever order they were added. So does
    `downstream`, if one is given.

    Steps older than `max_age_seconds`, or the oldest beyond `max_open_spans`, end as `unknown`.
    """

    def __init__(
        self,
        downstream: SpanProcessor | None = None,
        *,
        max_age_seconds: float = MAX_AGE_SECONDS,
        max_open_spans: int = MAX_OPEN,
    ) -> None:
        if downstream is not None and not hasattr(downstream, "on_end"):
            raise TypeError(
                f"downstream must be a span processor, not {type(downstream).__name__}; "
                "wrap an exporter in BatchSpanProcessor"
            )
        if not max_age_seconds > 0 or not max_open_spans > 0:
            raise ValueError("max_age_seconds and max_open_spans must be above zero")
        self._downstream = downstream
        self._limits = max_age_seconds, max_open_spans
        self._repairer: Repairer | None = None

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if self._repairer is None or not hasattr(span, TAG):
            self._first_span(span, parent_context)
        self._forward("on_start", span, parent_context)

    def _on_ending(self, span: Span) -> None:
        self._forward("_on_ending", span)

    def on_end(self, span: ReadableSpan) -> None:
        self._forward("on_end", span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        if self._repairer is not None:
            self._repairer.release_held()
        with downstream_guard:
            return self._downstream is None or self._downstream.force_flush(timeout_millis) is not False
        return False

    def shutdown(self) -> None:
        if self._repairer is not None:
            self._repairer.give_up_all()
        self._forward("shutdown")

    @guard.Guard("DelegationSpanProcessor")
    def _first_span(self, span: Span, context: Context | None) -> None:
        """A processor learns of its provider only from a span."""
        repairer = _repairer_for(sdk.pipeline_of(span))
        self._join(repairer)
        if not hasattr(span, TAG):
            repairer.track(span, context)

    def _join(self, repairer: Repairer) -> None:
        if repairer is not self._repairer and self._limits != (MAX_AGE_SECONDS, MAX_OPEN):
            repairer.set_limits(*self._limits)
        self._repairer = repairer

    def _forward(self, hook: str, *args: object) -> None:
        if (method := getattr(self._downstream, hook, None)) is not None:
            downstream_guard.call(method, *args)


def downstream_of(processor: object) -> SpanProcessor | None:
    return processor._downstream if isinstance(processor, DelegationSpanProcessor) else None
