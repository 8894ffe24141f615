"""Records the agent spans that a sampler drops, so that rows, the notice and metrics see every step.

Such a span is not sampled. It propagates as the sampler decided, and no processor hears of it.
"""

from __future__ import annotations

import functools
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult

from ..conventions import attributes as attr
from ..conventions.dialects import ROLE_KEYS, traces_agents
from ..core import guard
from ..spans import sdk
from . import ambient

_DROPPED = "truespan.dropped_by_sampler"


def was_dropped(span: ReadableSpan) -> bool:
    """Whether a span is recorded only for us. The application's sampler may record unsampled spans too."""
    return not span.context.trace_flags.sampled and _DROPPED in (span.attributes or ())


def record_dropped_steps(provider: TracerProvider) -> None:
    """Wrap the sampler of each of a provider's tracers, since only a tracer knows the scope of a span."""
    get_tracer = provider.get_tracer
    if getattr(get_tracer, "func", None) is _get_tracer:
        return
    provider.get_tracer = functools.partial(_get_tracer, get_tracer)  # type: ignore[method-assign]
    for tracer in sdk.tracers_of(provider):
        _wrap_sampler(tracer)


def _get_tracer(get_tracer: Any, /, *args: Any, **kwargs: Any) -> Any:
    tracer = get_tracer(*args, **kwargs)
    _wrap_sampler(tracer)
    return tracer


@guard.Guard("wrapping a sampler")
def _wrap_sampler(tracer: Any) -> None:
    sampler = getattr(tracer, "sampler", None)  # a disabled SDK's tracers have none
    if sampler is not None and type(sampler) is not _StepSampler:
        scope = sdk.scope_of_tracer(tracer)
        if scope != attr.SCOPE:  # a step that we write needs no span
            tracer.sampler = _StepSampler(sampler, traces_agents(scope))


class _StepSampler(Sampler):
    def __init__(self, sampler: Sampler, traces_agents: bool) -> None:
        self._sampler = sampler
        self._traces_agents = traces_agents

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: Any = None,
        attributes: Any = None,
        *more: Any,
        **named: Any,
    ) -> SamplingResult:
        result = self._sampler.should_sample(parent_context, trace_id, name, kind, attributes, *more, **named)
        if result.decision is Decision.DROP and self._may_be_step(parent_context, attributes or {}):
            return SamplingResult(
                Decision.RECORD_ONLY, {**(attributes or {}), _DROPPED: True}, result.trace_state
            )
        return result

    def get_description(self) -> str:
        return self._sampler.get_description()

    @guard.Guard("the sampler")
    def _may_be_step(self, context: Context | None, attributes: Any) -> bool:
        """Inside a turn or a step, any span can be a step or the link to one. Other traffic stays cheap."""
        return (
            self._traces_agents
            or not ROLE_KEYS.isdisjoint(attributes)
            or bool(ambient.watchers.get())
            or ambient.current_step(context) is not None
        )
