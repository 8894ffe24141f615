"""Decides which nodes and tasks are steps: those that the user wrote, unless one only runs an agent.

A live function's step starts with it, so that it can be current. Any other waits until there is work to put
under it or it ends, since only then is it known whether the node was a sub-agent.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...conventions.langchain import markers, messages
from ...kit import Kind, Outcome, Verdict
from . import background, graphs
from .runs import GraphRecord, RunRecord
from .starts import Starter


def node_started(
    starter: Starter,
    run: RunRecord,
    parent: RunRecord,
    tags: Sequence[str],
    metadata: Mapping[str, Any],
    inputs: object,
    is_function: bool,
) -> None:
    name, graph = run.name, parent.graph
    if graph is None or not parent.is_graph:  # an unnamed graph looks like any chain until now
        if parent.name == markers.UNNAMED_GRAPH and graphs.is_entrypoint_node(name, metadata):
            parent.name = name
        graph = starter.open_graph(parent, parent.inputs)
    run.graph, run.is_node, run.namespace = graph, True, metadata.get("langgraph_checkpoint_ns")
    call = messages.sent_call(inputs)
    if call is not None:
        run.makes_one_call = True
    if not graph.model_was_called:
        graph.expect_resumed([call] if call else messages.tool_calls(messages.last_message(inputs)))
    if graph.is_guessed and graphs.HIDDEN_TAG not in tags:
        graph.step.is_loop = graphs.can_be_loops_node(name) and (
            graph.step.is_loop or call is not None or graphs.shows_a_loop(name, inputs, metadata, parent.name)
        )
    if graph.hand_offs and graph.take_hand_off(name):
        run.delegation = starter.start(Kind.DELEGATION, name, graph.step)
    elif graph.step.is_loop:
        _loops_node_started(graph, name, inputs)
    elif graphs.HIDDEN_TAG not in tags and not graphs.is_entrypoint_node(name, metadata):
        task_started(starter, run, metadata, is_function)


def review_guess(node: RunRecord, graph: GraphRecord, outputs: object) -> None:
    """A user's graph inherits the metadata of a loop that calls it. Its `model` node returns no commands."""
    if node.name == "model" and type(outputs) is dict and node.agent_name != graph.step.name:
        graph.is_guessed = graph.step.is_loop = False
        graph.step.answered()
        node.awaits_step = True


def prompt_started(run: RunRecord, graph: GraphRecord) -> None:
    """JavaScript's `createReactAgent` shows itself only by this chain inside its node `agent`."""
    node = run.parent and run.parent.parent
    if node is not None and node.awaits_step and node.name == "agent":
        node.awaits_step, graph.step.is_loop = False, True


def _loops_node_started(graph: GraphRecord, name: str, inputs: object) -> None:
    graph.reply_ids = ()
    if not name.endswith(".after_agent"):
        graph.last_node = name
    if type(inputs) is dict and type(tasks := inputs.get(background.STATE_KEY)) is dict:
        graph.tasks = tasks


def is_task(parent: RunRecord | None, metadata: Mapping[str, Any]) -> bool:
    """For a chain that its metadata names as the node. A node's inner chain can have that name too."""
    while parent is not None and parent.namespace is None:
        parent = parent.parent
    return parent is not None and metadata.get("langgraph_checkpoint_ns") not in (None, parent.namespace)


def task_started(starter: Starter, run: RunRecord, metadata: Mapping[str, Any], is_function: bool) -> None:
    run.namespace = metadata.get("langgraph_checkpoint_ns")
    run.awaits_step = True
    if is_function:
        starter.open_node(run)


def deserves_step(run: RunRecord, verdict: Verdict) -> bool:
    """For a node that ends with no step. A late start would hide why its siblings were cancelled."""
    if run.held_agent is None:
        return verdict.outcome is not Outcome.CANCELLED
    inner = run.held_agent.verdict
    return verdict.is_error and inner is not None and not inner.failed
