"""Finds our own parts in a provider."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opentelemetry import trace

from ..repair.processor import DelegationSpanProcessor, downstream_of
from ..runtime.tracker import live
from ..spans import sdk

if TYPE_CHECKING:
    from .delivery import Delivery


def current_provider() -> trace.TracerProvider:
    return live.writer.provider or trace.get_tracer_provider()


def ours_in(provider: object) -> list[DelegationSpanProcessor]:
    return [each for each in sdk.processors_of(provider) if isinstance(each, DelegationSpanProcessor)]


def add_ons_of(provider: object) -> list[DelegationSpanProcessor]:
    return [each for each in ours_in(provider) if downstream_of(each) is None]


def delivery_of(provider: object) -> Delivery | None:
    """What `configure()` built on this provider."""
    from .delivery import Delivery

    found = map(downstream_of, ours_in(provider))
    return next((each for each in found if isinstance(each, Delivery) and not each.is_closed), None)
