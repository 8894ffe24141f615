"""Unpacks LangChain's callbacks for the run tree.

A run's id is its UUID's integer, whose hash is far cheaper than the UUID's.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from ...kit import Kind, attr
from . import clients
from .call_scopes import LANGCHAIN, CallScope, current_scope, event_reader, tree, verdict_of, waiting_scope
from .runs import RunRecord

Fields = dict[str, Any] | None
_NOTHING: dict[str, Any] = {}
_CHAINS = (Kind.RUN, Kind.NODE)
_COMPLETION = {attr.OPERATION: attr.TEXT_COMPLETION}
_guard = LANGCHAIN.guard


def _name(serialized: Fields) -> str:
    return (serialized or _NOTHING).get("name") or ""


def _started(run: RunRecord | None, scope: CallScope | None) -> None:
    if run is None:
        return
    if scope is not None:
        scope.take(run)
    reader = event_reader.get()
    if reader is not None and not reader.runs:
        reader.runs = (run,)


class Callbacks:
    """The methods of our handlers, to be mixed with LangChain's `BaseCallbackHandler`."""

    # Otherwise an async run calls the handler on another thread, in a copy of its context.
    run_inline = True
    # In place of the base's properties, which would be called for each event.
    ignore_agent = ignore_chain = ignore_chat_model = ignore_llm = False

    @_guard
    def on_chain_start(
        self,
        serialized: Fields,
        inputs: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: Fields = None,
        name: str | None = None,
        run_type: str | None = None,
        **kwargs: Any,
    ) -> None:
        parent_id = getattr(parent_run_id, "int", parent_run_id)
        if run_type == "parser":
            tree.parser_started(getattr(run_id, "int", run_id), parent_id, name or _name(serialized), inputs)
            return
        scope = current_scope.get()
        if scope is not None and (scope.runs or scope.kind not in _CHAINS):
            scope = None
        if parent_id is None and scope is not None and scope.configurable:
            metadata = {**scope.configurable, **(metadata or _NOTHING)}
        run = tree.chain_started(
            getattr(run_id, "int", run_id),
            parent_id if scope is None else scope.true_parent(parent_id),
            name or _name(serialized),
            tags or (),
            metadata or _NOTHING,
            inputs,
            scope is not None and scope.kind is Kind.RUN,
            None if scope is None else scope.instance,
        )
        _started(run, scope)

    @_guard
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        tree.chain_ended(getattr(run_id, "int", run_id), outputs)

    @_guard
    def on_tool_start(
        self,
        serialized: Fields,
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: Fields = None,
        inputs: Fields = None,
        tool_call_id: str | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        scope = waiting_scope(Kind.TOOL)
        run = tree.tool_started(
            getattr(run_id, "int", run_id),
            getattr(parent_run_id, "int", parent_run_id),
            (serialized or _NOTHING).get("name") or name or "",
            metadata or _NOTHING,
            input_str if inputs is None else inputs,
            tool_call_id or (scope.call_id if scope else None),
            tags or (),
            (serialized or _NOTHING).get("description"),
            scope.instance.return_direct if scope else None,
        )
        _started(run, scope)

    @_guard
    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        tree.tool_ended(getattr(run_id, "int", run_id), output)

    def on_chat_model_start(self, serialized: Fields, messages: list[list[Any]], **kwargs: Any) -> None:
        _model_started(serialized, messages[0] if messages else (), kwargs, _NOTHING)

    def on_llm_start(self, serialized: Fields, prompts: list[str], **kwargs: Any) -> None:
        _model_started(serialized, prompts, kwargs, _COMPLETION)

    def on_llm_new_token(self, token: Any = None, *, run_id: UUID, **kwargs: Any) -> None:
        # This can run for each token, so it has no guard and calls no other function of ours.
        run = tree.get_open(getattr(run_id, "int", run_id))
        if run is not None and run.awaits_chunk:
            tree.first_chunk_arrived(run)

    on_stream_event: Any = on_llm_new_token

    @_guard
    def on_llm_end(self, response: Any, *, run_id: UUID, **kwargs: Any) -> None:
        choices = response.generations[0] if response.generations else []
        choice = next((each for each in choices if each.text), choices[0] if choices else None)
        reply, extra = None, response.llm_output
        if choice is not None:
            reply = getattr(choice, "message", choice.text)
            if choice.generation_info:
                extra = {**(extra or _NOTHING), **choice.generation_info}
        tree.model_ended(getattr(run_id, "int", run_id), reply, extra)

    @_guard
    def on_retriever_start(
        self,
        serialized: Fields,
        query: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: Fields = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        scope = waiting_scope(Kind.RETRIEVAL)
        run = tree.retrieval_started(
            getattr(run_id, "int", run_id),
            getattr(parent_run_id, "int", parent_run_id),
            name or _name(serialized),
            metadata or _NOTHING,
            query,
            tags or (),
            clients.top_k_of(scope.instance) if scope else _NOTHING,
        )
        _started(run, scope)

    @_guard
    def on_retriever_end(self, documents: Any, *, run_id: UUID, **kwargs: Any) -> None:
        tree.retrieval_ended(getattr(run_id, "int", run_id), documents)

    @_guard
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        key = getattr(run_id, "int", run_id)
        tree.raised(key, verdict_of(key, error))

    on_tool_error = on_llm_error = on_retriever_error = on_chain_error


@_guard
def _model_started(
    serialized: Fields, prompt: Sequence[object], given: dict[str, Any], attributes: dict[str, Any]
) -> None:
    run_id, parent_id = given["run_id"], given.get("parent_run_id")
    key = getattr(run_id, "int", run_id)
    if tree.is_open(key):  # a second handler of ours
        return
    scope = waiting_scope(Kind.MODEL)
    parameters = given.get("invocation_params") or _NOTHING
    model = parameters.get("model") or parameters.get("model_name") or given.get("name") or _name(serialized)
    parent_id, metadata = getattr(parent_id, "int", parent_id), given.get("metadata") or _NOTHING
    if parent_id is None and scope is not None and (node := scope.loops_node()) is not None:
        parent_id, metadata = node.id, {**metadata, "langgraph_node": node.name}
    if scope is not None and (server := clients.server_of(scope.instance)):
        attributes = {**attributes, **server}
    tags = given.get("tags") or ()
    _started(tree.model_started(key, parent_id, model, metadata, prompt, tags, parameters, attributes), scope)
