"""The live spans that the processor has seen start. This only finds steps; the ledger has every rule.

A span can say what it is long after it starts, and plain spans sit between steps. So every open span is
listed, and one in or around a step also gets an entry. Any other takes no lock, and stays out of the ledger.
"""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Iterator
from itertools import islice
from typing import Any

from opentelemetry.context import Context

from ..conventions import attributes as attr
from ..conventions.dialects import ROLE_KEYS, Role, dialect_of, role_of
from ..conventions.span_record import attributes_copied, scope_of
from ..core.forks import ForkSafeLock
from ..core.hooks import inside_hook
from ..runtime import ambient
from ..runtime.step import TrackedStep
from ..spans.step import LISTS, TAG, existing_tag, listed_parent
from . import recognition
from .observed import ObservedSpan
from .outlet import Outlet

# How long a thread waits for another that is making a span's step. It has a limit so that nothing deadlocks.
_RECOGNITION_SECONDS = 1.0
# How many of the newest spans a plain span's failure looks at, so that an outage costs linear time.
_MAX_GLANCE = 200

# For the links between entries. Nothing outside this file is called under it.
_lock = ForkSafeLock()


class OpenSpans:
    """One processor's open spans."""

    def __init__(self, outlet: Outlet) -> None:
        self.by_id = outlet.open
        self.outlet = outlet
        LISTS.add(self)

    def add(self, span: Any, context: Context, scope: str) -> None:
        """Give a starting span its entry, or share the one that another processor of ours gave it."""
        entry = getattr(span, TAG, None)
        if type(entry) is OpenSpan:
            entry.outlets += (self.outlet,)
            return
        outlets = (*_outlets_of(span), self.outlet) if len(LISTS) > 1 else (self.outlet,)
        entry = OpenSpan(span, context, outlets, self._above(span, context.get(ambient.SPAN)))
        if scope == attr.SCOPE or inside_hook.get():
            entry.may_be_step = False
        else:
            entry.begin(scope)

    def entry_of(self, span: Any) -> OpenSpan:
        """A listed span's entry, which it gets now if it had no need of one."""
        if type(getattr(span, TAG, None)) is not OpenSpan:
            outlets, parent = _outlets_of(span) or (self.outlet,), self._above(span, listed_parent(span))
            with _lock.held:
                if (tag := existing_tag(span)) is None:
                    OpenSpan(span, Context(), outlets, parent).may_lack_children = True
                elif type(tag) is Leaf:
                    OpenSpan(span, Context(), outlets, parent, tag)
        return getattr(span, TAG)  # type: ignore[no-any-return]

    def is_in_step(self, span: Any) -> bool:
        """Whether a span's parent is an open step, through which the ledger reaches it."""
        parent = span.parent and self.by_id.get(span.parent.span_id)
        return (tag := existing_tag(parent)) is not None and tag.step is not None

    def may_hide_delegation(self, failed: Any) -> bool:
        """Whether a span that started after this plain one has since said that it is a step."""
        for span in list(islice(reversed(self.by_id.values()), _MAX_GLANCE)):
            if span.start_time < failed.start_time:
                break
            if existing_tag(span) is None and not ROLE_KEYS.isdisjoint(attributes_copied(span)):
                return True
        return False

    def find_children(self) -> None:
        """Give entries to the spans that had none when they started, so that their ancestors know of them.

        Every span since the last search gets one, so that each is looked at once however many fail.
        """
        newer = []
        for span in reversed(self.by_id.copy().values()):
            if getattr(getattr(span, TAG, None), "was_searched", False):
                break
            newer.append(span)
        for entry in [self.entry_of(span) for span in reversed(newer)]:
            entry.was_searched, entry.may_lack_children = True, False

    def entries(self, started_before_ns: float = math.inf) -> list[OpenSpan]:
        """Oldest first."""
        spans = self.by_id.copy().values()
        return [self.entry_of(span) for span in spans if (span.start_time or 0) < started_before_ns]

    def _above(self, span: Any, current: Any) -> OpenSpan | None:
        parent = span.parent
        # An MCP server in this process takes its parent from the request, as any other does.
        if parent is None or (parent.is_remote and "mcp.method.name" not in attributes_copied(span)):
            return None
        if (live := self.by_id.get(parent.span_id)) is not None:
            return self.entry_of(live)
        # Work can start under a span that has already ended, and still belongs to that span's run.
        if existing_tag(current) is None:
            return self._above(current, listed_parent(current)) if hasattr(current, "parent") else None
        is_ended_leaf = type(getattr(current, TAG)) is Leaf and current.end_time is not None
        entry = self.entry_of(current)
        if is_ended_leaf:
            entry.close()
        return entry


def _outlets_of(span: Any) -> tuple[Outlet, ...]:
    return tuple(each.outlet for each in list(LISTS) if each.by_id.get(span.context.span_id) is span)


class Leaf:
    """The tag of a tool's or a model's span of ours in a step. Most have no child, and so need no entry."""

    step: Any = None

    def nearest_step(self) -> TrackedStep | None:
        return self.step  # type: ignore[no-any-return]


class OpenSpan:
    """A live span's tag. Every processor of ours on one provider shares it."""

    # The exception that was being handled as the span started, which so says nothing of its end.
    in_flight: BaseException | None = None
    may_be_step = True
    _is_recognised = False
    # For `find_children`: whether the span was only listed at first, and whether a search has passed it.
    may_lack_children = was_searched = False
    step: Any = None
    observed: ObservedSpan | None = None
    # The nearest step among the ended spans on the way to `parent`, which is the nearest open span above.
    above: TrackedStep | None = None

    def __init__(
        self,
        span: Any,
        context: Context,
        outlets: tuple[Outlet, ...],
        parent: OpenSpan | None,
        leaf: Leaf | None = None,
    ) -> None:
        if leaf is not None:
            self.step, self.may_be_step = leaf.step, False
        # These two are None once the span has ended.
        self.span: Any = span
        self.context: Context | None = context
        self.outlets = outlets
        self.children: dict[OpenSpan, None] = {}
        self._recognising = threading.RLock()
        with _lock.held:
            while parent is not None and parent.span is None:
                self.above = self.above or parent.step or parent.above
                parent = parent.parent
            self.parent: OpenSpan | None = parent
            if parent is not None:
                parent.children[self] = None
            setattr(span, TAG, self)

    def begin(self, scope: str) -> None:
        """At the start of another library's span."""
        self.in_flight = sys.exc_info()[1]
        if (claim := ambient.claim.get()) is not None:
            self._observe(None, claim)
        elif dialect_of(scope).role or not ROLE_KEYS.isdisjoint(attributes_copied(self.span)):
            self.recognise()

    def recognise(self, *, is_ending: bool = False) -> TrackedStep | None:
        """The span's step, which begins now if the span has only just said what it is."""
        if self.may_be_step and self.observed is None and (span := self.span) is not None:
            role = role_of(attributes_copied(span), scope_of(span), span.name)
            # Children on several threads, and the span's own end, can all ask at once.
            if role is not None and self._recognising.acquire(timeout=_RECOGNITION_SECONDS):
                try:
                    if not self._is_recognised and (is_ending or span.end_time is None):
                        self._observe(role, None)
                finally:
                    self._recognising.release()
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
        with _lock.held:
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
        self._is_recognised = True
        if span is None or context is None:
            return
        by_span = self.above or (self.parent.nearest_step() if self.parent else None)
        parent = ambient.nearer(recognition.ambient_step(span, context), by_span)
        observed = recognition.observe(self, role, parent, claim)
        self.step = observed.step
        self.observed = observed  # last, since other threads take it to mean that all is done
