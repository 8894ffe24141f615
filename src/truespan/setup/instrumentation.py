"""`instrument()` and `uninstrument()`."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from ..core import guard, settings, timer
from ..repair.processor import attach
from ..runtime import registry
from ..runtime.patching import Patch, PatchSet, after
from ..runtime.tracker import live
from . import exits, journalling
from .delivery import delivery_of
from .installation import current_provider, installation

if TYPE_CHECKING:
    from typing_extensions import Unpack

JournalOption = str | os.PathLike[str] | Literal[False] | None

# How long an application may take to set its provider before it is told that it has none.
_PROVIDER_WAIT_SECONDS = 30.0


class Options(TypedDict, total=False):
    capture_content: bool
    max_content_bytes: int
    redact: Callable[[str], str] | None
    scrub: bool
    classify: Callable[[str, Any], Any] | None
    success_is_ok: bool
    cancelled_is_error: bool
    handle_sigterm: bool
    metadata: Collection[str]
    node_spans: bool
    still_running_after: float | None
    disabled_integrations: Collection[str]


def with_options(options: Options, journal: JournalOption) -> dict[str, Any]:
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
    journal: JournalOption = None,
    **options: Unpack[Options],
) -> None:
    """Trace the installed agent frameworks onto a provider, set before or after. It may be called again."""
    with installation.lock:
        installation.options = with_options(options, journal)
        _apply_options()
        if tracer_provider is not None:
            live.writer.use(tracer_provider)
        _join_provider()
        registry.enable(for_all=True)


def uninstrument() -> None:
    """Stop tracing frameworks, undo every patch and reset the options. Open steps still end, redacted."""
    with installation.lock:
        registry.disable()
        _stop_waiting()
        exits.uninstall()
        journalling.remove()
        installation.options = {}
        _apply_options()
        live.writer.use(None)


def _apply_options() -> None:
    """`redact` outlives `uninstrument()` while steps are open, or `configure()`'s journal writes."""
    delivery = delivery_of(current_provider())
    is_in_use = len(live.ledger) or (delivery is not None and delivery.journal is not None)
    kept: dict[str, Any] = {"redact": settings.current.redact} if is_in_use else {}
    settings.current = settings.Settings(**(kept | installation.options))


def _join_provider(*_: object) -> None:
    """Set up on the provider that there is, or wait for the application to set one."""
    with installation.lock:
        provider = current_provider()
        _stop_waiting()
        if isinstance(provider, TracerProvider):
            attach(provider)
            journalling.set_up(provider)
        elif not isinstance(provider, trace.NoOpTracerProvider):
            installation.awaits_provider = True
            _provider_hook.apply()
            atexit.register(_warn_of_no_provider)
            timer.call_later(_PROVIDER_WAIT_SECONDS, _warn_of_no_provider)
        exits.install(settings.current.handle_sigterm)


def _stop_waiting() -> None:
    installation.awaits_provider = False
    _provider_hook.undo()
    atexit.unregister(_warn_of_no_provider)


def _warn_of_no_provider() -> None:
    if installation.awaits_provider:
        guard.warn_once(
            "truespan: no OpenTelemetry SDK is set up, so spans go nowhere. Call truespan.configure(), "
            "or set a TracerProvider"
        )


# The API has no hook for this. Its private function is patched, since callers import the public one by name.
_provider_hook = PatchSet([Patch("opentelemetry.trace", "_set_tracer_provider", after(_join_provider))])
