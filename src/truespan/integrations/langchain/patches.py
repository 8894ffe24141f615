"""Every patch of LangChain and LangGraph. None changes what a call returns or raises."""

from __future__ import annotations

from typing import Any

from ...kit import Kind, Patch, after, around, before, on_error, scoped, values, verdict_of_exception
from . import embeddings, graphs
from .call_scopes import LANGCHAIN, NODES_PASS_CONFIG, CallScope, EventReader, current_scope, tree
from .dispatch import around_llm_start, around_token
from .remote_graph import around_astream, around_stream


def _scope(kind: Kind) -> Any:
    """Callbacks alone cannot make a span current, and miss some cancellations. See `call_scopes`."""
    return scoped(lambda instance, args, kwargs: CallScope(kind, instance, kwargs.get("tool_call_id")))


def _graph_scope(graph: Any, args: Any, kwargs: Any) -> CallScope:
    scope = CallScope(Kind.RUN, graph)
    scope.configurable = values.field(args[1] if len(args) > 1 else kwargs.get("config"), "configurable")
    return scope


def _node_scope(node: Any, args: Any, kwargs: Any) -> CallScope | None:
    """For a function that the user wrote, in a traced graph; and for a loop's, if it cannot name itself."""
    scope = current_scope.get()
    if scope is None or not scope.runs:
        return None
    run = scope.runs[0]
    is_in_loop = run.is_graph and run.step is not None and run.step.is_loop
    if (is_in_loop and NODES_PASS_CONFIG) or graphs.is_graph(node.steps[0]):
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


def _note_timeout(error: BaseException, _: None, args: Any, kwargs: Any) -> None:
    scope = current_scope.get()
    if values.is_class(error, "langgraph", "NodeTimeoutError") and scope is not None and scope.runs:
        namespace = args[1]["metadata"]["langgraph_checkpoint_ns"]
        tree.node_timed_out(scope.runs[0].top(), namespace, verdict_of_exception(error))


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
_MANAGERS = "langchain_core.callbacks.manager"
_EVENTS = "_astream_events_implementation_v2"
_AGENTS = (Kind.RUN, Kind.DELEGATION)

# Callbacks show every failure without these.
_OPTIONAL = [
    *((module, f"{owner}.{name}", _scope(kind)) for module, owner, names, kind in _SCOPED for name in names),
    *(
        ("langgraph._internal._runnable", f"RunnableSeq.{name}", scoped(_node_scope))
        for name in ("invoke", "ainvoke", "astream")
    ),
    # To callbacks, a legacy executor with a name of its own looks like any chain.
    *(
        (f"{package}.{module}", name, scoped(_executor_scope))
        for package in ("langchain_classic", "langchain")
        for module, names in _EXECUTOR_CALLS.items()
        for name in names
    ),
    (_MANAGERS, "AsyncCallbackManager.on_llm_start", around(around_llm_start)),
    (_MANAGERS, "CallbackManagerForLLMRun.on_llm_new_token", around(around_token)),
    (_MANAGERS, "AsyncCallbackManagerForLLMRun.on_llm_new_token", around(around_token)),
    # To callbacks, a reader that leaves `astream_events` looks like a cancellation. Older versions import
    # this function from the second module at each call.
    *(
        (module, _EVENTS, scoped(lambda *_: EventReader(None)))
        for module in ("langchain_core.runnables.base", "langchain_core.tracers.event_stream")
    ),
    # To callbacks, a node that passes its timeout looks cancelled, and only after the graph has moved on.
    ("langgraph.pregel._retry", "_arun_with_timeout", on_error(_note_timeout)),
    # A remote graph sends no callbacks.
    ("langgraph.pregel.remote", "RemoteGraph.stream", around(around_stream)),
    ("langgraph.pregel.remote", "RemoteGraph.astream", around(around_astream)),
]

PATCHES = LANGCHAIN.patches(
    [
        *(Patch(*each, hides=()) for each in _OPTIONAL),
        # A tool that is called with no call id returns the error that it handled as plain text.
        Patch("langchain_core.tools.base", "_handle_tool_error", before(_note_handled), (Kind.TOOL,)),
        Patch("langchain_core.tools.base", "_handle_validation_error", before(_note_handled), (Kind.TOOL,)),
        Patch("langgraph.pregel", "Pregel.stream", scoped(_graph_scope), _AGENTS),
        Patch("langgraph.pregel", "Pregel.astream", scoped(_graph_scope), _AGENTS),
        # To a global handler, `interrupt_before` looks like a success. This is where LangGraph swallows it.
        *(
            Patch(module, name, after(_note_pause), _AGENTS, either=name)
            for module in ("langgraph.pregel._loop", "langgraph.pregel.loop")
            for name in ("SyncPregelLoop.__exit__", "AsyncPregelLoop.__aexit__")
        ),
    ]
)


def apply_patches() -> None:
    PATCHES.apply()
    embeddings.PATCHES.apply()
