"""Decides which of LangChain's runs are steps, and how each ended. Callbacks and streams both feed it."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from ...conventions import attributes as attr
from ...conventions.langchain import markers, messages
from ...core import settings
from ...core.content import captured, captured_messages
from ...core.forks import after_fork
from ...core.outcomes import INTERRUPTED, SUCCESS, UNKNOWN, Kind, Outcome, Verdict, failure, inherited
from ...core.steps import Attributes
from ...core.values import field, fields, stored_fields
from ...runtime import ambient
from ...runtime.step import TrackedStep
from ...runtime.tracker import Tracker
from ...spans.step import Writes
from .runs import GraphRecord, RequestedCall, RunRecord

Metadata = Mapping[str, Any]

# Whether another instrumentation writes this run's spans, which then take our steps' outcomes.
beside_peer: ContextVar[bool] = ContextVar("truespan-beside-peer", default=False)
# Whether that instrumentation makes its spans current after our callback, so that we must attach nothing.
peer_attaches_late: ContextVar[bool] = ContextVar("truespan-peer-attaches-late", default=False)


class RunTree:
    """A `*_started` call returns the new run, or None for a duplicate. An end of no known run is ignored."""

    def __init__(self, tracker: Tracker, context: Context | None = None) -> None:
        self._tracker = tracker
        # Stands in for the current context, which means nothing to a recorded stream.
        self._context = context
        self._runs: dict[Hashable, RunRecord] = {}
        # Runs that outlive their root. Each stays known only while real work refers to it.
        self._stragglers: weakref.WeakValueDictionary[Hashable, RunRecord] = weakref.WeakValueDictionary()
        after_fork(self._forget)

    def __len__(self) -> int:
        return len(self._runs) + len(self._stragglers)

    def get(self, run_id: Hashable) -> RunRecord | None:
        return self._runs.get(run_id) or self._stragglers.get(run_id)

    def is_open(self, run_id: Hashable) -> bool:
        return run_id in self._runs

    def chain_started(
        self,
        run_id: Hashable,
        parent_id: Hashable | None,
        name: str,
        tags: Sequence[str],
        metadata: Metadata,
        inputs: object,
        is_graph: bool = False,
    ) -> RunRecord | None:
        run = self._add(run_id, parent_id, name)
        if run is None:
            return None
        parent = run.parent
        run.agent_name = metadata.get("lc_agent_name")
        if parent is None:
            run.context = self._current_context()
            run.conversation_id = markers.conversation_id(metadata)
            is_graph = is_graph or (parent_id is None and "ls_integration" in metadata)
        elif not is_graph and has_node_tag(tags):
            self._node_started(run, parent, inputs)
            return run
        elif run.agent_name is not None and run.agent_name != parent.agent_name:
            is_graph = True
        if is_graph:
            self._open_graph(run, inputs)
        return run

    def chain_ended(self, run_id: Hashable, outputs: object) -> None:
        run = self._take(run_id)
        if run is None:
            return
        graph = run.graph
        if run.is_node and graph is not None and graph.calls:
            self._read_answers(run, graph, outputs)
        if run.step is not None or run.delegation is not None:
            paused = run.is_graph and graph is not None and graph.paused
            self._close(
                run, INTERRUPTED if paused else SUCCESS, None if paused else messages.summary(outputs)
            )
        elif run.returned is not None or run.members is not None:
            self._close(run, SUCCESS)

    def paused(self, run: RunRecord) -> None:
        """A graph stopped for a human. Its own end looks like a success."""
        if not run.is_graph:
            self._open_graph(run, None)
        assert run.graph is not None
        run.graph.paused = True

    def tool_started(
        self,
        run_id: Hashable,
        parent_id: Hashable | None,
        name: str,
        metadata: Metadata,
        arguments: object,
        call_id: str | None,
    ) -> RunRecord | None:
        run = self._add(run_id, parent_id, name)
        if run is None:
            return None
        run.agent_name = metadata.get("lc_agent_name")
        if run.graph is not None:
            run.call = run.graph.claim(call_id, name, arguments)
            if run.call is not None:
                run.call.run_id = run_id
        run.call_id = call_id
        subagent = markers.subagent(name, arguments)
        run.hand_off = markers.declared_hand_off(metadata)
        attributes: Attributes = {attr.CALL_ID: call_id, attr.TARGET: subagent or run.hand_off}
        run.step = self._start(Kind.TOOL, name, run, metadata, attributes, captured(arguments))
        if subagent is not None:
            run.delegation = self._start_step(Kind.DELEGATION, subagent, run.step)
        return run

    def tool_ended(self, run_id: Hashable, output: object) -> None:
        run = self._take(run_id)
        if run is None or run.step is None:
            return
        step = run.step
        answer = _own_answer(output, run.call_id)
        if run.call_id is None and answer is not None:
            call_id = field(answer, "tool_call_id")
            step.describe({attr.CALL_ID: call_id})
            if run.graph is not None and isinstance(call_id, str):
                run.call = run.graph.claim(call_id, run.name, None)
        verdict = markers.verdict_of_answer(run.name, output if answer is None else answer)
        failed = verdict is not SUCCESS and verdict.failed
        if run.call is not None:
            run.call.failure_seen = failed or fields(answer)("status") == "error"
        if not failed and answer is not output:
            self._note_hand_offs(run, step, output)
        if answer is not None:
            output = messages.text(answer)
        elif messages.is_command(output):
            output = ""  # its update is the graph's state, and no result
        self._close(run, verdict, output, may_wait=True)

    def model_started(
        self,
        run_id: Hashable,
        parent_id: Hashable | None,
        name: object,
        metadata: Metadata,
        prompt: Sequence[object],
    ) -> RunRecord | None:
        run = self._add(run_id, parent_id, "")
        if run is not None:
            input = None
            if settings.current.capture_content:
                input = captured_messages(messages.for_capture(reversed(prompt)))
            attributes = {attr.PROVIDER: metadata.get("ls_provider")}
            run.step = self._start(
                Kind.MODEL, metadata.get("ls_model_name") or name, run, metadata, attributes, input
            )
        return run

    def model_ended(self, run_id: Hashable, message: object, llm_output: object = None) -> None:
        run = self._take(run_id)
        if run is None or run.step is None:
            return
        try:
            if run.graph is not None:
                run.graph.model_was_called = True
                run.graph.expect(messages.tool_calls(message))
            run.step.describe(messages.model_facts(message, llm_output))
            if message is not None:
                run.step.output_size = len(messages.text(message))
                if settings.current.capture_content:
                    reply = (each._replace(role="assistant") for each in messages.for_capture([message]))
                    run.step.output = captured_messages(reply)
        finally:
            self._close(run, SUCCESS)

    def retrieval_started(
        self, run_id: Hashable, parent_id: Hashable | None, name: str, metadata: Metadata, query: object
    ) -> RunRecord | None:
        run = self._add(run_id, parent_id, name)
        if run is not None:
            run.step = self._start(Kind.RETRIEVAL, name, run, metadata, {}, captured(query))
        return run

    def retrieval_ended(self, run_id: Hashable, documents: object) -> None:
        if (run := self._take(run_id)) is not None:
            texts = (
                (stored_fields(each)("page_content") for each in documents) if type(documents) is list else ()
            )
            self._close(run, SUCCESS, "\n".join(text for text in texts if type(text) is str))

    def raised(self, run_id: Hashable, verdict: Verdict) -> None:
        """A run of any type ended with an exception, which may be control flow."""
        run = self._take(run_id)
        if run is None:
            return
        if run.call is not None:
            run.call.failure_seen = True
        if run.is_node and (graph := run.graph) is not None:
            if verdict.outcome is Outcome.INTERRUPTED:
                graph.paused = True
            elif verdict.outcome is Outcome.ERROR or (verdict.failed and graph.failed_node is None):
                graph.failed_node = run.name
        self._close(run, verdict)

    def flush(self, top: RunRecord) -> None:
        """End the tools under `top` that have returned, when a stream will say no more of their nodes."""
        for run in (*(top.members or {}).values(), top):
            self._end_returned(run)

    def _forget(self) -> None:
        self._runs.clear()

    def _current_context(self) -> Context:
        return otel_context.get_current() if self._context is None else self._context

    def _add(self, run_id: Hashable, parent_id: Hashable | None, name: str) -> RunRecord | None:
        if run_id in self._runs:
            return None
        parent = None if parent_id is None else self._runs.get(parent_id) or self._stragglers.get(parent_id)
        run = self._runs[run_id] = RunRecord(run_id, name, parent, self._tracker.now())
        family = None
        if parent is not None:
            run.graph = parent.graph
            family = parent.family if parent.members is None else parent.members
            if parent.returned is not None:
                self._end_returned(parent)
        if family is None:
            run.members = {}
        else:
            run.family = family
            family[run_id] = run
        return run

    def _take(self, run_id: Hashable) -> RunRecord | None:
        run = self._runs.pop(run_id, None) or self._stragglers.pop(run_id, None)
        if run is not None and run.family is not None:
            run.family.pop(run_id, None)
        return run

    def _start(
        self,
        kind: Kind | None,
        name: object,
        run: RunRecord,
        metadata: Metadata,
        attributes: Attributes,
        input: str | None,
    ) -> TrackedStep:
        if run.parent is None:
            attributes[attr.CONVERSATION_ID] = markers.conversation_id(metadata)
        parent = self._enclosing_step(run.parent)
        return self._start_step(kind, name, parent, attributes, input)

    def _start_step(
        self,
        kind: Kind | None,
        name: object,
        parent: TrackedStep | None,
        attributes: Attributes | None = None,
        input: str | None = None,
        time_ns: int | None = None,
        context: Context | None = None,
    ) -> TrackedStep:
        writes = Writes.IF_FAILED if beside_peer.get() else Writes.ALWAYS
        context = self._context if context is None else context
        return self._tracker.start(
            kind, name, parent, attributes, input, time_ns=time_ns, context=context, writes=writes
        )

    def _enclosing_step(self, run: RunRecord | None) -> TrackedStep | None:
        while run is not None:
            if (step := run.delegation or run.step) is not None:
                return step
            if run.context is not None and run.members is not None and not ambient.current_step(run.context):
                # An outermost chain is a run once it does real work, since the trace needs one root.
                return self._open_agent(run, None, None)
            run = run.parent
        return None

    def _open_graph(self, run: RunRecord, inputs: object) -> None:
        run.graph = GraphRecord(run.graph)
        run.is_graph = True
        if run.step is not None:
            return
        above = run.parent
        while above is not None and above.step is None and above.delegation is None:
            above = above.parent
        if above is not None and above.delegation is not None:
            run.step, above.delegation = above.delegation, None
            return
        step = self._open_agent(run, self._enclosing_step(run.parent), inputs)
        if run.graph.outer is not None:
            _strike_hand_off(run.graph.outer, step.name)

    def _open_agent(self, run: RunRecord, parent: TrackedStep | None, inputs: object) -> TrackedStep:
        run.step = self._start_step(
            None,
            _agent_name(run),
            parent,
            {attr.CONVERSATION_ID: run.conversation_id},
            captured(messages.summary(inputs)) if settings.current.capture_content else None,
            time_ns=run.start_ns,
            context=run.context,
        )
        return run.step

    def _node_started(self, run: RunRecord, parent: RunRecord, inputs: object) -> None:
        if not parent.is_graph:  # an unnamed graph looks like any chain until now
            self._open_graph(parent, parent.inputs)
        graph = run.graph = parent.graph
        assert graph is not None
        run.is_node = True
        call = messages.sent_call(inputs)
        if call is not None:
            run.makes_one_call = True
        if not graph.model_was_called:
            graph.expect_resumed([call] if call else messages.tool_calls(messages.last_message(inputs)))
        if graph.hand_offs and _strike_hand_off(graph, run.name):
            run.delegation = self._start_step(Kind.DELEGATION, run.name, parent.step)

    def _note_hand_offs(self, run: RunRecord, step: TrackedStep, output: object) -> None:
        """The target of a hand-off runs later, as a node. The tool's success says nothing about it."""
        for node, in_parent in messages.destinations(output):
            graph = run.graph
            if in_parent and graph is not None:
                graph = graph.outer
            elif not (run.hand_off or markers.named_hand_off(run.name)):
                continue  # routing within one agent
            if attr.TARGET not in step.end_attributes:
                step.hands_to(run.hand_off or node, attr.PASS_CONTROL)
            if graph is not None:
                graph.hand_offs.setdefault(node, []).append(self._tracker.now())

    def _read_answers(self, node: RunRecord, graph: GraphRecord, outputs: object) -> None:
        """Find the failures that no tool callback shows: unknown tools, and middleware's refusals."""
        for message in messages.tool_messages(outputs):
            read = fields(message)
            call_id = read("tool_call_id")
            call = graph.calls.pop(call_id, None) if isinstance(call_id, str) else None
            if call is None or call.failure_seen or read("status") != "error":
                continue
            call.failure_seen = True
            verdict = markers.verdict_of_answer(call.name, message)
            if node.returned is not None:
                self._end_returned(node, verdict)
            elif call.run_id in self._runs:  # older streams have no event for a tool that raises
                self.raised(call.run_id, verdict)
            elif verdict.failed:
                self._infer_tool(node, call, verdict, messages.text(message))

    def _infer_tool(self, node: RunRecord, call: RequestedCall, verdict: Verdict, output: str) -> None:
        attributes: Attributes = {attr.CALL_ID: call.id, attr.INFERRED: True}
        step = self._start(Kind.TOOL, call.name, node, {}, attributes, captured(call.arguments))
        target = markers.subagent(call.name, call.arguments) or markers.named_hand_off(call.name)
        if target and not call.started:
            step.hands_to(target)
        step.set_output(output)
        self._tracker.finish(step, verdict)

    def _end_returned(self, node: RunRecord, verdict: Verdict = SUCCESS) -> None:
        returned, node.returned = node.returned, None
        if returned is not None:
            self._tracker.finish(returned[0], verdict, returned[1])

    def _close(
        self, run: RunRecord, verdict: Verdict, output: object = None, *, may_wait: bool = False
    ) -> None:
        if run.returned is not None:
            self._end_returned(run)
        if run.members is not None:
            self._let_go(run)
        if run.delegation is not None:
            self._finish(run.delegation, verdict, output)
        step = run.step
        if step is None:
            return
        if run.is_graph and run.graph is not None:
            self._close_graph(run.graph, step, verdict)
        elif verdict is not SUCCESS and verdict.failed and step.kind is Kind.TOOL and step.verdict is None:
            target = run.hand_off or markers.named_hand_off(run.name)
            if target and attr.TARGET not in step.end_attributes:
                step.hands_to(target)
        node = run.parent
        if (
            may_wait
            and verdict is SUCCESS
            and node is not None
            and node.makes_one_call
            and node.id in self._runs
        ):
            step.set_output(output)
            if node.returned is not None:
                self._end_returned(node)
            node.returned = (step, self._tracker.now())
        elif output is None:
            self._tracker.finish(step, verdict)
        else:
            self._finish(step, verdict, output)

    def _finish(self, step: TrackedStep, verdict: Verdict, output: object) -> None:
        step.set_output(output)
        step.finish(verdict)

    def _close_graph(self, graph: GraphRecord, step: TrackedStep, verdict: Verdict) -> None:
        if verdict.failed:
            step.describe({attr.FAILED_NODE: graph.failed_node})
        for target, times in list(graph.hand_offs.items()):
            if verdict.outcome is Outcome.SUCCESS and not graph.has_gaps:
                ending = failure(f"{target} was handed work and never started", "unknown_agent")
            else:
                ending = inherited(verdict) or UNKNOWN._replace(forced=verdict.forced)
            for time_ns in times:
                self._tracker.infer_delegation(target, step, ending, time_ns)

    def _let_go(self, top: RunRecord) -> None:
        """Cancellation can cost a run its end callback, so nothing is kept for long beyond the top's end."""
        members, top.members = top.members or {}, None
        while members:
            run_id, run = members.popitem()
            run.family = None
            self._stragglers[run_id] = run
            self._runs.pop(run_id, None)
            self._end_returned(run)


def has_node_tag(tags: Sequence[str]) -> bool:
    for tag in tags:  # noqa: SIM110 (a generator costs three times as much, on every node)
        if isinstance(tag, str) and tag.startswith("graph:step:"):
            return True
    return False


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


def _own_answer(output: object, call_id: str | None) -> Any:
    """A tool's message among what it returned. A command can also carry the answers of its siblings."""
    answers = [
        each for each in messages.tool_messages(output) if call_id in (None, field(each, "tool_call_id"))
    ]
    if call_id is not None and len(answers) > 1:
        answers.sort(key=lambda each: field(each, "status") != "error")
    return answers[0] if answers else None


def _strike_hand_off(graph: GraphRecord, target: str) -> bool:
    times = graph.hand_offs.get(target)
    if not times:
        return False
    times.pop()
    return True
