"""The tree of open spans. It only finds steps; the ledger has every rule.

Every span gets a node, because a span can say what it is long after it starts, and plain spans sit between
steps.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from ..conventions import attributes as attr
from ..conventions.dialects import Role, role_of
from ..conventions.span_record import attributes_copied, scope_of
from ..core.forks import ForkSafeLock
from ..core.hooks import inside_hook
from ..runtime import ambient
from ..runtime.step import TrackedStep
from ..spans.step import TAG
from . import observing
from .observed import ObservedSpan
from .outlet import Outlet

# How long a thread waits for another that is making a span's step. It has a limit so that nothing deadlocks.
_RECOGNITION_SECONDS = 1.0

# For the links between nodes. Nothing outside this file is called under it.
_lock = ForkSafeLock()


class OpenSpan:
    """A span's node, which the live span holds under `TAG`."""

    step: Any = None
    observed: ObservedSpan | None = None
    # The nearest step among the ended spans on the way to `parent`, which is the nearest open span above.
    above: TrackedStep | None = None
    # The exception that was being handled as the span started. It says nothing of how the span ends.
    in_flight: BaseException | None = None
    may_be_step = True
    # Made once the span has said that it is a step.
    _recognising: threading.RLock | None = None

    def __init__(self, span: Any, context: Context, outlet: Outlet) -> None:
        # These two are None once the span has ended.
        self.span: Any = span
        self._context: Context | None = context
        self._outlet = outlet
        self.children: dict[OpenSpan, None] = {}
        parent = _parent_of(span, context, outlet)
        with _lock.held:
            while parent is not None and parent.span is None:
                self.above = self.above or parent.step or parent.above
                parent = parent.parent
            self.parent: OpenSpan | None = parent
            if parent is not None:
                parent.children[self] = None
        setattr(span, TAG, self)

    def begin(self) -> None:
        """Start the span's step, if the span is another library's and says what it is."""
        scope = scope_of(self.span)
        if scope == attr.SCOPE or inside_hook.get():
            self.may_be_step = False
            return
        self.in_flight = sys.exc_info()[1]
        claim = ambient.claim.get()
        if claim is not None and claim.scope in ("", scope):
            self._observe(None, claim)
        else:
            self.recognise()

    def recognise(self, *, is_ending: bool = False) -> TrackedStep | None:
        """The span's step, which begins now if the span has only just said what it is."""
        if self.observed is None and self.may_be_step and (span := self.span) is not None:
            role = role_of(attributes_copied(span), scope_of(span), span.name)
            if role is not None and (is_ending or span.end_time is None):
                self._observe_once(role)
        return self.step  # type: ignore[no-any-return]

    def nearest_step(self) -> TrackedStep | None:
        """The step that this span is, or is inside of."""
        path = [self]
        while not (path[-1].step or path[-1].above) and (parent := path[-1].parent) is not None:
            path.append(parent)
        step = None
        for node in reversed(path):  # outermost first, so that no step has to start its ancestors
            step = node.recognise() or node.above or step
        return step

    def beneath(self) -> Iterator[OpenSpan]:
        """The open spans beneath this one, parents first."""
        queue = list(self.children)
        for node in queue:
            queue += list(node.children)
            yield node

    def close(self) -> None:
        """Take an ended span out of the tree. Its open children move to its parent."""
        with _lock.held:
            self.span = self._context = self.in_flight = None
            parent = self.parent
            if parent is not None:
                parent.children.pop(self, None)
            while self.children:
                child = self.children.popitem()[0]
                child.above, child.parent = child.above or self.step or self.above, parent
                if parent is not None:
                    parent.children[child] = None

    def drop(self) -> None:
        if (span := self.span) is not None:
            self._outlet.drop(span)

    def _observe_once(self, role: Role) -> None:
        """Children on several threads, and the span's own end, can all ask at once."""
        with _lock.held:
            recognising = self._recognising = self._recognising or threading.RLock()
        if recognising.acquire(timeout=_RECOGNITION_SECONDS):
            try:
                self._observe(role, None)
            finally:
                recognising.release()

    def _observe(self, role: Role | None, claim: ambient.Claim | None) -> None:
        span, context, self._context = self.span, self._context, None
        if span is None or context is None:
            return
        by_span = self.above or (self.parent.nearest_step() if self.parent else None)
        parent = ambient.nearer(observing.ambient_step(span, context), by_span)
        observed = observing.observe(span, self._outlet, role, parent, claim)
        self.step = observed.step
        self.observed = observed  # last, since other threads take it to mean that all is done


def _parent_of(span: Any, context: Context, outlet: Outlet) -> OpenSpan | None:
    parent = span.parent
    # An MCP server in this process takes its parent from the request, as any other does.
    if parent is None or (parent.is_remote and "mcp.method.name" not in span.attributes):
        return None
    # Work can start under a span that has already ended, and still belongs to that span's run.
    live = outlet.open.get(parent.span_id) or trace.get_current_span(context)
    return getattr(live, TAG, None)
