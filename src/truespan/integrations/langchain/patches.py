"""Every patch of LangChain and LangGraph. None changes what a call returns or raises."""

from __future__ import annotations

from typing import Any

from langchain_core.runnables import base

from ...core.outcomes import Kind
from ...runtime.patching import Patch, PatchSet, Wrap, after, around
from ...runtime.scopes import scoped
from .call_scopes import CallScope, EventReader, current_scope, tree
from .llm_starts import around_llm_start
from .remote_graph import around_astream, around_stream


def _scope(kind: Kind) -> Wrap:
    """Callbacks alone cannot make a span current, and miss some cancellations. See `call_scopes`."""
    return scoped(lambda instance, args, kwargs: CallScope(kind, instance, kwargs.get("tool_call_id")))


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
    ("langgraph.pregel", "Pregel", ("stream", "astream"), Kind.RUN),
]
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
        # It would skip the application's handlers once ours is there.
        Patch(
            "langchain_core.callbacks.manager", "AsyncCallbackManager.on_llm_start", around(around_llm_start)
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
