"""LangChain's `astream_events` and `streamEvents`, fed to the same run tree as the live callbacks.

A stream says less than callbacks do. Its writer may have filtered it, JavaScript names no parents, and
JavaScript and older Python have no event for a chain that raises. This file infers what is missing.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Hashable
from typing import Any

from ..conventions import attributes as attr
from ..conventions.decoding import result_of, revived, verdict_of_error
from ..conventions.langchain import markers, messages
from ..core import settings
from ..core.outcomes import INTERRUPTED, SUCCESS, UNKNOWN, ForcedEnd, Kind, Outcome, Verdict, failure, lost
from ..core.results import is_tool_message, reads_as_failure
from ..core.values import field
from ..integrations.langchain import graphs
from ..integrations.langchain.runs import GraphRecord, RunRecord
from ..integrations.langchain.tree import RunTree
from ..runtime.source import Source
from .langchain_js import ParentFinder
from .reader import MAX_OPEN_RUNS, BadEvent, Event, Reader, Recent, UnknownType
from .timing import StreamTracker

_RUN_TYPES = {
    "chain": "chain",
    "prompt": "chain",
    "parser": "parser",
    "tool": "tool",
    "chat_model": "model",
    "llm": "model",
    "retriever": "retriever",
}
_SAYS_NOTHING = frozenset(
    {"on_custom_event", *(f"on_{name}_stream" for name in _RUN_TYPES if name != "chain")}
)
# A token event up to its text. Nearly all lines are these, and those of one reply differ only from here.
TOKEN = re.compile(
    r'\{"event": ?"on_(?:chat_model|llm)_stream", ?"data": ?\{"chunk": ?(?:\{(?:"lc"[^{}]*\{)?"content": ?)?'
)
_UUID_7 = re.compile(r"(0[0-7][0-9a-f]{6})-([0-9a-f]{4})-7")
PAUSE = "__interrupt__"
_NOTHING: dict[str, Any] = {}


class LangChainReader(Reader):
    def __init__(self, tracker: StreamTracker) -> None:
        super().__init__(tracker)
        self._tree = RunTree(Source(tracker, tracker.context), revived)
        self._parents = ParentFinder()
        # The top runs, which are open and have no known parent, and whether a failure is unwinding each.
        self._tops: dict[RunRecord, bool] = {}
        self._seen: Recent[str, None] = Recent()
        # Graphs in which a tool has named the nodes to go to, which may be those of the graph around.
        self._leaving: Recent[RunRecord, list[str]] = Recent()
        # For each top run, the node in which a step paused. If that node never ends, the run has paused.
        self._asking: dict[RunRecord, RunRecord] = {}
        phases = {"start": self._started, "end": self._ended, "error": self._ended}
        self._handlers: dict[str, tuple[Callable[[Event, str, str], object], str]] = {
            f"on_{name}_{phase}": (handler, run_type)
            for name, run_type in _RUN_TYPES.items()
            for phase, handler in phases.items()
        }
        self._handlers["on_chain_stream"] = (self._streamed, "chain")

    @staticmethod
    def recognises(event: Event) -> bool:
        return type(kind := event.get("event")) is str and kind.startswith("on_")

    def read(self, event: Event) -> None:
        kind = event["event"]
        if kind in _SAYS_NOTHING:
            return
        if kind not in self._handlers:
            raise UnknownType(kind)
        run_id = event.get("run_id")
        if type(run_id) is not str:
            raise BadEvent('"run_id" is missing, or is not a string')
        self._clock.advance()
        handler, run_type = self._handlers[kind]
        handler(event, run_type, run_id)

    def close(self) -> None:
        for top in list(self._tops):
            self._give_up(top, ForcedEnd.STREAM_ENDED)

    def _started(self, event: Event, run_type: str, run_id: str) -> RunRecord | None:
        tree = self._tree
        if run_id in self._seen and tree.get(run_id) is not None:
            return None
        name, tags, metadata = event.get("name"), event.get("tags"), _mapping(event.get("metadata"))
        name = name if type(name) is str else ""
        tags = tags if type(tags) is list else ()
        input = _mapping(event.get("data")).get("input")
        is_node = run_type == "chain" and graphs.has_node_tag(tags)
        self._seen.add(run_id, None)
        if not self._clock.uses_arrival and (match := _UUID_7.match(run_id)):
            self._clock.estimate(int(match[1] + match[2], 16) * 1_000_000)

        ancestors = event.get("parent_ids")
        if type(ancestors) is list:
            parent = self._parent_among(ancestors, run_type, is_node, metadata)
        else:
            parent = tree.get(self._parents.started(run_id, run_type, name, is_node, metadata, input))
            if run_type != "chain":
                parent = self._in_own_agent(parent, metadata)
        # An empty id tells the tree that the run has a parent, which was filtered out.
        parent_id = parent.id if parent else "" if ancestors else None

        captures = settings.current.capture_content
        if run_type == "chain":
            if is_node and self._leaving and parent is not None:
                self._follow_hand_off(parent, name)
            graph = parent and parent.graph
            if captures or not graph or (is_node and not graph.model_was_called):
                input = revived(input)
            run = tree.chain_started(run_id, parent_id, name, tags, metadata, input)
        elif run_type == "parser":
            run = tree.parser_started(run_id, parent_id, name, revived(input))
        elif run_type == "tool":
            call_id = _text(metadata.get("lc_tool_call_id"))
            run = tree.tool_started(run_id, parent_id, name, metadata, _arguments(input), call_id, tags)
        elif run_type == "model":
            prompt = _prompt(input) if captures else ()
            run = tree.model_started(run_id, parent_id, name, metadata, prompt, tags)
        else:
            query = _mapping(input).get("query", input)
            run = tree.retrieval_started(run_id, parent_id, name, metadata, query, tags)
        self._note_top(run)
        if run is not None:
            self._tracker.note_depth(run.depth)
        return run

    def _streamed(self, event: Event, run_type: str, run_id: str) -> None:
        run = self._tree.get(run_id)
        if run is not None and not run.is_node and _shows_pause(_mapping(event.get("data")).get("chunk")):
            self._paused(run)

    def _ended(self, event: Event, run_type: str, run_id: str) -> None:
        run = self._tree.get(run_id) or self._missed_start(event, run_type, run_id)
        if run is None:
            return
        data = _mapping(event.get("data"))
        output = data.get("output")
        verdict = self._verdict(run, data.get("error")) if event["event"].endswith("_error") else None
        if run_type == "tool":
            self._name_delegation(run, _arguments(data.get("input")))
            if run.step is not None and run.call_id is None:
                run.step.describe({attr.CALL_ID: _text(data.get("tool_call_id"))})
        elif not run.is_node and type(output) is dict and output.get(PAUSE):
            self._paused(run)
        elif verdict is None and _may_return_unseen_failure(run, output):
            verdict = UNKNOWN
        if run.members is not None:
            self._before_top_ends(run, verdict or SUCCESS)
        if "parent_ids" not in event:
            self._parents.ended(run_id)
        if self._leaving:
            self._leaving.pop(run, None)

        if verdict is not None:
            self._tree.raised(run_id, verdict)
        elif run_type in ("chain", "parser"):
            self._chain_returned(run, revived(output) if self._tree.reads_output(run) else None)
        elif run_type == "tool":
            self._tool_returned(run, _result(output))
        elif run_type == "model":
            self._tree.model_ended(run_id, *_reply(output))
        else:
            documents = _mapping(output).get("documents", output)
            self._tree.retrieval_ended(run_id, _documents(documents))

    def _chain_returned(self, run: RunRecord, output: Any) -> None:
        if run.is_graph and run.graph is not None and _stopped_before_its_tools(run.graph):
            return self._tree.raised(run.id, UNKNOWN)
        if type(output) is dict and "jumpTo" in output and not run.name.endswith(".after_agent"):
            output = {**output, "jump_to": output["jumpTo"]}  # JavaScript's spelling
        self._tree.chain_ended(run.id, output)

    def _verdict(self, run: RunRecord, error: object) -> Verdict:
        """An empty error is the `str` of a cancellation or of `TimeoutError()`.

        It is taken for a cancellation only while another failure is unwinding the run.
        """
        top = node = run
        while top.parent is not None:
            node, top = top, top.parent
        if error == "" and (top is run or not self._tops.get(top)):
            return failure(None)
        verdict = verdict_of_error(error)
        if verdict.outcome is Outcome.ERROR and run.is_node and top in self._tops:
            self._tops[top] = True
        elif verdict.outcome is Outcome.INTERRUPTED and node.is_node and top in self._tops:
            self._asking[top] = node
        return verdict

    def _paused(self, run: RunRecord) -> None:
        if run.is_graph or run.parent is None:
            self._tree.paused(run)

    # What a filter, or a damaged line, has left out.

    def _parent_among(
        self, ancestors: list[Any], run_type: str, is_node: bool, metadata: Event
    ) -> RunRecord | None:
        if not ancestors:
            return None
        parent = self._tree.get(str(ancestors[-1]))
        if parent is not None:
            return self._true_parent(parent) if run_type == "chain" and parent.is_node else parent
        parent = next(filter(None, (self._tree.get(str(each)) for each in reversed(ancestors))), None)
        graph = parent.graph if parent else None
        while graph is not None:
            graph.has_gaps, graph = True, graph.outer
        if is_node and str(ancestors[-1]) not in self._seen:
            return self._unseen_agent(str(ancestors[-1]), parent, metadata)
        return parent if run_type == "chain" else self._in_own_agent(parent, metadata)

    def _true_parent(self, node: RunRecord) -> RunRecord:
        """In older Python, a tool that passes its `config` on makes its agent look like its sibling."""
        calls = node.graph.calls.values() if node.graph else ()
        tools = [tool for call in calls if (tool := self._tree.get(call.run_id)) and tool.parent is node]
        return tools[0] if len(tools) == 1 else node

    def _in_own_agent(self, parent: RunRecord | None, metadata: Event) -> RunRecord | None:
        """A run that names another agent than its nearest known ancestor does is inside that agent."""
        agent = metadata.get("lc_agent_name")
        if parent is None or type(agent) is not str or agent == parent.agent_name:
            return parent
        return self._tree.get((parent.id, agent)) or self._unseen_agent((parent.id, agent), parent, metadata)

    def _unseen_agent(self, run_id: Hashable, parent: RunRecord | None, metadata: Event) -> RunRecord | None:
        run = self._tree.chain_started(
            run_id, parent and parent.id, markers.UNNAMED_GRAPH, (), metadata, None, True
        )
        if run is not None and run.step is not None and run.graph is not None:
            run.step.describe({attr.INFERRED: True})
            run.graph.has_gaps = True
            if parent is not None and parent.name == markers.TASK_TOOL and parent.step is run.step.parent:
                parent.delegation = run.step  # that tool does nothing else, so its end is the agent's
        self._note_top(run)
        return run

    def _missed_start(self, event: Event, run_type: str, run_id: str) -> RunRecord | None:
        """Start a run from its end event, which repeats most of the start's fields."""
        run = None if run_id in self._seen else self._started(event, run_type, run_id)
        if run is not None and run.step is not None:
            run.step.describe({attr.INFERRED: True, attr.ESTIMATED_TIME: True})
        return run

    def _name_delegation(self, tool: RunRecord, arguments: object) -> None:
        """The first event of a filtered stream has the run's input in place of its own."""
        step, target = tool.step, markers.subagent(tool.name, arguments)
        if target and step and step.verdict is None and not step.attribute(attr.TARGET):
            step.hands_to(target)
            tool.delegation = self._tracker.start(
                Kind.DELEGATION, target, step, {attr.INFERRED: True}, time_ns=step.start_ns
            )

    # Runs that get no closing event.

    def _tool_returned(self, tool: RunRecord, output: object) -> None:
        nodes = [node for node, _ in messages.destinations(output)]
        graph_run = tool.parent
        while nodes and graph_run is not None and not graph_run.is_graph:
            graph_run = graph_run.parent
        if nodes and graph_run is not None:
            self._leaving.add(graph_run, self._leaving.get(graph_run, []) + nodes)
        self._tree.tool_ended(tool.id, output)

    def _follow_hand_off(self, graph_run: RunRecord, node: str) -> None:
        """A graph that hands off to its parent's node ends by raising. Only that node's start shows it."""
        self._leaving.pop(graph_run, None)
        outer = graph_run.graph
        for left, nodes in list(self._leaving.items()):
            if node in nodes and outer is not None and left.graph is not None and left.graph.outer is outer:
                del self._leaving[left]
                # JavaScript does not write which graph a command is for.
                outer.hand_offs.update(left.graph.hand_offs)
                left.graph.hand_offs.clear()
                run: RunRecord | None = left
                while run is not None and run is not graph_run:
                    self._tree.raised(run.id, SUCCESS)
                    self._parents.ended(run.id)
                    run = run.parent

    def _note_top(self, run: RunRecord | None) -> None:
        if run is not None and run.members is not None:
            if len(self._tops) >= MAX_OPEN_RUNS:
                self._give_up(next(iter(self._tops)), ForcedEnd.MAX_AGE)
            self._tops[run] = False

    def _give_up(self, top: RunRecord, why: ForcedEnd) -> None:
        self._before_top_ends(top, lost(why))
        self._parents.ended(top.id)
        self._tree.raised(top.id, lost(why))

    def _before_top_ends(self, top: RunRecord, verdict: Verdict) -> None:
        """End the steps that are open under a top run, whose stream closes with it."""
        self._tops.pop(top, None)
        asking = self._asking.pop(top, None)
        if not top.members:
            return
        if asking is not None and asking.id in top.members:
            self._tree.paused(top)
        for member in top.members.values():
            self._parents.ended(member.id)
            self._leaving.pop(member, None)
        is_pause = verdict is SUCCESS and top.graph is not None and top.graph.paused
        # A node's step waits for its end, and a node that raises may have no event for that.
        ending = INTERRUPTED if is_pause else lost(verdict.forced or ForcedEnd.PARENT_ENDED)
        for node in [each for each in top.members.values() if each.awaits_step and not each.held_agent]:
            self._tree.raised(node.id, ending)
        if (step := top.delegation or top.step) is not None and not is_pause:
            self._tracker.give_up_beneath(step, verdict)


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else _NOTHING


