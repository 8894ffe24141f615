"""Model calls, embeddings and retrievals. One of their methods often calls another, and that is one step."""

from __future__ import annotations

import inspect
import weakref
from contextvars import ContextVar
from typing import Any

from ...kit import (
    INTERRUPTED,
    SUCCESS,
    UNKNOWN,
    Kind,
    Reply,
    Step,
    attr,
    context,
    error_types,
    failure,
    requests,
    values,
)
from . import workflows
from .calls import LLAMA, Call, is_of, open_calls

_CHATS = {"chat", "achat", "stream_chat", "astream_chat"}
_COMPLETIONS = {"complete", "acomplete", "stream_complete", "astream_complete"}
_MEDIA = {"image", "audio", "video", "document"}
_EMBEDDINGS = {
    f"{a}get_{what}"
    for a in ("", "a")
    for what in ("query_embedding", "text_embedding", "text_embedding_batch")
}


def begin(instance: Any, method: str, arguments: Any, beside: bool) -> Call | None:
    if method in _CHATS or method in _COMPLETIONS:
        latest = open_calls.get(_latest.get())
        is_repeat = isinstance(latest, ModelCall) and latest.leads_to(instance, method)
        if is_repeat or not is_of(instance, "BaseLLM") or is_of(instance, "StructuredLLM"):
            return None
        return ModelCall(instance, method, arguments, beside)
    if method in _EMBEDDINGS and is_of(instance, "BaseEmbedding"):
        attributes = {attr.OPERATION: attr.EMBEDDINGS, attr.PROVIDER: _provider(instance)}
        step = LLAMA.start(Kind.MODEL, _model_name(instance), None, attributes, beside=beside)
        step.is_side_call = True
        return _Embedding(step)
    if method in ("retrieve", "aretrieve") and is_of(instance, "BaseRetriever"):
        query = arguments.get("str_or_query_bundle")
        attributes = {attr.TOP_K: values.field(instance, "similarity_top_k")}
        query = values.field(query, "query_str") or query
        return _Retrieval(
            LLAMA.start(Kind.RETRIEVAL, type(instance).__name__, None, attributes, query, beside=beside)
        )
    return None


class _Embedding(Call):
    def returned(self, _: object) -> None:
        super().returned(None)


class _Retrieval(Call):
    step: Step

    def returned(self, nodes: Any) -> None:
        if self.step.keeps_content():
            found = ({"id": n.node_id, "score": n.score, "content": n.get_content()} for n in nodes)
            self.step.describe({attr.DOCUMENTS: requests.captured_list(found)})
        self.step.finish(SUCCESS)


