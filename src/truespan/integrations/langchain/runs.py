"""The records that `RunTree` keeps while LangChain's runs are open."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...kit import Step, Verdict, after_fork


@dataclass(slots=True)
class RequestedCall:
    """A tool call that a model asked for, until a node's output answers it."""

    id: str | None
    name: str
    arguments: object
    started: bool = False
    # The tool's latest run.
    run_id: Hashable | None = None
    # Whether a tool's own step has already shown how the call went wrong.
    failure_seen: bool = False


class GraphRecord:
    """A graph, or a legacy executor. The defaults are on the class, as in `RunRecord`."""

    step: Step
    # Whether `step.is_loop` comes from the names of the nodes, as it has to in a recorded stream.
    is_guessed = True
    is_executor = False
    # The names of its nodes, which only a live graph shows.
    nodes: Collection[str] = ()
    model_was_called = False
    paused = False
    # What this graph's resume is known by. Only an outermost graph with a thread has one.
    pause_key: Hashable | None = None
    failed_node: str | None = None
    # In a filtered stream, a node that is not seen may still have run.
    has_gaps = False
    # deepagents' background tasks by id, as the state last had them.
    tasks: Mapping[str, Any] = {}
    # The tools that its model was last given, and their captured form.
    definitions: tuple[object, str] | None = None

    # For the answer rule: the latest node but for the closing hooks, and the last reply and its text.
    last_node: str | None = None
    reply: object = None
    said = ""
    # Whether the last structured answer failed validation.
    answer_was_rejected = False
    # The ids of the usable replies in the latest node.
    reply_ids: tuple[object, ...] = ()
    # The calls of the last reply, and those of them that did not parse, each with its model's step.
    asked: Sequence[RequestedCall] = ()
    unparsed: Sequence[tuple[RequestedCall, Verdict, Step]] = ()

    def __init__(self, outer: GraphRecord | None) -> None:
        self.outer = outer
        self.calls: dict[str, RequestedCall] = {}
        # For each node that was handed work and has not started: the time of each hand-off.
        self.hand_offs: dict[str, list[int]] = {}
        # The last try of each call since the last reply that may end the loop. None is a structured answer.
        self.last_tools: dict[object, Step | None] = {}
        # The names of the tools, here or in a graph beneath, that have stopped for a person.
        self.waiting: list[str] = []

    def expect(self, calls: list[dict[str, Any]]) -> None:
        self.asked = [RequestedCall(call["id"], call.get("name") or "", call.get("args")) for call in calls]
        for call, record in zip(calls, self.asked, strict=True):
            self.calls[call["id"]] = record

    def expect_resumed(self, calls: list[dict[str, Any]]) -> None:
        """Note calls that no model of this graph made: it was resumed, or only runs another graph's tools."""
        for call in calls:
            if call["id"] not in self.calls:
                asked = self.outer.calls.get(call["id"]) if self.outer is not None else None
                if asked is None or asked.started:
                    asked = RequestedCall(call["id"], call.get("name") or "", call.get("args"))
                self.calls[call["id"]] = asked
                self.asked = [*self.asked, asked]

    def claim(self, call_id: str | None, name: str, arguments: object) -> RequestedCall | None:
        """The call that a starting tool makes. Without an id, the best match by name and arguments."""
        if call_id is not None:
            call = self.calls.get(call_id)
        else:
            named = [each for each in self.calls.values() if each.name == name]
            call = min(named, key=lambda each: (each.arguments != arguments, each.started), default=None)
        if call is not None:
            call.started, call.failure_seen = True, False
        return call

    def can_reach(self, node: str) -> bool:
        """Whether this graph or the one around it has such a node."""
        return node in self.nodes or (self.outer is not None and node in self.outer.nodes)

    def take_hand_off(self, target: str) -> bool:
        """Whether this node or agent, which is starting, was handed work."""
        times = self.hand_offs.get(target)
        if times:
            times.pop()
            return True
        return False


