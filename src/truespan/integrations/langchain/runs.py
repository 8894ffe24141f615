"""The records that `RunTree` keeps while LangChain's runs are open."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.context import Context

from ...runtime.step import TrackedStep


@dataclass(slots=True)
class RequestedCall:
    """A tool call that a model asked for, until a node's output answers it."""

    id: str
    name: str
    arguments: object
    started: bool = False
    # The tool's latest run.
    run_id: Hashable | None = None
    # Whether a tool's own step has already shown how the call went wrong.
    failure_seen: bool = False


@dataclass(slots=True)
class GraphRecord:
    outer: GraphRecord | None
    calls: dict[str, RequestedCall] = field(default_factory=dict)
    # For each node that was handed work and has not started: the time of each hand-off.
    hand_offs: dict[str, list[int]] = field(default_factory=dict)
    model_was_called: bool = False
    paused: bool = False
    failed_node: str | None = None
    # In a filtered stream, a node that is not seen may still have run.
    has_gaps: bool = False

    def expect(self, calls: list[dict[str, Any]]) -> None:
        for call in calls:
            self.calls[call["id"]] = RequestedCall(call["id"], call.get("name") or "", call.get("args"))

    def expect_resumed(self, calls: list[dict[str, Any]]) -> None:
        """Note calls that no model of this graph made: it was resumed, or only runs another graph's tools."""
        for call in calls:
            if call["id"] not in self.calls:
                asked = self.outer.calls.get(call["id"]) if self.outer is not None else None
                if asked is not None and not asked.started:
                    self.calls[asked.id] = asked
                else:
                    self.expect([call])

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


class RunRecord:
    """A chain, tool, model or retriever run. Most chains are plumbing, and never get a step."""

    # The defaults are on the class, so that plumbing pays for none of them.
    step: TrackedStep | None = None
    # The nearest graph; its own, once it is known to be one.
    graph: GraphRecord | None = None
    is_graph = False
    is_node = False
    agent_name: object = None
    conversation_id: object = None
    # For a recorded chain that may turn out to be a graph, if content is captured.
    inputs: object = None
    # For a chain with no parent: the context that it started in.
    context: Context | None = None
    # For the top of a tree: its open descendants.
    members: dict[Hashable, RunRecord] | None = None
    # A delegation that was opened before its graph started, and that the graph will take over.
    delegation: TrackedStep | None = None

    # For a tool.
    call: RequestedCall | None = None
    call_id: str | None = None
    hand_off: str | None = None

    # For a node that was sent one call: a tool that returned, and when. Middleware may yet reject its result.
    makes_one_call = False
    returned: tuple[TrackedStep, int] | None = None

    def __init__(self, id: Hashable, name: str, parent: RunRecord | None, start_ns: int) -> None:
        self.id = id
        self.name = name
        self.parent = parent
        self.start_ns = start_ns
        # The `members` that this run is in.
        self.family: dict[Hashable, RunRecord] | None = None


Run = RunRecord
