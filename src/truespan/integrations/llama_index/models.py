"""Model calls, embeddings and retrievals. One of their methods often calls another, and that is one step."""

from __future__ import annotations

import inspect
import weakref
from contextvars import ContextVar
from typing import Any

from ...conventions import attributes as attr
from ...conventions import requests
from ...conventions.replies import provider_name, unusable_reply
from ...core.content import Message, captured_list, captured_messages
from ...core.guard import Guard
from ...core.outcomes import INTERRUPTED, SUCCESS, UNKNOWN, Kind
from ...core.steps import Attributes
from ...core.values import field, fields
from ...runtime import ambient
from ...runtime.step import TrackedStep
from ...runtime.tracker import live
from ...spans.step import Writes
from . import replies, workflows
from .calls import Call, classes_of, open_calls

_CHATS = {"chat", "achat", "stream_chat", "astream_chat"}
_COMPLETIONS = {"complete", "acomplete", "stream_complete", "astream_complete"}
_EMBEDDINGS = {
    f"{a}get_{what}"
    for a in ("", "a")
    for what in ("query_embedding", "text_embedding", "text_embedding_batch")
}


def begin(instance: Any, method: str, arguments: Any, writes: Writes) -> Call | None:
    if method in _CHATS or method in _COMPLETIONS:
        classes, latest = classes_of(instance), open_calls.get(_latest.get())
        if (
            "BaseLLM" not in classes
            or "StructuredLLM" in classes
            or (isinstance(latest, ModelCall) and latest.leads_to(instance, method))
        ):
            return None
        return ModelCall(instance, method, arguments, writes)
    if method in _EMBEDDINGS and "BaseEmbedding" in classes_of(instance):
        attributes = {attr.OPERATION: attr.EMBEDDINGS, attr.PROVIDER: _provider(instance)}
        step = live.start(Kind.MODEL, _model_name(instance), None, attributes, writes=writes)
        step.is_side_call = True
        return _Embedding(step)
    if method in ("retrieve", "aretrieve") and "BaseRetriever" in classes_of(instance):
        query = arguments.get("str_or_query_bundle")
        attributes = {attr.TOP_K: field(instance, "similarity_top_k")}
        query = field(query, "query_str") or query
        return _Retrieval(
            live.start(Kind.RETRIEVAL, type(instance).__name__, None, attributes, query, writes=writes)
        )
    return None


class _Embedding(Call):
    def returned(self, _: object) -> None:
        super().returned(None)


class _Retrieval(Call):
    step: TrackedStep

    def returned(self, nodes: Any) -> None:
        if self.step.keeps_content():
            found = ({"id": n.node_id, "score": n.score, "content": n.get_content()} for n in nodes)
            self.step.describe({attr.DOCUMENTS: captured_list(found)})
        self.step.finish(SUCCESS)


class ModelCall(Call):
    """A streamed call outlives the dispatcher's span, and ends by its events."""

    step: TrackedStep
    _is_streaming = _has_events = _has_chunks = False

    def __init__(self, model: Any, method: str, arguments: Any, writes: Writes) -> None:
        attributes: Attributes = {attr.PROVIDER: _provider(model)}
        if method in _COMPLETIONS and "OpenAI" not in classes_of(model):  # that one completes by a chat
            attributes[attr.OPERATION] = attr.TEXT_COMPLETION
        if "stream" in method:
            attributes[attr.REQUEST_PREFIX + "stream"] = True
        attributes |= requests.parameters(fields(model))
        prompt = _captured_prompt(arguments, attributes) if ambient.keeps_content() else None
        super().__init__(live.start(Kind.MODEL, _model_name(model), None, attributes, prompt, writes=writes))
        self._model_id, self._method, self._reply = id(model), method, replies.Reply()
        inside = workflows.current.get()
        self._is_the_loops = (
            inside is not None and inside.step is None and self.step.parent is inside.run.agent
        )
        self.step.is_side_call = inside is not None and inside.is_after_answer

    def enter(self, span_id: object) -> None:
        super().enter(span_id)
        _latest.set(span_id)

    def leads_to(self, model: object, method: str) -> bool:
        """Whether a new call is this one again. A stream may start its inner call only when it is read."""
        if id(model) != self._model_id or self.step.verdict is not None:
            return False
        is_unread = self._is_streaming and not self._has_chunks and method != self._method
        return is_unread or ((inside := ambient.current_step()) is not None and inside.is_within(self.step))

    def hear(self, name: str, event: Any) -> None:
        self._has_events = True
        if name.endswith("InProgressEvent"):
            self._has_chunks = True
            self.step.chunk_arrived()
            self._reply.read(event.response)
        elif self._is_streaming and (name == "ExceptionEvent" or name.endswith("EndEvent")):
            self._is_streaming = False
            self.end(field(event, "response"), field(event, "exception"))
            self.leave()

    def returned(self, response: Any) -> None:
        if inspect.isgenerator(response) or inspect.isasyncgen(response):
            self._is_streaming = True
            weakref.finalize(response, self._dropped).atexit = False
            return
        step, reply = self.step, self._reply
        reply.read(response)
        step.describe(reply.attributes)
        message = field(response, "message")
        said = replies.message(message) if message else Message("assistant", field(response, "text") or "")
        step.output_size = len(said.text)
        if step.keeps_content():
            step.set_reply(said, reply.finish_reason)
        if attr.INPUT_TOKENS in reply.attributes and (outer := step.owner()) and outer.kind is Kind.MODEL:
            outer.has_tokens_beneath = True  # a model that wraps another returns the same reply
        has_content = bool(said.text or said.tool_calls)
        step.finish(
            unusable_reply(reply.finish_reason, has_content=has_content, refusal=reply.refusal) or SUCCESS
        )

    def leave(self) -> None:
        """A stream's request is sent on its first read. An agent reads at once, so the step stays current."""
        if not self._is_streaming:
            super().leave()
        elif not self._is_the_loops:
            self.detach()

    @Guard("ending a model's stream")
    def _dropped(self) -> None:
        if open_calls.pop(self.span_id, None) is not None:
            self.step.finish(INTERRUPTED if self._has_events else UNKNOWN)


# The span id of the model call that started last in this context.
_latest: ContextVar[object] = ContextVar("truespan-llama-index-model", default=None)


def _model_name(model: object) -> object:
    """Its `metadata` can raise, or ask a server."""
    names = (field(model, key) for key in ("model", "model_name", "model_id"))
    return next((name for name in names if isinstance(name, str) and name != "unknown"), type(model).__name__)


def _provider(model: object) -> str | None:
    for cls in type(model).__mro__:
        if cls.__module__.startswith(("llama_index.llms.", "llama_index.embeddings.")):
            return provider_name(cls.__module__.split(".")[2])
    return None


@Guard("reading a prompt")
def _captured_prompt(arguments: Any, attributes: Attributes) -> str:
    if tools := arguments.get("tools") or arguments.get("kwargs", {}).get("tools"):
        attributes[attr.TOOL_DEFINITIONS] = requests.tool_definitions(
            field(t, "metadata") or t for t in tools
        )
    if not (messages := arguments.get("messages")):
        return captured_messages([Message("user", arguments.get("prompt") or "")])
    prompt, attributes[attr.SYSTEM_INSTRUCTIONS] = requests.prompt(messages, replies.message)
    return prompt
