"""Starts the steps for LangChain's runs. A chain gets one only once it proves to be an agent or a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context
from opentelemetry.trace import Link

from ...conventions import attributes as attr
from ...conventions.langchain import graphs, markers, messages
from ...core import settings
from ...core.outcomes import Kind
from ...core.steps import Attributes
from ...runtime import ambient, pauses
from ...runtime.identity import run_attributes
from ...runtime.step import TrackedStep
from ...runtime.tracker import Tracker
from ...spans.step import Writes
from .runs import GraphRecord, RunRecord

# Whether another instrumentation writes this run's spans, which then take our steps' outcomes.
beside_peer: ContextVar[bool] = ContextVar("truespan-beside-peer", default=False)
# Whether that instrumentation makes its spans current after our callback, so that we must attach nothing.
peer_attaches_late: ContextVar[bool] = ContextVar("truespan-peer-attaches-late", default=False)


class Starter:
    def __init__(
        self, tracker: Tracker, context: Context | None, decode: Callable[[Any], Any] | None
    ) -> None:
        self.tracker = tracker
        # Decodes a recorded chain's input, which is worth the cost only once the chain proves to be a graph.
        self._decode = decode
        # Stands in for the current context, which means nothing to a recorded stream.
        self._context = context
        # Keeps a recorded stream's pauses apart from this process's own.
        self._source = object()

    def current_context(self) -> Context:
        return otel_context.get_current() if self._context is None else self._context

    def start(
        self,
        kind: Kind | None,
        name: object,
        parent: TrackedStep | None,
        attributes: Attributes | None = None,
        input: object = None,
        time_ns: int | None = None,
        context: Context | None = None,
        links: tuple[Link, ...] = (),
    ) -> TrackedStep:
        is_quiet = beside_peer.get() or (kind is Kind.NODE and not settings.current.node_spans)
        return self.tracker.start(
            kind,
            name,
            parent,
            attributes,
            input,
            time_ns=time_ns,
            context=self._context if context is None else context,
            writes=Writes.IF_FAILED if is_quiet else Writes.ALWAYS,
            links=links,
        )

    def infer(
        self,
        kind: Kind,
        name: object,
        parent: TrackedStep | None,
        attributes: Attributes,
        input: object = None,
        time_ns: int | None = None,
    ) -> TrackedStep:
        """Start a step that no run stands for. Whatever reveals it may run inside some other step."""
        attributes[attr.INFERRED] = True
        context = self._context if parent is None else Context()
        return self.tracker.start(kind, name, parent, attributes, input, time_ns=time_ns, context=context)

    def enclosing(self, run: RunRecord | None, *, for_agent: bool = False) -> TrackedStep | None:
        """The step that a child of this run goes under."""
        while run is not None:
            if (step := run.delegation or run.step) is not None:
                return step
            if run.awaits_step and not for_agent:
                return self.open_node(run)
            if run.is_surely_graph:
                return self.open_graph(run, run.inputs).step
            if run.context is not None and run.members is not None and not ambient.current_step(run.context):
                # An outermost chain is a run once it does real work, since the trace needs one root.
                return self._open_agent(run, None, run.inputs)
            run = run.parent
        return None

    def open_node(self, run: RunRecord) -> TrackedStep:
        run.awaits_step = False
        parent = self.enclosing(run.parent)
        state = messages.node_summary(run.inputs) if settings.current.capture_content else None
        run.step = self.start(Kind.NODE, run.name, parent, None, state, run.start_ns)
        run.step.task = None
        return run.step

    def open_graph(self, run: RunRecord, inputs: object) -> GraphRecord:
        graph = GraphRecord(run.graph)
        run.is_surely_graph = False
        run.inputs = inputs = inputs if self._decode is None else self._decode(inputs)
        graph.step = run.step or _taken_over(run, inputs) or self._open_graphs_step(run, graph, inputs)
        run.step, run.graph, run.is_graph = graph.step, graph, True
        return graph

    def _open_graphs_step(self, run: RunRecord, graph: GraphRecord, inputs: object) -> TrackedStep:
        pause = None
        if graph.outer is None and run.thread_id is not None:
            graph.pause_key = self._source, str(_agent_name(run)), str(run.thread_id)
            pause = pauses.resume(graph.pause_key) if run.resumes else None
            pauses.forget(graph.pause_key)
        parent = self.enclosing(run.parent, for_agent=True)
        step = self._open_agent(run, parent, inputs, () if pause is None else pause.links)
        if pause is not None:
            pause.carry_into(step)
        if graph.outer is not None:
            graph.outer.strike_hand_off(step.name)
        above = run.parent
        while above is not None and above.step is None:
            above.held_agent, above = step, above.parent
        return step

    def _open_agent(
        self, run: RunRecord, parent: TrackedStep | None, inputs: object, links: tuple[Link, ...] = ()
    ) -> TrackedStep:
        name, question = _agent_name(run), _question(inputs)
        run.step = self.start(None, name, parent, run.identity, question, run.start_ns, run.context, links)
        run.step.task = messages.task(inputs)
        return run.step


def identity(metadata: Mapping[str, Any], tags: Sequence[str]) -> Attributes:
    own = [tag for tag in tags if not str(tag).startswith(graphs.INTERNAL_TAGS)]
    return run_attributes(markers.conversation_id(metadata), metadata.get("user_id"), own, metadata)


def _question(inputs: object) -> object:
    return messages.summary(inputs) if settings.current.capture_content else None


def _taken_over(run: RunRecord, inputs: object) -> TrackedStep | None:
    """The delegation that the tool or node above opened for this graph."""
    above = run.parent
    while above is not None and above.step is None and above.delegation is None:
        above = above.parent
    if above is None or above.delegation is None:
        return None
    step, above.delegation = above.delegation, None
    if step.input is None and settings.current.capture_content:
        task = step.task
        step.set_input(messages.summary(inputs))
        step.task = task
    return step


def _agent_name(run: RunRecord) -> object:
    parent = run.parent
    # Metadata is inherited, so a name there is this graph's own only if its parent has another.
    if run.agent_name is not None and (parent is None or run.agent_name != parent.agent_name):
        return run.agent_name
    if run.name == markers.UNNAMED_GRAPH:
        while parent is not None and not parent.is_node and parent.step is None:
            parent = parent.parent
        if parent is not None and parent.name:
            return parent.name
    return run.name
