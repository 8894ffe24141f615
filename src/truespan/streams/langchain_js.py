"""Finds the parents that LangChain JS leaves out of its events.

LangGraph gives each execution of a node a namespace, which all that runs inside the node shares. A nested
graph's nodes have that namespace, a `|` and a segment of their own; a number between the two counts the
graphs that one node has run. Within a namespace there is only the order of events to go by.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..core.text import text_of

# Runs that die leave no event, so only the newest few of a namespace are taken for parents.
_CANDIDATES = 64


@dataclass(eq=False, slots=True)
class _OpenRun:
    id: str
    type: str
    name: str
    scope: object
    agent: object
    input: object
    is_node: bool
    parent: _OpenRun | None = None
    children: int = 0
    # For a graph: what its nodes' namespaces begin with, and its latest superstep.
    prefix: str | None = None
    step: int = -1


@dataclass(slots=True)
class ParentFinder:
    _runs: dict[str, _OpenRun] = field(default_factory=dict)
    _scopes: dict[object, dict[str, _OpenRun]] = field(default_factory=dict)

    def started(
        self, run_id: str, run_type: str, name: str, is_node: bool, metadata: Mapping[str, Any], input: object
    ) -> str | None:
        """Note a run, and return the id of its parent."""
        namespace, thread = str(metadata.get("langgraph_checkpoint_ns") or ""), str(metadata.get("thread_id"))
        kept = input if run_type == "tool" else None
        run = _OpenRun(
            run_id, run_type, name, namespace or (thread,), metadata.get("lc_agent_name"), kept, is_node
        )
        if is_node:
            prefix = namespace.rpartition("|")[0]
            step = metadata.get("langgraph_step")
            parent = self._graph_of(run, thread, prefix, step if isinstance(step, int) else 0)
        else:
            parent = self._caller_of(run, thread, namespace, input)
        if parent is not None:
            run.parent = parent
            parent.children += 1
        self._runs[run_id] = run
        self._scopes.setdefault(run.scope, {})[run_id] = run
        return parent.id if parent else None

    def ended(self, run_id: object) -> None:
        if (run := self._runs.pop(str(run_id), None)) is not None:
            scope = self._scopes[run.scope]
            del scope[run.id]
            if not scope:
                del self._scopes[run.scope]
            if run.parent is not None:
                run.parent.children -= 1

    def _open_in(self, thread: str, namespace: str) -> list[_OpenRun]:
        """Newest first. Outside any node, the thread is all that keeps runs apart."""
        scope = self._scopes.get(namespace or (thread,), {})
        return list(itertools.islice(reversed(scope.values()), _CANDIDATES))

    def _graph_of(self, node: _OpenRun, thread: str, prefix: str, step: int) -> _OpenRun | None:
        base, _, last = prefix.rpartition("|")
        runs = self._open_in(thread, base if last.isdecimal() else prefix)
        chains = [run for run in runs if run.type == "chain" and not run.is_node and run.agent == node.agent]
        begun = [run for run in chains if run.prefix == prefix]
        # Graphs begin their work in the order in which they started.
        waiting = [run for run in reversed(chains) if run.prefix is None and not run.children]
        next_in_line = [run for run in begun if node.name != "__start__" and 0 <= step - run.step <= 1]
        next_in_line.sort(key=lambda run: run.step == step and not run.children)
        # A graph that has no node yet is newer than one that died, unless the two run side by side.
        is_fresh = waiting and (not next_in_line or node.name == "__start__")
        graph = next(iter(waiting if is_fresh else next_in_line or begun), None)
        if graph is not None:
            graph.prefix, graph.step = prefix, step
        return graph or self._nearest(thread, prefix)

    def _caller_of(self, run: _OpenRun, thread: str, namespace: str, input: object) -> _OpenRun | None:
        # A graph's children are nodes, and a model has none.
        runs = [
            r for r in self._open_in(thread, namespace) if r.prefix is None and r.type in ("chain", "tool")
        ]
        if not namespace:
            runs = [each for each in runs if each.parent is not None or each.name != run.name]
        tools = [each for each in runs if each.type == "tool"]
        if run.type == "tool":  # far more often beside an open tool than inside it
            runs = [each for each in runs if not any(_is_within(each, tool) for tool in tools)]
        elif len(tools) > 1:
            idle = [tool for tool in reversed(tools) if not tool.children]
            if idle:
                text = text_of(input)
                return max(idle, key=lambda tool: _resemblance(tool, run.name, text))
        if runs:
            return runs[0]
        return self._nearest(thread, namespace.rpartition("|")[0]) if namespace else None

    def _nearest(self, thread: str, namespace: str) -> _OpenRun | None:
        """For a filtered stream: the innermost run that is known to be around this namespace."""
        while namespace:
            if runs := self._open_in(thread, namespace):
                return runs[0]
            namespace = namespace.rpartition("|")[0]
        return next((run for run in self._open_in(thread, "") if run.type == "chain"), None)


def _is_within(run: _OpenRun | None, ancestor: _OpenRun) -> bool:
    while run is not None and run is not ancestor:
        run = run.parent
    return run is not None


def _resemblance(tool: _OpenRun, name: str, input: str) -> int:
    """Of tools that run side by side, the caller is likely to name the agent or to pass on its arguments."""
    arguments = tool.input.values() if isinstance(tool.input, dict) else [tool.input]
    texts = [each for each in arguments if isinstance(each, str) and each]
    named = bool(name) and (name in tool.name or name in texts)
    return 1000 * named + max((min(len(each), 999) for each in texts if each in input), default=0)
