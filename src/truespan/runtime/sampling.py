"""An observed step needs a recorded span, so a sampler that drops spans also drops steps."""

from __future__ import annotations

from opentelemetry import trace

from ..core import guard
from .tracker import live

# As the SDK's samplers describe themselves, alone or as the root of `ParentBased`.
_KEEPS_ALL = ("AlwaysOnSampler", "TraceIdRatioBased{1.0}", "TraceIdRatioBased{1}")
_checked: object = None


def warn_if_sampled() -> None:
    global _checked
    sampler = getattr(live.writer.provider or trace.get_tracer_provider(), "sampler", None)
    if sampler is None or sampler is _checked:
        return
    _checked = sampler
    if not sampler.get_description().removeprefix("ParentBased{root:").startswith(_KEEPS_ALL):
        guard.warn_once(
            "truespan: the sampler drops some spans, so notices and metrics miss those steps of libraries "
            "that trace themselves. Keep every span here, and sample in the Collector"
        )
