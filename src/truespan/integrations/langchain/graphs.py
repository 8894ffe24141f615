"""Tells a prebuilt agent loop from a graph that the user wrote, and a real node from plumbing.

A live run has the graph's object to go by. A recorded one has only names, tags and metadata.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...kit import values

EXECUTOR = "AgentExecutor"
HIDDEN_TAG = "langsmith:hidden"
INTERNAL_TAGS = ("graph:step:", "seq:step:", "map:key:", HIDDEN_TAG)
# The nodes in which a loop calls its own model: `create_agent`'s, JavaScript's and `create_react_agent`'s.
MODEL_NODES = frozenset({"model", "model_request", "agent", "generate_structured_response"})
TOOLS_NODE = "tools"

_LOOP_MODULES = ("langchain.agents.factory", "langgraph.prebuilt.chat_agent_executor")
_LOOP_INTEGRATIONS = ("langchain_create_agent", "deepagents")
_HOOKS = (
    ".before_agent",
    ".before_model",
    ".after_model",
    ".after_agent",
    "pre_model_hook",
    "post_model_hook",
)


def has_node_tag(tags: Sequence[str]) -> bool:
    for tag in tags:  # noqa: SIM110 (a generator costs three times as much, on every node)
        if isinstance(tag, str) and tag.startswith("graph:step:"):
            return True
    return False


def is_executor(runnable: object) -> bool:
    return any(
        values.is_class(runnable, f"{each}.agents", EXECUTOR) for each in ("langchain", "langchain_classic")
    )


def is_graph(runnable: object) -> bool:
    return values.is_class(runnable, "langgraph", "PregelProtocol")


def is_prebuilt_loop(graph: Any) -> bool:
    node = graph.nodes.get("model") or graph.nodes.get("agent")
    function = getattr(getattr(node, "bound", None), "func", None)
    return getattr(function, "__module__", None) in _LOOP_MODULES


def entrypoint_name(graph: Any) -> str | None:
    """The function's name, if `@entrypoint` made this graph."""
    return next(iter(graph.nodes)) if graph.output_channels == "__end__" and len(graph.nodes) == 1 else None


def is_entrypoint_node(name: str, metadata: Mapping[str, Any]) -> bool:
    """The input starts it directly. In a `StateGraph`, that is so only for the node `__start__`."""
    triggers = metadata.get("langgraph_triggers")
    return name != "__start__" and type(triggers) in (list, tuple) and [*(triggers or ())] == ["__start__"]


def can_be_loops_node(name: str) -> bool:
    return name in MODEL_NODES or name == TOOLS_NODE or name.endswith(_HOOKS)


def shows_a_loop(name: str, inputs: object, metadata: Mapping[str, Any], graph_name: str) -> bool:
    """Whether the start of a node with one of a loop's names shows that its graph is one."""
    if name == "model_request" or name.endswith(_HOOKS):
        return True
    if name == "agent":
        return values.field(inputs, "remaining_steps") is not None
    return graph_name == metadata.get("lc_agent_name") or metadata.get("ls_integration") in _LOOP_INTEGRATIONS


def is_side_call(metadata: Mapping[str, Any]) -> bool:
    """Whether middleware makes this model call for itself, as a summariser or a tool selector does."""
    node = str(metadata.get("langgraph_node", "model"))
    return node not in MODEL_NODES or "lc_internal_call" in metadata or "lc_source" in metadata
