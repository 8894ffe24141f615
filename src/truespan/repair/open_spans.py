"""The live spans that the processor has seen start. This only finds steps; the ledger has every rule.

A span can say what it is long after it starts, and plain spans sit between steps. So every open span is
listed, and one in or around a step also gets an entry. Any other takes no lock, and stays out of the ledger.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from opentelemetry.context import Context

from ..conventions import attributes as attr
from ..conventions.dialects import ROLE_KEYS, Role, dialect_of, role_of
from ..core.hooks import inside_hook
from ..runtime import ambient
from ..runtime.step import TrackedStep
from ..spans import sdk
from ..spans.step import LISTS, TAG
from . import recognition
from .observed import ObservedSpan, Outlet


class OpenSpans:
    """One processor's open spans."""

    def __init__(self, outlet: Outlet) -> None:
        self.by_id: dict[int, Any] = {}
        self.outlet = outlet
        LISTS.add(self)

    def add(self, span: Any, context: Context) -> None:
        """Give a starting span its entry, or share the one that another processor of ours gave it."""
        entry = getattr(span, TAG, None)
        if entry is not None:
            entry.outlets += (self.outlet,)
        else:
            outlets = (*_outlets_of(span), self.outlet) if len(LISTS) > 1 else (self.outlet,)
            OpenSpan(span, context, outlets, self._above(span, context.get(ambient.SPAN))).begin()

    def entry_of(self, span: Any) -> OpenSpan:
        """A listed span's entry, which it gets now if it had no need of one."""
        entry: OpenSpan | None = getattr(span, TAG, None)
        if entry is None:
            entry = OpenSpan(span, Context(), _outlets_of(span) or (self.outlet,), self._above(span, None))
            entry.was_only_listed = True
        return entry

    def enter_beneath(self, ended: OpenSpan) -> None:
        """Give entries to the spans beneath one that had none when they started."""
        found = {ended.span.context.span_id: ended}
        for key, span in self.by_id.copy().items():
            if span.parent is not None and (parent := found.get(span.parent.span_id)) is not None:
                found[key] = getattr(span, TAG, None) or OpenSpan(span, Context(), _outlets_of(span), parent)

    def entries(self) -> list[OpenSpan]:
        """Oldest first."""
        return [self.entry_of(span) for span in self.by_id.copy().values()]

    def _above(self, span: Any, current: Any) -> OpenSpan | None:
        parent = span.parent
        # An MCP server in this process takes its parent from the request, as any other does.
        if parent is None or (parent.is_remote and "mcp.method.name" not in sdk.attributes_of(span)):
            return None
        if (live := self.by_id.get(parent.span_id)) is not None:
            return self.entry_of(live)
        # Work can start under a span that has already ended, and still belongs to that span's run.
        entry: OpenSpan | None = getattr(current, TAG, None)
        return entry or (self._above(current, None) if hasattr(current, "parent") else None)


def _outlets_of(span: Any) -> tuple[Outlet, ...]:
    return tuple(each.outlet for each in list(LISTS) if each.by_id.get(span.context.span_id) is span)


class OpenSpan:
    """A live span's tag. Every processor of ours on one provider shares it."""

    # The exception that was being handled as the span started, which so says nothing of its end.
    in_flight: BaseException | None = None
    may_be_step = True
    was_only_listed = False
    step: Any = None
    observed: ObservedSpan | None = None
    # The nearest step among the ended spans on the way to `parent`, which is the nearest open span above.
    above: TrackedStep | None = None

    def __init__(
        self, span: Any, context: Context, outlets: tuple[Outlet, ...], parent: OpenSpan | None
    ) -> None:
        # These two are None once the span has ended.
        self.span: Any = span
        self.context: Context | None = context
        self.outlets = outlets
        self.children: dict[OpenSpan, None] = {}
        while parent is not None and parent.span is None:
            self.above = self.above or parent.step or parent.above
            parent = parent.parent
        self.parent: OpenSpan | None = parent
        if parent is not None:
            parent.children[self] = None
        setattr(span, TAG, self)

    def begin(self) -> None:
        """At the span's start."""
        span = self.span
        self.in_flight = sys.exc_info()[1]
        scope = span.instrumentation_scope
        name = (scope.name or "") if scope is not None else ""
        self.may_be_step = name != attr.SCOPE and not inside_hook.get()
        if self.may_be_step:
            if (claim := ambient.claim.get()) is not None:
                self._observe(None, claim)
            elif dialect_of(name).role or not ROLE_KEYS.isdisjoint(sdk.attributes_of(span)):
                self.recognise()

    def recognise(self, ended: Any = None) -> TrackedStep | None:
        """The span's step, which begins now if the span has only just said what it is."""
        if self.may_be_step and self.observed is None and (span := self.span) is not None:
            scope = span.instrumentation_scope
            role = role_of(sdk.attributes_of(span), (scope.name or "") if scope else "", span.name)
            if role is not None and (ended is not None or span.end_time is None):
                self._observe(role, None)
        return self.step  # type: ignore[no-any-return]

    def nearest_step(self) -> TrackedStep | None:
        entry: OpenSpan | None = self
        while entry is not None:
            if (step := entry.step or entry.recognise() or entry.above) is not None:
                return step
            entry = entry.parent
        return None

    def beneath(self) -> Iterator[OpenSpan]:
        """The open spans beneath this one, parents first."""
        queue = list(self.children)
        for entry in queue:
            queue += list(entry.children)
            yield entry

    def close(self) -> None:
        """The span has ended. What still runs beneath it stays within reach of the spans above."""
        self.span = self.context = self.in_flight = None
        parent = self.parent
        if parent is not None:
            parent.children.pop(self, None)
        while self.children:
            child = self.children.popitem()[0]
            child.above, child.parent = child.above or self.step or self.above, parent
            if parent is not None:
                parent.children[child] = None

    def _observe(self, role: Role | None, claim: ambient.Claim | None) -> None:
        span, context = self.span, self.context
        self.may_be_step = False
        if span is None or context is None:
            return
        by_span = self.above or (self.parent.nearest_step() if self.parent else None)
        parent = ambient.nearer(recognition.ambient_step(span, context), by_span)
        self.observed = recognition.observe(self, role, parent, claim)
        self.step = self.observed.step
