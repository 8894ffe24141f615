"""Every patch of LangChain and LangGraph. None changes what a call returns or raises."""

from __future__ import annotations

from typing import Any

from langchain_core.runnables import base

from ...conventions.control_flow import verdict_of_exception
from ...conventions.langchain import graphs
from ...core.outcomes import Kind
from ...core.values import field
from ...runtime.patching import Patch, PatchSet, Wrap, after, around, before
from ...runtime.scopes import scoped
from .call_scopes import CallScope, EventReader, current_scope, tree
from .llm_starts import around_llm_start
from .remote_graph import around_astream, around_stream
from .tokens import around_token


def _scope(kind: Kind) -> Wrap:
    """Callbacks alone cannot make a span current, and miss some cancellations. See `call_scopes`."""
    return scoped(lambda instance, args, kwargs: CallScope(kind, instance, kwargs.get("tool_call_id")))


def _graph_scope(graph: Any, args: Any, kwargs: Any) -> CallScope:
    scope = CallScope(Kind.RUN, graph)
    scope.configurable = field(args[1] if len(args) > 1 else kwargs.get("config"), "configurable")
    return scope


def _node_scope(node: Any, args: Any, kwargs: Any) -> CallScope | None:
    """Only for a function that the user wrote, in a graph that is traced."""
    scope = current_scope.get()
    if scope is None or not scope.runs:
        return None
    run = scope.runs[0]
    if (run.is_graph and run.step is not None and run.step.is_loop) or graphs.is_graph(node.steps[0]):
        return None
    return CallScope(Kind.NODE, node)


def _executor_scope(chain: object, args: Any, kwargs: Any) -> CallScope | None:
    return CallScope(Kind.RUN, chain) if graphs.is_executor(chain) else None


def _note_handled(_: None, args: Any, kwargs: Any) -> None:
    scope = current_scope.get()
    if scope is not None and scope.kind is Kind.TOOL and scope.runs:
        scope.runs[0].handled = verdict_of_exception(args[0])


def _note_pause(swallowed: object, loop: Any, args: Any, kwargs: Any) -> None:
    scope = current_scope.get()
    if swallowed and scope is not None and scope.kind is Kind.RUN and scope.runs:
        tree.paused(scope.runs[0])


_MODEL_CALLS = ("generate", "agenerate", "stream", "astream")
_SCOPED = [
    ("langchain_core.tools.base", "BaseTool", ("run", "arun"), Kind.TOOL),
    ("langchain_core.language_models.chat_models", "BaseChatModel", _MODEL_CALLS, Kind.MODEL),
    ("langchain_core.language_models.llms", "BaseLLM", _MODEL_CALLS, Kind.MODEL),
    ("langchain_core.retrievers", "BaseRetriever", ("invoke", "ainvoke"), Kind.RETRIEVAL),
]
_EXECUTOR_CALLS = {
    "chains.base": ("Chain.invoke", "Chain.ainvoke"),
    "agents.agent": ("AgentExecutor.stream", "AgentExecutor.astream"),
}
_EVENTS = "_astream_events_implementation_v2"
# Older versions import it at each call, newer ones once.
_EVENTS_MODULE = base.__name__ if hasattr(base, _EVENTS) else "langchain_core.tracers.event_stream"

PATCHES = PatchSet(
    "LangChain",
    [
        *(
            Patch(module, f"{owner}.{name}", _scope(kind))
            for module, owner, names, kind in _SCOPED
            for name in names
        ),
        *(
            Patch("langgraph.pregel", f"Pregel.{name}", scoped(_graph_scope))
            for name in ("stream", "astream")
        ),
        *(
            Patch("langgraph._internal._runnable", f"RunnableSeq.{name}", scoped(_node_scope))
            for name in ("invoke", "ainvoke", "astream")
        ),
        # To callbacks, a legacy executor with a name of its own looks like any chain.
        *(
            Patch(f"{package}.{module}", name, scoped(_executor_scope))
            for package in ("langchain_classic", "langchain")
            for module, names in _EXECUTOR_CALLS.items()
            for name in names
        ),
        # A tool that is called with no call id returns the error that it handled as plain text.
        Patch("langchain_core.tools.base", "_handle_tool_error", before(_note_handled)),
        Patch("langchain_core.tools.base", "_handle_validation_error", before(_note_handled)),
        # It would skip the application's handlers once ours is there.
        Patch(
            "langchain_core.callbacks.manager", "AsyncCallbackManager.on_llm_start", around(around_llm_start)
        ),
        # Only the first token is of use to us.
        *(
            Patch("langchain_core.callbacks.manager", f"{owner}.on_llm_new_token", around(around_token))
            for owner in ("CallbackManagerForLLMRun", "AsyncCallbackManagerForLLMRun")
        ),
        # To callbacks, a reader that leaves `astream_events` looks like a cancellation.
        Patch(_EVENTS_MODULE, _EVENTS, scoped(lambda *_: EventReader(None))),
        # To a global handler, `interrupt_before` looks like a success. This is where LangGraph swallows it.
        Patch("langgraph.pregel._loop", "SyncPregelLoop.__exit__", after(_note_pause)),
        Patch("langgraph.pregel._loop", "AsyncPregelLoop.__aexit__", after(_note_pause)),
        # A remote graph sends no callbacks.
        Patch("langgraph.pregel.remote", "RemoteGraph.stream", around(around_stream)),
        Patch("langgraph.pregel.remote", "RemoteGraph.astream", around(around_astream)),
    ],
)
