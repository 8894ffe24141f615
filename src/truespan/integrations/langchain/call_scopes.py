"""Makes a step's span current inside the call that it stands for, and nowhere else.

A start callback can attach a context, but its end callback may run in another task, and cannot detach it.
So a scope around the call lets the start callback attach, and restores the context itself. It also sees
the exceptions for which LangChain sends no callback.
"""

from __future__ import annotations

import asyncio
import sys
from contextvars import ContextVar
from typing import Any

from ...kit import INTEGRATIONS, INTERRUPTED, Kind, StepScope, Verdict, context, verdict_of_exception
from .runs import RunRecord
from .starts import beside_peer
from .tree import RunTree

LANGCHAIN = INTEGRATIONS["langchain"]
tree = RunTree(LANGCHAIN)
current_scope: ContextVar[CallScope | None] = ContextVar("truespan-call-scope", default=None)
event_reader: ContextVar[EventReader | None] = ContextVar("truespan-event-reader", default=None)
# Whether another instrumentation makes its spans current after our callback, so that ours must not be.
peer_attaches_late: ContextVar[bool] = ContextVar("truespan-peer-attaches-late", default=False)
# Whether an async node's calls get its config without being passed it, and so know their parent.
NODES_PASS_CONFIG = sys.version_info >= (3, 11)


class CallScope(StepScope):
    """Around one call of a graph (`Kind.RUN`), node, tool, model or retriever. Callbacks start its step."""

    step = None
    variable = current_scope
    runs: tuple[RunRecord, ...] = ()
    # Whether another instrumentation writes the spans of its runs.
    has_peer = False
    # Undoes making the first run current.
    _first_run_token: object = None
    # For a graph: its config's `configurable`, which newer versions no longer copy into the metadata.
    configurable: dict[str, Any] | None = None

    def __init__(self, kind: Kind, instance: Any = None, call_id: str | None = None) -> None:
        self.kind = kind
        self.instance = instance
        self.call_id = call_id
        self._enclosing = current_scope.get() if kind in (Kind.RUN, Kind.MODEL) else None
        self.attaches = not peer_attaches_late.get()

    def true_parent(self, parent_id: object) -> object:
        """A tool that passes its `config` on can make its agent look like its sibling."""
        scope = self._enclosing
        if scope is not None and scope.kind is Kind.TOOL and scope.runs:
            tool = scope.runs[0]
            if tool.parent is not None and tool.parent.id == parent_id:
                return tool.id
        return parent_id

    def loops_node(self) -> RunRecord | None:
        """For a model: the node of an agent loop that calls it directly."""
        scope = self._enclosing
        while scope is not None and scope.kind is Kind.MODEL and not scope.runs:
            scope = scope._enclosing
        node = scope.runs[0] if scope is not None and scope.kind is Kind.NODE and scope.runs else None
        return node if node is not None and node.graph is not None and node.graph.step.is_loop else None

    def raised(self, error: BaseException) -> None:
        for run in self.runs:
            if tree.get(run.id) is run:
                tree.raised(run.id, verdict_of(run.id, error))

    def take(self, run: RunRecord) -> None:
        """Make a run that has just started current until the call ends."""
        self.runs += (run,)
        self.has_peer = beside_peer.get()
        if len(self.runs) == 1 and run.step is not None and self.attaches and not peer_attaches_late.get():
            self._first_run_token = context.enter(run.step)

    def leave_first_run(self) -> None:
        """One call with several prompts starts several runs, and no one of them can be current."""
        token, self._first_run_token = self._first_run_token, None
        if token is not None:
            context.restore(token)


class EventReader(StepScope):
    """Around `astream_events`, which cancels its run when the reader leaves, just as a timeout would."""

    variable = event_reader
    attaches = False
    # The outermost run, once it has started.
    runs: tuple[RunRecord, ...] = ()

    def yielded(self, item: object) -> None:
        # The reader's own cancellation reaches the run only while the reader waits for an event. So until it
        # asks for the next one, a cancelled run means that it has left.
        self.reader_left = True


def waiting_scope(kind: Kind) -> CallScope | None:
    """The scope whose call the starting run of this kind stands for."""
    scope = current_scope.get()
    if scope is None or scope.kind is not kind:
        return None
    if not scope.runs:
        return scope
    if kind is Kind.MODEL and tree.get(scope.runs[0].id) is not None:
        scope.leave_first_run()
        return scope
    return None


def verdict_of(run_id: object, exception: BaseException) -> Verdict:
    """A run that is cancelled because the reader of its stream has left is `interrupted`."""
    if isinstance(exception, asyncio.CancelledError):
        for scope in (current_scope.get(), event_reader.get()):
            if scope is not None and scope.reader_left and scope.runs and scope.runs[0].id == run_id:
                return INTERRUPTED
    return verdict_of_exception(exception)
