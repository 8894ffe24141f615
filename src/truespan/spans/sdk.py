"""Uses of the SDK's private state. Each says why no public call serves, and has a test.

Where the SDK has moved, each does nothing.
"""

from __future__ import annotations

import contextlib
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import Status, StatusCode

from ..conventions.dialects import ROLE_KEYS
from ..core import guard
from .step import TAG

DOWNSTREAM = "the downstream processor"
downstream_guard = guard.Guard(DOWNSTREAM, guard.foreign_error)

_exception_in_flight = getattr(sys, "exception", lambda: sys.exc_info()[1])  # it is new in Python 3.11
_has_no_role = ROLE_KEYS.isdisjoint
_UNSET, _ERROR = StatusCode.UNSET, StatusCode.ERROR
# A plain span keeps its parent alive, so only this many levels take the short way. With no limit, a job
# that starts its own next run would keep every run.
_ROOT = None, 64


def _moved(what: str) -> None:
    guard.warn_once("truespan: this version of the OpenTelemetry SDK does not let us %s", what)


class ListingProcessor(SpanProcessor):
    """Lists open spans, and passes on the plain ones: those with no role or error, and under no tagged span.

    This runs twice for every span in the process, and may add 10% to its cost. Through the SDK's public
    properties it adds about 15%. Any other span goes to the subclass, whose methods never raise.
    """

    _downstream: Any
    _open: dict[int, Any]
    # The names of the scopes whose spans have a role only if an attribute gives them one.
    _plain_scopes: set[str]
    # The number of open spans at which a start calls `_tend`.
    _tend_at: int

    def __init__(self, downstream: SpanProcessor | None) -> None:
        self._downstream = downstream
        if _has_no_ending_hook(downstream) and type(self)._on_ending is ListingProcessor._on_ending:
            # A built-in that does nothing is cheaper than a method.
            self._on_ending = callable  # type: ignore[assignment, method-assign]

    def _on_ending(self, span: Any) -> None:
        if (hook := getattr(self._downstream, "_on_ending", None)) is not None:
            downstream_guard.call(hook, span)

    @abstractmethod
    def _tend(self, starting: Any) -> object: ...

    @abstractmethod
    def _is_outside_steps(self, context: Context | None) -> bool: ...

    @abstractmethod
    def _list_start(self, span: Any, context: Context | None) -> object: ...

    @abstractmethod
    def _settle_end(self, span: Any, live: Any) -> bool | None: ...

    def on_start(self, span: Any, parent_context: Context | None = None) -> None:
        spans = self._open
        if len(spans) >= self._tend_at:
            self._tend(span)
        is_listed = False
        try:
            if (
                span._instrumentation_scope._name in self._plain_scopes
                and _has_no_role(span._attributes._dict)
                and _exception_in_flight() is None
            ):
                # A context is a tuple: the trace id, the span id, whether it is remote, and two more.
                parent = span._parent
                if parent is None or parent[2]:
                    # Another processor of ours may have tagged it.
                    if type(getattr(span, TAG, _ROOT)) is tuple and self._is_outside_steps(parent_context):
                        span._truespan = _ROOT
                        spans[span._context[1]] = span
                        is_listed = True
                elif type(link := (above := spans[parent[1]])._truespan) is tuple and (room := link[1]):
                    span._truespan = above, room - 1
                    spans[span._context[1]] = span
                    is_listed = True
        except Exception:  # its parent has ended, or the SDK has moved
            pass
        if not is_listed:
            self._list_start(span, parent_context)
        if self._downstream is not None:
            try:
                self._downstream.on_start(span, parent_context)
            except Exception as error:
                guard.foreign_error(DOWNSTREAM, error)

    def on_end(self, span: Any) -> None:
        live = None
        try:
            if span._status._status_code is not _ERROR and _has_no_role(span._attributes._dict):
                live = self._open.pop(span._context[1])
        except Exception:  # it is not listed, or is a copy
            pass
        if (live is None or type(live._truespan) is not tuple) and self._settle_end(span, live):
            return
        if self._downstream is not None:
            try:
                self._downstream.on_end(span)
            except Exception as error:
                guard.foreign_error(DOWNSTREAM, error)


def _has_no_ending_hook(processor: object) -> bool:
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

    hook = getattr(processor, "_on_ending", None)
    stock = SpanProcessor, SimpleSpanProcessor, BatchSpanProcessor
    empty = [getattr(each, "_on_ending", None) for each in stock]
    return hook is None or getattr(hook, "__func__", hook) in empty


def overwrite(ended: Any, copy: Any) -> None:
    """Make an ended span like its amended copy, for the processors that have yet to see it.

    A processor beside the others has no public way to change what they export.
    """
    from opentelemetry.sdk.util import BoundedList

    try:
        attributes = BoundedAttributes(None, copy.attributes)
        attributes.dropped = ended.dropped_attributes
        events = BoundedList.from_seq(None, copy.events)
        events.dropped = ended.dropped_events
        ended._attributes, ended._events, ended._status = attributes, events, copy.status
        if copy.links:
            ended._links = copy.links
    except AttributeError:
        _moved("amend another library's span")


def calls_in_order(span: Any, processor: object) -> bool:
    """Whether the SDK calls this processor itself, on the ending thread, and so holds no lock meanwhile."""
    from opentelemetry.sdk.trace import SynchronousMultiSpanProcessor

    multi = _multi_processor(span)
    return type(multi) is SynchronousMultiSpanProcessor and processor in members_of(multi)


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
    return members_of(_multi_processor(owner))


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


def _multi_processor(owner: Any) -> Any:
    return getattr(owner, "_active_span_processor", None) or getattr(owner, "_span_processor", None)


def _rearrange(owner: Any, change: Callable[[tuple[Any, ...]], list[Any]]) -> None:
    multi = _multi_processor(owner)
    if isinstance(getattr(multi, "_span_processors", None), tuple):
        with multi._lock:
            multi._span_processors = tuple(change(multi._span_processors))


def plain_fields(span: Any, tag: str, origins: Mapping[int, tuple[Any, int, Any]]) -> tuple[Any, ...] | None:
    """The journal's record of a sampled span that has no status, event, link, trace state or remote parent.

    `origins` has a resource and a number for each scope's identity. None if the span is any other.
    The journal reads each span twice, and through the public properties it would cost more than the SDK's
    own span, which is its budget.
    """
    try:
        attributes, events, links, parent = span._attributes, span._events, span._links, span._parent
        trace_id, span_id, _, flags, state = span._context[:5]
        resource, origin, _ = origins[id(span._instrumentation_scope)]
        if resource is not span._resource or not flags & 1:
            return None
        if events._dq or links._dq or attributes.dropped or events.dropped or links.dropped or state._dict:
            return None
        if span._status._status_code is not _UNSET or (parent is not None and parent[2]):
            return None
        return (
            tag, span_id, trace_id, 0 if parent is None else parent[1], origin, span._name,
            span._kind._value_, span._start_time, span._end_time, attributes._dict, flags,
        )  # fmt: skip
    except (AttributeError, TypeError, ValueError, KeyError):  # a copy holds plain containers
        return None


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
