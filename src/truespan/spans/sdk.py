"""Uses of the SDK's private state. Each says why no public call serves, and has a test.

Where the SDK has moved, each does nothing.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from opentelemetry.sdk.trace import Tracer
from opentelemetry.trace import Status

from ..core import guard

_HOOKS = ("on_start", "_on_ending", "on_end", "force_flush", "shutdown")


def _moved(what: str) -> None:
    guard.warn_once("truespan: this version of the OpenTelemetry SDK does not let us %s", what)


def pipeline_of(owner: Any) -> Any:
    """The multi-processor of a provider or of a live span, through which all its spans pass."""
    return getattr(owner, "_active_span_processor", None) or getattr(owner, "_span_processor", None)


def hooks_of(pipeline: Any) -> SimpleNamespace:
    """A pipeline's methods, as they are before `redirect`."""
    return SimpleNamespace(**{name: getattr(pipeline, name, None) for name in _HOOKS})


def redirect(pipeline: Any, front: Any) -> None:
    """Send a pipeline's calls to `front`. No public call changes what other processors export."""
    for name in _HOOKS:
        setattr(pipeline, name, getattr(front, name))


def tracers_of(provider: Any) -> list[Any]:
    """The tracers that a provider has made, each with its own reference to the sampler."""
    if hasattr(provider, "_tracers"):
        return list(provider._tracers.copy().values())
    # Older SDKs keep no list.
    tracers = (each for each in gc.get_referrers(Tracer) if type(each) is Tracer)
    return [each for each in tracers if getattr(each, "span_processor", None) is pipeline_of(provider)]


def scope_of_tracer(tracer: Any) -> str:
    return tracer._instrumentation_scope.name or ""


def destination_of(tracer: object) -> object:
    """What all tracers of one SDK provider share. A tracer made before the provider was set is a proxy."""
    direct = getattr(tracer, "span_processor", None)
    return direct or getattr(getattr(tracer, "_tracer", None), "span_processor", None)


def keep_attributes(span: Any, attributes: Mapping[str, Any]) -> None:
    """Set attributes on a span that is at its limit, where the SDK would drop them or their like."""
    try:
        span._attributes._dict.update(attributes)
    except AttributeError:
        _moved("keep the outcome on a span with too many attributes")


def keep_event(span: Any, event: Any) -> None:
    """Add an event to a span that is at its limit, where the SDK refused it."""
    try:
        events = span._events
        span._events = type(events).from_seq(None, [*events, event])
        span._events.dropped = max(events.dropped - 1, 0)
    except AttributeError:
        _moved("keep the exception event on a span with too many events")


def replace_status(span: Any, status: Status) -> None:
    """`set_status` treats an earlier status as final, which would show a step that then failed as OK."""
    span._status = status


def processors_of(owner: Any) -> tuple[Any, ...]:
    """The processors of a provider. The SDK can add one, but not list them."""
    return members_of(pipeline_of(owner))


def members_of(multi_processor: Any) -> tuple[Any, ...]:
    return tuple(getattr(multi_processor, "_span_processors", ()))


def move_to_front(owner: Any, processor: object) -> None:
    """Put a processor first among those of a span or a provider.

    Only there does it end children before their parent is queued, and before the exporters shut down.
    """
    _rearrange(owner, lambda all_: sorted(all_, key=lambda each: each is not processor))


def remove_processor(provider: Any, processor: object) -> None:
    """The SDK has no way to take a processor out."""
    _rearrange(provider, lambda all_: [each for each in all_ if each is not processor])


def _rearrange(owner: Any, change: Callable[[tuple[Any, ...]], list[Any]]) -> None:
    multi = pipeline_of(owner)
    if isinstance(getattr(multi, "_span_processors", None), tuple):
        with multi._lock:
            multi._span_processors = tuple(change(multi._span_processors))


def shuts_down_at_exit(provider: Any) -> bool:
    """Whether a provider's own exit hook is still to run. It keeps `shutdown_on_exit` to itself."""
    return getattr(provider, "_atexit_handler", None) is not None


def exporter_of(processor: Any) -> tuple[Any, Any] | None:
    """The exporter of one of the SDK's own processors, and the lock to call it under.

    A processor does not say whether its export worked, and recovery must know before it deletes anything.
    """
    if type(processor).on_end.__module__ != "opentelemetry.sdk.trace.export":
        return None  # it may filter or change spans on their way
    exporter = getattr(processor, "span_exporter", None)
    lock = getattr(getattr(processor, "_batch_processor", None), "_export_lock", None)
    return None if exporter is None else (exporter, lock or contextlib.nullcontext())