class ModelCall(Call):
    """A streamed call outlives the dispatcher's span, and ends by its events."""

    step: Step
    _is_streaming = _has_events = _has_chunks = False
    _last_read: object = None
    _raw: object = None

    def __init__(self, model: Any, method: str, arguments: Any, beside: bool) -> None:
        attributes: dict[str, Any] = {attr.PROVIDER: _provider(model)}
        if method in _COMPLETIONS and not is_of(model, "OpenAI"):  # that one completes by a chat
            attributes[attr.OPERATION] = attr.TEXT_COMPLETION
        if "stream" in method:
            attributes[attr.REQUEST_PREFIX + "stream"] = True
        attributes |= requests.parameters(values.fields(model))
        prompt = _captured_prompt(arguments, attributes) if context.keeps_content() else None
        super().__init__(LLAMA.start(Kind.MODEL, _model_name(model), None, attributes, prompt, beside=beside))
        self._model_id, self._method, self._reply = id(model), method, Reply()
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
        return is_unread or ((inside := context.current_step()) is not None and inside.is_within(self.step))

    def hear(self, name: str, event: Any) -> None:
        self._has_events = True
        if name.endswith("InProgressEvent"):
            self._has_chunks = True
            self.step.chunk_arrived()
            self._read(event.response)
        elif self._is_streaming and (name == "ExceptionEvent" or name.endswith("EndEvent")):
            self._is_streaming = False
            self.end(values.field(event, "response"), values.field(event, "exception"))
            self.leave()

    def returned(self, response: Any) -> None:
        if inspect.isgenerator(response) or inspect.isasyncgen(response):
            self._is_streaming = True
            weakref.finalize(response, self._dropped).atexit = False
            return
        reply = self._reply
        self._read(response)
        if message := values.field(response, "message"):
            said = _message(message)
            reply.text, reply.tool_calls = said.text, said.tool_calls
            reply.has_other_content = any(block.block_type in _MEDIA for block in message.blocks)
        else:
            reply.text = values.field(response, "text") or ""
        if (
            attr.INPUT_TOKENS in reply.attributes
            and (outer := self.step.owner())
            and outer.kind is Kind.MODEL
        ):
            outer.borrow().has_tokens_beneath = True  # a model that wraps another returns the same reply
        self._note_failed_provider_tools()
        self.step.replied(reply)

    def _note_failed_provider_tools(self) -> None:
        """OpenAI's Responses API runs some tools itself, and lists their calls in its output."""
        output = values.field(self._raw, "output")
        for item in map(values.fields, output if type(output) is list else ()):
            if item("status") == "failed" and (kind := str(item("type"))).endswith("_call"):
                name = item("name") or kind.removesuffix("_call")
                step = LLAMA.infer(Kind.TOOL, name, self.step.parent, {attr.CALL_ID: item("id")})
                step.finish(
                    failure(item("error") or "the provider says that it failed", error_types.TOOL_ERROR)
                )

    def _read(self, response: object) -> None:
        """LlamaIndex leaves usage and stop reasons in each provider's own form."""
        if response is self._last_read:  # a stream ends with its last chunk again
            return
        self._last_read, raw = response, values.field(response, "raw")
        self._reply.count(values.field(response, "additional_kwargs"))
        self._raw = values.field(raw, "response") or raw  # an event of OpenAI's Responses API holds one
        self._reply.read(self._raw)

    def leave(self) -> None:
        """A stream's request is sent on its first read. An agent reads at once, so the step stays current."""
        if not self._is_streaming:
            super().leave()
        elif not self._is_the_loops:
            self.detach()

    @LLAMA.guard
    def _dropped(self) -> None:
        if open_calls.pop(self.span_id, None) is not None:
            self.step.finish(INTERRUPTED if self._has_events else UNKNOWN)


# The span id of the model call that started last in this context.
_latest: ContextVar[object] = ContextVar("truespan-llama-index-model", default=None)


def _model_name(model: object) -> object:
    """Its `metadata` can raise, or ask a server."""
    names = (values.field(model, key) for key in ("model", "model_name", "model_id"))
    return next((name for name in names if isinstance(name, str) and name != "unknown"), type(model).__name__)


def _provider(model: object) -> str | None:
    for cls in type(model).__mro__:
        if cls.__module__.startswith(("llama_index.llms.", "llama_index.embeddings.")):
            return requests.provider_name(cls.__module__.split(".")[2])
    return None


def _message(chat: Any) -> requests.Message:
    calls = [(b.tool_call_id, b.tool_name, b.tool_kwargs) for b in chat.blocks if b.block_type == "tool_call"]
    for call in () if calls else chat.additional_kwargs.get("tool_calls") or ():
        outer, read = values.fields(call), values.fields(values.field(call, "function") or call)
        name, given = read("name") or read("tool_name"), read("arguments") or read("tool_kwargs")
        calls.append((outer("id") or outer("tool_id"), name, given))
    return requests.Message(
        chat.role.value, chat.content or "", calls, chat.additional_kwargs.get("tool_call_id")
    )


@LLAMA.guard
def _captured_prompt(arguments: Any, attributes: dict[str, Any]) -> str:
    if tools := arguments.get("tools") or arguments.get("kwargs", {}).get("tools"):
        attributes[attr.TOOL_DEFINITIONS] = requests.tool_definitions(
            values.field(t, "metadata") or t for t in tools
        )
    if not (messages := arguments.get("messages")):
        return requests.captured_messages([requests.Message("user", arguments.get("prompt") or "")])
    prompt, attributes[attr.SYSTEM_INSTRUCTIONS] = requests.prompt(messages, _message)
    return prompt
