"""Starts the steps for LangChain's runs. A chain gets one only once it proves to be an agent or a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from ...conventions.langchain import markers, messages
from ...kit import Kind, Source, Step, context, pauses, run_attributes
from . import graphs
from .runs import GraphRecord, RunRecord

# Whether another instrumentation writes this run's spans, which then take our steps' outcomes.
beside_peer: ContextVar[bool] = ContextVar("truespan-beside-peer", default=False)


class Starter:
    def __init__(self, source: Source, decode: Callable[[Any], Any] | None) -> None:
        self.source, self.infer = source, source.infer
        # Decodes a recorded chain's input, which is worth the cost only once the chain proves to be a graph.
        self._decode = decode
        # Keeps a recorded stream's pauses apart from this process's own.
        self._pause_scope = object()

    def start(
        self,
        kind: Kind,
        name: object,
        parent: Step | None,
        attributes: dict[str, Any] | None = None,
        input: object = None,
        time_ns: int | None = None,
    ) -> Step:
        beside = beside_peer.get()
        return self.source.start(kind, name, parent, attributes, input, beside=beside, time_ns=time_ns)

    def enclosing(self, run: RunRecord | None, *, for_agent: bool = False) -> Step | None:
        """The step that a child of this run goes under."""
        while run is not None:
            if (step := run.delegation or run.step) is not None:
                return step
            if run.awaits_step and not for_agent:
                return self.open_node(run)
            if run.is_surely_graph:
                return self.open_graph(run, run.inputs).step
            if run.place is not None and run.members is not None and not context.current_step(run.place):
                # An outermost chain is a run once it does real work, since the trace needs one root.
                return self._open_agent(run, None, run.inputs)
            run = run.parent
        return None

    def open_node(self, run: RunRecord) -> Step:
        run.awaits_step = False
        parent = self.enclosing(run.parent)
        state = messages.node_summary(run.inputs) if self.source.captures_content else None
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

    def _open_graphs_step(self, run: RunRecord, graph: GraphRecord, inputs: object) -> Step:
        pause = None
        if graph.outer is None and run.thread_id is not None:
            graph.pause_key = self._pause_scope, str(_agent_name(run)), str(run.thread_id)
            pause = pauses.resume(graph.pause_key) if run.resumes else None
            pauses.forget(graph.pause_key)
        parent = self.enclosing(run.parent, for_agent=True)
        step = self._open_agent(run, parent, inputs, () if pause is None else pause.links)
        if pause is not None:
            pause.carry_into(step)
        if graph.outer is not None:
            graph.outer.take_hand_off(step.name)
        above = run.parent
        while above is not None and above.step is None:
            above.held_agent, above = step, above.parent
        if above is not None and above.step is not None and above.step.kind is Kind.TOOL:
            above.agents += (step,)
        return step

    def _open_agent(self, run: RunRecord, parent: Step | None, inputs: object, links: Any = ()) -> Step:
        run.step = self.source.start(
            None,
            _agent_name(run),
            parent,
            run.identity,
            messages.summary(inputs) if self.source.captures_content else None,
            beside=beside_peer.get(),
            at=run.place,
            time_ns=run.start_ns,
            links=links,
        )
        run.step.task = messages.task(inputs)
        return run.step


def identity(metadata: Mapping[str, Any], tags: Sequence[str]) -> dict[str, Any]:
    own = [tag for tag in tags if not str(tag).startswith(graphs.INTERNAL_TAGS)]
    return run_attributes(markers.conversation_id(metadata), metadata.get("user_id"), own, metadata)


def _taken_over(run: RunRecord, inputs: object) -> Step | None:
    """The delegation that the tool or node above opened for this graph."""
    above = run.parent
    while above is not None and above.step is None and above.delegation is None:
        above = above.parent
    if above is None or above.delegation is None:
        return None
    step, above.delegation = above.delegation, None
    if step.input is None and step.keeps_content():
        task = step.task  # what is compared for a retry must not depend on capture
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
