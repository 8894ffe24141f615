"""Where an integration or a recorded stream starts its steps. It chooses who writes each step's span."""

from __future__ import annotations

from collections.abc import Callable

from opentelemetry.context import Context
from opentelemetry.trace import Link

from ..conventions import attributes as attr
from ..core import settings
from ..core.outcomes import Kind
from ..core.steps import Attributes
from ..spans.step import Writes
from . import ambient
from .step import TrackedStep
from .tracker import Tracker


class Source:
    # Beside another tracer: whether we add every span that it leaves out, or only those of failed steps.
    fills_gaps = False
    # The kinds of step whose failures this source cannot see. Their successes become `unknown`.
    unseen: frozenset[Kind] = frozenset()

    def __init__(self, tracker: Tracker, context: Context | None = None) -> None:
        """A `context` stands in for the current one, which means nothing to a recorded stream."""
        self._tracker, self._context = tracker, context
        self.now = tracker.now
        self.infer_delegation = tracker.infer_delegation

    @property
    def captures_content(self) -> bool:
        return settings.current.capture_content

    def replays_when(self, is_replaying: Callable[[], bool] | None) -> None:
        """For a durable engine. A step that ends while this is true is counted, but not exported."""
        self._tracker.is_replaying = is_replaying

    def here(self) -> Context:
        """The present place in the trace, for a step that will be started later with `at`."""
        return ambient.CONTEXT.get() if self._context is None else self._context

    def start(
        self,
        kind: Kind | None,
        name: object,
        parent: TrackedStep | None = None,
        attributes: Attributes | None = None,
        input: object = None,
        *,
        beside: bool = False,
        at: Context | None = None,
        time_ns: int | None = None,
        links: tuple[Link, ...] = (),
    ) -> TrackedStep:
        """Start a step under `parent`, or under the current step where that is nearer.

        A `kind` of None is an agent: a run if it is outermost, else a delegation. `beside` says that another
        tracer may make this step's span.
        """
        writes = Writes.ALWAYS
        if kind is Kind.NODE and not settings.current.node_spans:
            writes = Writes.IF_FAILED
        elif beside:
            writes = Writes.IF_NONE_CAME if self.fills_gaps else Writes.IF_FAILED
        context = self._context if at is None else at
        step = self._tracker.start(
            kind,
            name,
            parent,
            attributes,
            input,
            time_ns=time_ns,
            context=context,
            writes=writes,
            links=links,
        )
        if self.unseen:
            step.unseen = self.unseen
        return step

    def infer(
        self,
        kind: Kind,
        name: object,
        parent: TrackedStep | None,
        attributes: Attributes | None = None,
        input: object = None,
        time_ns: int | None = None,
    ) -> TrackedStep:
        """Start a step for a call that never ran here. It goes under `parent`, whatever step is current."""
        attributes = {**(attributes or {}), attr.INFERRED: True}
        at = None if parent is None else Context()
        return self.start(kind, name, parent, attributes, input, at=at, time_ns=time_ns)
