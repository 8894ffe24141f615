"""`DelegationSpanProcessor`: ends the agent spans that their owners left open.

Every open span is tracked, because a span can say what it is long after it starts, and plain spans
sit between steps. So the path for a span that has no open children takes no lock and reads no attribute.
It reads the SDK's fields, and not the properties over them, which would cost a third of its budget.

Taking a span's node out of `_nodes` is the claim to end it. That is atomic, so each span is passed on once.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Container, Iterable
from functools import partial
from typing import Any, Final

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from ..conventions import attributes as attr
from ..conventions.verdicts import CUTTING_SCOPES, kind_of, verdict_of, verdict_of_cut_off
from ..core import guard, timer
from ..core.forks import after_fork
from ..core.ledger import MAX_AGE_SECONDS, MAX_OPEN
from ..core.outcomes import ForcedEnd, Kind, Verdict, inherited, lost
from ..spans import sdk
from ..spans.copies import ended_copy, late_record, overwrite
from ..spans.current import STEP, current
from ..spans.ending import OWNER, end_span
from .reentry import run_outside_dispatch

# The place of the span id in a `SpanContext`, which is a tuple.
_ID: Final = 1
_WAIT_SECONDS = 0.05
_SHUTDOWN_WAIT_SECONDS = 1.0
_MAX_SWEEP_SECONDS = 60.0


class _Node:
    """An open span. Its children are the open spans whose nearest open ancestor it is."""

    __slots__ = ("children", "parent", "span")
    span: Span
    parent: _Node | None
    children: dict[int, _Node]


class DelegationSpanProcessor(SpanProcessor):
    """When a run fails, ends the delegation, tool and model spans still open beneath it, with its reason.

    With a `downstream` processor it passes on a failed copy of each, and holds back the owner's own end.
    Without one it goes beside the other processors, and ends them in place.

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
        self._max_age_seconds = max_age_seconds
        self._max_open = max_open_spans
        self._nodes: dict[int, _Node] = {}
        # Spans whose owner's end must not go out. One that is collected can never end, and drops out.
        self._forced: weakref.WeakValueDictionary[int, Span] = weakref.WeakValueDictionary()
        self._inherited: weakref.WeakValueDictionary[int, Span] = weakref.WeakValueDictionary()
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        """In a forked child, the open spans are the parent's to end and export."""
        self._inherited.update({key: node.span for key, node in self._nodes.items()})
        self._inherited.update(self._forced)
        self._forced.clear()
        self._nodes.clear()
        self._lock = threading.RLock()
        self._pending: list[threading.Thread] = []
        # The number of open spans at which a start does housekeeping. Zero while no sweep is scheduled.
        self._tend_at = 0

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            nodes = self._nodes
            if len(nodes) >= self._tend_at:
                self._tend(span)
            key = span._context[_ID]  # type: ignore[index]
            node = _Node()
            node.span = span
            node.children = {}
            node.parent = None
            nodes[key] = node
            above = span._parent
            if above is not None:
                parent = nodes.get(above[_ID]) or self._past_ended_parent(parent_context)
                if parent is not None:
                    node.parent = parent
                    parent.children[key] = node
            step: Any = (current.get() if parent_context is None else parent_context).get(STEP)
            if step is not None and (model_call := step.context) is not None:
                model_call.saw(span)
        except Exception as error:
            guard.internal_error("DelegationSpanProcessor.on_start", error)
        if self._downstream is not None:
            try:
                self._downstream.on_start(span, parent_context)
            except Exception as error:
                guard.foreign_error("the downstream processor", error)

    def _on_ending(self, span: Span) -> None:
        if self._downstream is not None:
            try:
                self._downstream._on_ending(span)
            except AttributeError:  # a processor from before this hook
                pass
            except Exception as error:
                guard.foreign_error("the downstream processor", error)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            key = span._context[_ID]  # type: ignore[index]
            node = self._nodes.pop(key, None)
            if node is None:
                if self._holds_back(key, span):
                    return
            else:
                if (parent := node.parent) is not None:
                    parent.children.pop(key, None)
                    if (scope := span._instrumentation_scope) is not None and scope._name in CUTTING_SCOPES:
                        span = self._mended(span, parent.span)
                if node.children:
                    self._settle_children(node, span)
        except Exception as error:
            guard.internal_error("DelegationSpanProcessor.on_end", error)
        if self._downstream is not None:
            self._pass_on(span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        self._wait_for_pending(min(timeout_millis / 1000, _SHUTDOWN_WAIT_SECONDS))
        if self._downstream is None:
            return True
        try:
            return self._downstream.force_flush(timeout_millis) is not False
        except Exception as error:
            guard.foreign_error("the downstream processor", error)
            return False

    def shutdown(self) -> None:
        self._close(lost(ForcedEnd.SHUTDOWN))
        if self._downstream is not None:
            try:
                self._downstream.shutdown()
            except Exception as error:
                guard.foreign_error("the downstream processor", error)

    def _close(self, verdict: Verdict) -> None:
        """End every open step so, and forget the other spans."""
        try:
            self._give_up(list(self._nodes.copy().values()), verdict)
            self._wait_for_pending(_SHUTDOWN_WAIT_SECONDS)
        except Exception as error:
            guard.internal_error("closing open spans", error)

    def _past_ended_parent(self, parent_context: Context | None) -> _Node | None:
        """Work can start under a span that has already ended, and still belongs to that span's run."""
        parent = trace.get_current_span(parent_context)
        if not isinstance(parent, ReadableSpan) or parent.parent is None or _is_detached(parent):
            return None
        return self._nodes.get(parent.parent.span_id)

    def _holds_back(self, key: int, span: ReadableSpan) -> bool:
        if self._downstream is None:
            return False
        with self._lock:
            was_forced = self._forced.pop(key, None) is not None
        if was_forced:
            self._pass_on(late_record(span, verdict_of(span)))
        return was_forced or key in self._inherited

    def _mended(self, span: ReadableSpan, parent: Span) -> ReadableSpan:
        """Some instrumentations end a failing span's children themselves, as if nothing were wrong."""
        verdict = verdict_of_cut_off(span, parent)
        if verdict is None:
            return span
        copy = ended_copy(span, verdict, span.end_time or 0)
        if self._downstream is None:
            overwrite(span, copy)
        return copy

    def _settle_children(self, node: _Node, span: ReadableSpan) -> None:
        verdict = inherited(verdict_of(span))
        if verdict is not None:
            self._force(_doomed(node, kind_of(span) is not None), verdict, span.end_time)
        with self._lock:
            _hand_children_up(node)

    def _give_up(self, oldest_first: list[_Node], verdict: Verdict) -> None:
        steps = []
        for node in reversed(oldest_first):
            if kind_of(node.span) is None:
                self._claim(node, hold_back=False)
            else:
                steps.append(node)
        self._force(steps, verdict, None)

    def _force(self, children_first: list[_Node], verdict: Verdict, time_ns: int | None) -> None:
        work = partial(self._end_each, children_first, verdict, time_ns or time.time_ns())
        if self._downstream is not None and not any(getattr(n.span, OWNER, None) for n in children_first):
            work()  # only copies, so no processor is called again
        elif children_first and (thread := run_outside_dispatch(work, _WAIT_SECONDS)) is not None:
            self._pending = [*filter(threading.Thread.is_alive, self._pending), thread]

    def _end_each(self, nodes: list[_Node], verdict: Verdict, time_ns: int) -> None:
        for node in nodes:
            span = node.span
            try:
                if span.end_time is not None:
                    continue
                if (owner := getattr(span, OWNER, None)) is not None:
                    owner(verdict)
                elif not self._claim(node, hold_back=self._downstream is not None):
                    continue
                elif self._downstream is None:
                    end_span(span, verdict, max(time_ns, span.start_time or 0))
                else:
                    self._pass_on(ended_copy(span, verdict, time_ns))
            except Exception as error:
                guard.foreign_error("a span processor or exporter", error)

    def _claim(self, node: _Node, *, hold_back: bool) -> bool:
        key = node.span.context.span_id
        with self._lock:
            if self._nodes.pop(key, None) is None:
                return False
            if hold_back:
                self._forced[key] = node.span
            if node.parent is not None:
                node.parent.children.pop(key, None)
            _hand_children_up(node)
        return True

    def _pass_on(self, span: ReadableSpan) -> None:
        assert self._downstream is not None
        try:
            self._downstream.on_end(span)
        except Exception as error:
            guard.foreign_error("the downstream processor", error)

    def _wait_for_pending(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in self._pending:
            thread.join(max(deadline - time.monotonic(), 0))

    def _tend(self, starting: Span) -> None:
        if not self._tend_at:
            if self._downstream is None:
                sdk.move_to_front(starting, self)
            self._sweep_later()
        if len(self._nodes) >= self._max_open:
            guard.warn_once("truespan: over %d spans are open; the oldest are given up on", self._max_open)
            # Leaked plain spans go first, so that they do not cost a long run its outcome.
            nodes = sorted(self._nodes.copy().values(), key=lambda n: bool(n.children or kind_of(n.span)))
            self._give_up(nodes[: self._max_open // 10 + 1], lost(ForcedEnd.MAX_AGE))

    def _sweep_later(self) -> None:
        self._tend_at = self._max_open
        timer.call_weakly(min(self._max_age_seconds / 4, _MAX_SWEEP_SECONDS), self._sweep)

    def _sweep(self) -> None:
        self._tend_at = 0
        limit = time.time_ns() - self._max_age_seconds * 1e9
        old = [node for node in self._nodes.copy().values() if (node.span.start_time or 0) < limit]
        self._give_up(old, lost(ForcedEnd.MAX_AGE))
        if self._nodes and not self._tend_at:
            self._sweep_later()


def downstream_of(processor: object) -> SpanProcessor | None:
    return processor._downstream if isinstance(processor, DelegationSpanProcessor) else None


def end_open_spans(
    processors: Iterable[DelegationSpanProcessor], verdict: Verdict, around: Container[object] | None = None
) -> None:
    """End open spans of every sort, since their owners never will. Not to be called from a processor.

    With `around`, only those spans are ended, with what is beneath and above them.
    """
    for processor in processors:
        nodes = list(processor._nodes.copy().values())
        if around is not None:
            nodes = _related(nodes, around)
        processor._end_each(nodes[::-1], verdict, time.time_ns())


def _related(oldest_first: list[_Node], spans: Container[object]) -> list[_Node]:
    """The nodes of those spans, and the nodes beneath and above them."""
    chosen = set()
    for node in oldest_first:
        if node.span in spans or node.parent in chosen:
            chosen.add(node)
    for node in reversed(oldest_first):
        if node in chosen and node.parent is not None:
            chosen.add(node.parent)
    return [node for node in oldest_first if node in chosen]


def _is_detached(span: ReadableSpan) -> bool:
    return (span.attributes or {}).get(attr.DETACHED) is True


def _doomed(ended: _Node, is_step: bool) -> list[_Node]:
    """The open spans that end with a span, children first.

    A step takes every step beneath it. Any other span takes only delegations, and the steps beneath those.
    """
    doomed = []
    queue = [(ended, is_step)]
    for parent, ends_steps in queue:
        for node in parent.children.copy().values():
            if _is_detached(node.span):
                continue
            kind = kind_of(node.span)
            ends = kind is Kind.DELEGATION or (ends_steps and kind is not None)
            if ends:
                doomed.append(node)
            queue.append((node, ends or ends_steps))
    doomed.reverse()
    return doomed


def _hand_children_up(node: _Node) -> None:
    """Keep what still runs under an ended span within reach of the spans above it."""
    children, node.children = node.children, {}
    if not children:
        return
    parent = None if _is_detached(node.span) else node.parent
    for key, child in children.copy().items():
        child.parent = parent
        if parent is not None:
            parent.children[key] = child
