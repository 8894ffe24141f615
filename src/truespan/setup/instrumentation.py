"""`instrument()` and `uninstrument()`."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, TypedDict

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from ..core import guard, settings
from ..repair.processor import DelegationSpanProcessor
from ..runtime import registry
from ..runtime.tracker import live
from ..spans import sdk
from . import exits, journalling, processors
from .installation import installation

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Options(TypedDict, total=False):
    capture_content: bool
    max_content_bytes: int
    redact: Callable[[str], str] | None
    classify: Callable[[str, Any], Any] | None
    success_is_ok: bool
    cancelled_is_error: bool
    handle_sigterm: bool
    metadata: Collection[str]
    node_spans: bool
    still_running_after: float | None
    disabled_integrations: Collection[str]


def with_options(options: Options, journal: str | os.PathLike[str] | None) -> dict[str, Any]:
    """All options after these. One that is not given keeps its value, so no call drops `redact`."""
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unknown option {name!r}; the options are {', '.join(Options.__annotations__)}")
    merged = {**installation.options, **options, **({} if journal is None else {"journal": journal})}
    settings.Settings(**merged)  # which refuses a bad value
    merged["disabled_integrations"] = _integrations(merged.get("disabled_integrations", ()))
    return merged


def _integrations(names: Collection[str]) -> tuple[str, ...]:
    """The integrations of these names, which may have hyphens for underscores."""
    for name in names:
        if name.replace("-", "_") not in registry.INTEGRATIONS:
            known = ", ".join(sorted(registry.INTEGRATIONS))
            raise ValueError(f"disabled_integrations has {name!r}; the integrations are {known}")
    return tuple(name.replace("-", "_") for name in names)


def instrument(
    tracer_provider: trace.TracerProvider | None = None,
    *,
    journal: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> None:
    """Trace the installed agent frameworks onto a pipeline that exists. Calling it twice is harmless."""
    with installation.lock:
        installation.options = with_options(options, journal)
        _apply_options()
        if tracer_provider is not None:
            live.writer.use(tracer_provider)
        provider = processors.current_provider()
        _add_processor(provider)
        if isinstance(provider, TracerProvider):
            journalling.set_up(provider)
        exits.install(settings.current.handle_sigterm)
        registry.enable(for_all=True)


def uninstrument() -> None:
    """Stop tracing frameworks, undo every patch and reset the options. Open steps still end, redacted."""
    with installation.lock:
        registry.disable()
        exits.uninstall()
        journalling.remove()
        installation.options = {}
        _apply_options()
        live.writer.use(None)


def _apply_options() -> None:
    """`redact` outlives `uninstrument()` while steps are open, or `configure()`'s journal writes."""
    delivery = processors.delivery_of(processors.current_provider())
    is_in_use = len(live.ledger) or (delivery is not None and delivery.journal is not None)
    kept: dict[str, Any] = {"redact": settings.current.redact} if is_in_use else {}
    settings.current = settings.Settings(**(kept | installation.options))


def _add_processor(provider: trace.TracerProvider) -> None:
    if not isinstance(provider, TracerProvider):
        if not isinstance(provider, trace.NoOpTracerProvider):
            guard.warn_once(
                "truespan: no OpenTelemetry SDK is set up, so spans go nowhere. Call truespan.configure(), "
                "or set a TracerProvider before truespan.instrument()"
            )
    elif not processors.ours_in(provider):
        processor = DelegationSpanProcessor()
        provider.add_span_processor(processor)
        sdk.move_to_front(provider, processor)