class RunRecord:
    """A chain, tool, model or retriever run. Most chains are plumbing, and never get a step."""

    # The defaults are on the class, so that plumbing pays for none of them.
    step: Step | None = None
    # The nearest graph; its own, once it is known to be one.
    graph: GraphRecord | None = None
    is_graph = False
    agent_name: object = None
    # For the top of a tree: its open descendants.
    members: dict[Hashable, RunRecord] | None = None
    # The `members` that this run is in.
    family: dict[Hashable, RunRecord] | None = None
    # A delegation that was opened before its graph started, and that the graph will take over.
    delegation: Step | None = None

    # For a chain with no parent: its place in the trace, whose run it is, and whether it is a resume.
    place: Any = None
    identity: dict[str, Any] | None = None
    thread_id: object = None
    resumes = False
    # For a recorded graph that waits for its first node to show its name.
    is_surely_graph = False
    # For a chain, whose step may start later.
    inputs: object = None

    is_node = False
    # For a node or a task: LangGraph's namespace, which is its own.
    namespace: object = None
    # For a node or a task that the user wrote, until it has a step. One that only holds an agent gets none.
    awaits_step = False
    held_agent: Step | None = None
    # For a node that was sent one call: the tool that returned. Middleware may yet reject its result.
    makes_one_call = False
    returned: Step | None = None
    # For a node: the tools that raised a pause. Middleware may yet swallow it.
    pausing: tuple[Step, ...] = ()

    # For a tool.
    call: RequestedCall | None = None
    call_id: str | None = None
    hand_off: str | None = None
    # The agents that it has run.
    agents: tuple[Step, ...] = ()
    # An exception that the tool handled itself. With no call id, its result has no status to show that.
    handled: Verdict | None = None

    # For an output parser. `child_raised` is on its parent: whether a run beside it has failed meanwhile.
    is_parser = False
    child_raised = False
    # For the top of a tree: the names of the answers that a parser has rejected, and not accepted since.
    rejected: frozenset[str] = frozenset()

    # For a model: whether it is its graph's own, and not a tool's or a middleware's.
    is_own_call = False
    awaits_chunk = False

    def __init__(self, id: Hashable, name: str, parent: RunRecord | None, start_ns: int) -> None:
        self.id = id
        self.name = name
        self.parent = parent
        self.start_ns = start_ns
        self.depth: int = 0 if parent is None else parent.depth + 1

    def top(self) -> RunRecord:
        run = self
        while run.parent is not None:
            run = run.parent
        return run


class OpenRuns:
    """The runs that have started and not ended, by id."""

    def __init__(self) -> None:
        self.by_id: dict[Hashable, RunRecord] = {}
        # Runs that outlive their top. Each stays known only while real work refers to it.
        self._stragglers: weakref.WeakValueDictionary[Hashable, RunRecord] = weakref.WeakValueDictionary()
        after_fork(self._forget)

    def __len__(self) -> int:
        return len(self.by_id) + len(self._stragglers)

    def get(self, run_id: Hashable) -> RunRecord | None:
        return self.by_id.get(run_id) or self._stragglers.get(run_id)

    def add(self, run_id: Hashable, parent_id: Hashable | None, name: str, now: int) -> RunRecord | None:
        if run_id in self.by_id:
            return None
        parent = None if parent_id is None else self.get(parent_id)
        run = self.by_id[run_id] = RunRecord(run_id, name, parent, now)
        family = None
        if parent is not None:
            run.graph = parent.graph
            family = parent.family if parent.members is None else parent.members
        if family is None:
            run.members = {}
        else:
            run.family = family
            family[run_id] = run
        return run

    def take(self, run_id: Hashable) -> RunRecord | None:
        run = self.by_id.pop(run_id, None) or self._stragglers.pop(run_id, None)
        if run is not None and run.family is not None:
            run.family.pop(run_id, None)
        return run

    def release_members(self, top: RunRecord) -> None:
        """Refer only weakly to the runs under an ended top, since a cancelled run may never get its end."""
        members, top.members = top.members or {}, None
        while members:
            run_id, run = members.popitem()
            run.family = None
            self._stragglers[run_id] = run
            self.by_id.pop(run_id, None)

    def _forget(self) -> None:
        self.by_id.clear()