def _text(value: object) -> str | None:
    return value if type(value) is str else None


def _stopped_before_its_tools(graph: GraphRecord) -> bool:
    """A loop that asked for tools and ran none has no answer. It paused, if in a mode that hides that."""
    return (
        graph.step.is_loop
        and not (graph.paused or graph.has_gaps or graph.step.unanswered)
        and graph.last_node in graphs.MODEL_NODES
        and any(not call.started and call.id in graph.calls for call in graph.asked)
    )


def _may_return_unseen_failure(run: RunRecord, output: object) -> bool:
    """A graph's text reads as a failure, and a step in it never ended. Some streams have no error events."""
    step = run.step
    if not run.is_graph or step is None or step.is_loop or step.failed_steps or not step.children:
        return False
    texts = messages.texts_written(run.inputs, revived(output))
    return any(map(reads_as_failure, texts.values() if isinstance(texts, dict) else [texts]))


def _shows_pause(chunk: object) -> bool:
    """Whatever the stream mode: an update, `(mode, update)`, `(namespace, update)` or a typed part."""
    if isinstance(chunk, (list, tuple)) and 2 <= len(chunk) <= 3:
        chunk = chunk[-1]
    if not isinstance(chunk, dict):
        return False
    return PAUSE in chunk or (
        "ns" in chunk and bool(chunk.get("interrupts") or PAUSE in _mapping(chunk.get("data")))
    )


