"""Decides which of LangChain's runs are steps, and how each ended. Callbacks and streams both feed it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from ...conventions.langchain import markers, messages
from ...kit import INTERRUPTED, SUCCESS, UNKNOWN, Kind, Outcome, Source, Verdict, attr, values
from . import content, endings, graphs, model_calls, node_outputs, nodes, parsers, tool_calls
from .graphs import has_node_tag
from .runs import OpenRuns, RunRecord
from .starts import Starter, identity

Metadata = Mapping[str, Any]
_NOTHING: Metadata = {}


class RunTree:
    """A `*_started` call returns the new run, or None for a duplicate. An end of no known run is ignored.

    `attributes` and `runnable` are for what only a live call shows.
    """

    def __init__(self, source: Source, decode: Callable[[Any], Any] | None = None) -> None:
        self._source = source
        self._starter = Starter(source, decode)
        self._runs = OpenRuns()
        self.get = self._runs.get
        self.get_open = self._runs.by_id.get

    def __len__(self) -> int:
        return len(self._runs)

    def is_open(self, run_id: Hashable) -> bool:
        return run_id in self._runs.by_id

    def chain_started(
        self,
        run_id: Hashable,
        parent_id: Hashable | None,
        name: str,
        tags: Sequence[str],
        metadata: Metadata,
        inputs: object,
        is_graph: bool = False,
        runnable: object = None,
    ) -> RunRecord | None:
        run = self._add(run_id, parent_id, name)
        if run is None:
            return None
        parent = run.parent
        run.agent_name = metadata.get("lc_agent_name")
        run.inputs = inputs
        if run.graph is None:
            run.thread_id = metadata.get("thread_id")
            run.resumes = inputs is None or messages.is_command(inputs)
        if parent is None:
            run.place = self._source.here()
            run.identity = identity(metadata, tags)
            if not is_graph and parent_id is None and "ls_integration" in metadata:
                run.is_surely_graph = name == markers.UNNAMED_GRAPH and run.agent_name is None
                is_graph = not run.is_surely_graph
        elif not is_graph and has_node_tag(tags):
            nodes.node_started(self._starter, run, parent, tags, metadata, inputs, runnable is not None)
            return run
        elif not is_graph and metadata.get("langgraph_node") == name and nodes.is_task(parent, metadata):
            nodes.task_started(self._starter, run, metadata, runnable is not None)
            return run
        elif run.agent_name is not None and run.agent_name != parent.agent_name:
            is_graph = True
        elif name == "prompt" and run.graph is not None and run.graph.is_guessed:
            nodes.prompt_started(run, run.graph)
        if is_graph or name == graphs.EXECUTOR:
            self._graph_started(run, inputs, runnable if is_graph else None)
        return run

    def parser_started(
        self, run_id: Hashable, parent_id: Hashable | None, name: str, reply: object
    ) -> RunRecord | None:
        run = self._add(run_id, parent_id, name)
        if run is not None:
            run.agent_name = run.parent and run.parent.agent_name
            parsers.started(run, reply)
        return run

    def reads_output(self, run: RunRecord) -> bool:
        """Whether `chain_ended` looks at this chain's output, which a stream would have to decode."""
        if run.step or run.delegation or run.is_surely_graph or run.is_parser:
            return True
        if run.is_node and run.graph is not None and (run.graph.calls or run.graph.step.is_loop):
            return True
        return run.awaits_step and self._source.captures_content

    def chain_ended(self, run_id: Hashable, outputs: object) -> None:
        run = self._runs.take(run_id)
        if run is None:
            return
        verdict, output = SUCCESS, None
        try:
            graph = run.graph
            if run.is_node and graph is not None:
                node_outputs.read(self._starter, run, graph, outputs, self._fail_if_open)
            elif run.is_graph and graph is not None:
                if graph.paused:
                    verdict = INTERRUPTED
                    return
                if graph.step.is_loop:
                    endings.loop_returned(self._starter, graph, outputs)
                if graph.is_executor and (answer := values.stored_fields(outputs)("output")) is not None:
                    outputs = answer
            elif run.is_parser:
                parsers.returned(self._starter, run, outputs)
            # A node's output is often the whole state, so it is not measured.
            if run.awaits_step or (run.step is not None and run.step.kind is Kind.NODE):
                output = messages.node_summary(outputs) if self._source.captures_content else None
            elif run.step or run.delegation or run.is_surely_graph:
                output = messages.summary(outputs)
        finally:
            self._close(run, verdict, output, outputs)

    def paused(self, run: RunRecord) -> None:
        """A graph stopped for a human. Its own end looks like a success."""
        graph = run.graph if run.is_graph and run.graph else self._starter.open_graph(run, run.inputs)
        graph.paused = True

    def tool_started(
        self,
        run_id: Hashable,
        parent_id: Hashable | None,
        name: str,
        metadata: Metadata,
        arguments: object,
        call_id: str | None,
        tags: Sequence[str] = (),
        description: object = None,
        is_direct: bool | None = None,
    ) -> RunRecord | None:
        """`is_direct` is the tool's `return_direct`, if that is known."""
        run = self._add(run_id, parent_id, name)
        if run is not None:
            attributes = {} if run.parent else identity(metadata, tags)
            attributes[attr.TOOL_DESCRIPTION] = description or None
            tool_calls.start(self._starter, run, metadata, arguments, call_id, is_direct, attributes)
        return run

    def tool_ended(self, run_id: Hashable, output: object) -> None:
        run = self._runs.take(run_id)
        if run is None or run.step is None:
            return
        verdict, result = UNKNOWN, output
        try:
            verdict, result = tool_calls.read_result(self._starter, run, run.step, output)
        finally:
            self._close_tool(run, verdict, result)

    def model_started(
        self,
        run_id: Hashable,
        parent_id: Hashable | None,
        name: object,
        metadata: Metadata,
        prompt: Sequence[object],
        tags: Sequence[str] = (),
        parameters: Metadata = _NOTHING,
        attributes: Metadata = _NOTHING,
    ) -> RunRecord | None:
        run = self._add(run_id, parent_id, "")
        if run is not None:
            own = {**attributes} if run.parent else {**attributes, **identity(metadata, tags)}
            model_calls.start(self._starter, run, name, metadata, prompt, parameters, own)
        return run

    def first_chunk_arrived(self, run: RunRecord) -> None:
        run.awaits_chunk = False
        if run.step is not None:
            run.step.chunk_arrived()

    def model_ended(self, run_id: Hashable, message: object, llm_output: object = None) -> None:
        run = self._runs.take(run_id)
        if run is not None and run.step is not None:
            if run.members:
                self._runs.release_members(run)
            model_calls.end(self._starter, run, run.step, message, llm_output)

    def retrieval_started(
        self,
        run_id: Hashable,
        parent_id: Hashable | None,
        name: str,
        metadata: Metadata,
        query: object,
        tags: Sequence[str] = (),
        attributes: Metadata = _NOTHING,
    ) -> RunRecord | None:
        run = self._add(run_id, parent_id, name)
        if run is not None:
            own: dict[str, Any] = {**attributes} if run.parent else {**attributes, **identity(metadata, tags)}
            parent = self._starter.enclosing(run.parent)
            run.step = self._starter.start(Kind.RETRIEVAL, name, parent, own, query)
        return run

    def retrieval_ended(self, run_id: Hashable, documents: object) -> None:
        run = self._runs.take(run_id)
        if run is None or run.step is None:
            return
        found = documents if type(documents) is list else []
        texts = [text for each in found if type(text := values.stored_fields(each)("page_content")) is str]
        try:
            if self._source.captures_content:
                run.step.describe(content.documents(found))
        finally:
            self._close(run, SUCCESS, "\n".join(texts))

    def raised(self, run_id: Hashable, verdict: Verdict) -> None:
        """A run of any type ended with an exception, which may be control flow."""
        run = self._runs.take(run_id)
        if run is None:
            return
        if run.call is not None:
            run.call.failure_seen = True
        if run.is_parser:
            parsers.raised(self._starter, run, verdict)
        elif run.parent is not None:
            run.parent.child_raised = True
        if run.step is not None and run.step.kind is Kind.TOOL:
            return self._close_tool(run, verdict, None)
        if run.is_node and (graph := run.graph) is not None:
            if verdict.outcome is Outcome.INTERRUPTED:
                graph.paused = True
            elif verdict.is_error or (verdict.failed and graph.failed_node is None):
                graph.failed_node = run.name
            if verdict.is_error and graph.step.is_loop and run.name in graphs.MODEL_NODES:
                endings.infer_bad_structure(self._starter, graph, verdict)
        self._close(run, verdict)

    def node_timed_out(self, top: RunRecord, namespace: object, verdict: Verdict) -> None:
        """End the node or task with this namespace, and the agent that it holds."""
        for run in list((top.members or {}).values()):
            if run.namespace == namespace:
                self.raised(run.id, verdict)
                if run.held_agent is not None:
                    run.held_agent.finish(verdict)

    def _add(self, run_id: Hashable, parent_id: Hashable | None, name: str) -> RunRecord | None:
        run = self._runs.add(run_id, parent_id, name, self._source.now())
        if run is not None and run.parent is not None and run.parent.returned is not None:
            tool_calls.end_returned(run.parent)
        return run

    def _graph_started(self, run: RunRecord, inputs: object, runnable: Any) -> None:
        is_executor = run.name == graphs.EXECUTOR if runnable is None else graphs.is_executor(runnable)
        if is_executor and (question := values.stored_fields(inputs)("input")) is not None:
            inputs = question
        elif runnable is not None and not is_executor and run.name == markers.UNNAMED_GRAPH:
            run.name = graphs.entrypoint_name(runnable) or run.name
        graph = self._starter.open_graph(run, inputs)
        if is_executor or runnable is not None:
            graph.is_guessed, graph.is_executor = False, is_executor
            graph.nodes = getattr(runnable, "nodes", ())
            graph.step.is_loop = is_executor or graphs.is_prebuilt_loop(runnable)

    def _fail_if_open(self, run_id: Hashable, verdict: Verdict) -> bool:
        """Older streams have no event for a tool that raises."""
        is_open = self.is_open(run_id)
        if is_open:
            self.raised(run_id, verdict)
        return is_open

    def _close_tool(self, run: RunRecord, verdict: Verdict, output: object) -> None:
        step, node = run.step, run.parent
        assert step is not None
        if verdict.failed and step.verdict is None and not step.attribute(attr.TARGET):
            tool_calls.note_failed_hand_off(step, run.graph, verdict)
        if node is None or not (node.is_node and self.is_open(node.id)):
            self._close(run, verdict, output)
        elif verdict.outcome is Outcome.INTERRUPTED:
            self._close_beneath(run, verdict, output)
            step.expect(verdict)
            node.pausing += (step,)
            if node.graph is not None and not step.has_delegated:
                node.graph.waiting.append(step.name)
        elif node.makes_one_call and output is not None and not verdict.failed:
            self._close_beneath(run, verdict, output)
            step.set_output(output)
            step.expect(verdict)
            tool_calls.end_returned(node)
            node.returned = step
        else:
            self._close(run, verdict, output)

    def _close(self, run: RunRecord, verdict: Verdict, output: object = None, state: object = None) -> None:
        if run.is_surely_graph:
            self._starter.open_graph(run, run.inputs)
        elif run.awaits_step and nodes.deserves_step(run, verdict):
            self._starter.open_node(run)
        self._close_beneath(run, verdict, output)
        if (step := run.step) is not None:
            try:
                if run.is_graph and run.graph is not None:
                    endings.graph_ended(self._starter, run.graph, verdict)
                step.set_output(output)
                if step.failed_steps and step.agent() is step:
                    step.result = messages.texts_written(run.inputs, state)
            finally:
                step.finish(verdict)
        run.inputs = None  # a task that outlives the run keeps this record, through its context

    def _close_beneath(self, run: RunRecord, verdict: Verdict, output: object) -> None:
        if run.returned is not None or run.pausing:
            tool_calls.end_returned(run)
            tool_calls.end_paused(run, was_swallowed=False)
        if run.members is not None:
            self._runs.release_members(run)
        if run.delegation is not None:
            run.delegation.set_output(output)
            run.delegation.finish(verdict)