def _arguments(input: Any) -> object:
    """Older JavaScript wraps a tool's arguments, as JSON text, in `{"input": ...}`."""
    if type(input) is dict and len(input) == 1 and type(input.get("input")) is str:
        try:
            return json.loads(input["input"])
        except (ValueError, RecursionError):
            pass
    return input


def _result(output: object) -> object:
    """A writer may have turned the tool's message into JSON text. Other text is the tool's own."""
    if type(output) is str and '"tool_call_id"' in output:
        result = result_of(output)
        items = result if type(result) is list else [result]
        if all(is_tool_message(each) or messages.is_command(each) for each in items):
            return result
    return revived(output)


def _prompt(input: object) -> list[object]:
    prompt = _mapping(input).get("messages") or _mapping(input).get("prompts")
    if not isinstance(prompt, list):
        return []
    return [revived(each) for each in (prompt[0] if isinstance(prompt[0], list) else prompt)]


def _reply(output: Any) -> tuple[object, object]:
    """A chat model's end holds its message, and a plain model's a list of generations."""
    generations = _mapping(output).get("generations")
    if not isinstance(generations, list):
        return revived(output), None
    first = _mapping(generations[0][0] if generations and generations[0] else None)
    return revived(first.get("message")) or first.get("text"), output.get("llm_output")


def _documents(documents: object) -> list[object]:
    each_revived = map(revived, documents if isinstance(documents, list) else ())
    return [
        {"page_content": field(each, "page_content") or field(each, "pageContent")} for each in each_revived
    ]
