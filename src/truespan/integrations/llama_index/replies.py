"""Reads messages and replies. LlamaIndex leaves usage and finish reasons in each provider's own form."""

from __future__ import annotations

from typing import Any

from ...conventions import attributes as attr
from ...core.content import Message
from ...core.steps import Attributes
from ...core.values import field

# In the words of OpenAI, Anthropic, Gemini, Bedrock and Ollama.
_FINISH_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_INPUT = ("prompt_tokens", "input_tokens", "prompt_token_count", "inputTokens")
_OUTPUT = ("completion_tokens", "output_tokens", "candidates_token_count", "outputTokens")
# Anthropic and Bedrock leave these out of their input tokens.
_CACHE_READ = ("cache_read_input_tokens", "cacheReadInputTokens")
_CACHE_WRITE = ("cache_creation_input_tokens", "cacheWriteInputTokens")


class Reply:
    """What is known of a reply. A stream's finish reason and its usage come in different chunks."""

    finish_reason: str | None = None
    refusal = ""

    def __init__(self) -> None:
        self.attributes: Attributes = {}
        self._last: object = None

    def read(self, response: object) -> None:
        if response is self._last:
            return
        self._last, raw = response, field(response, "raw")
        raw = field(raw, "response") or raw  # an event of OpenAI's Responses API
        choice = next(iter(field(raw, "choices") or ()), None)
        reason = _first(choice or raw, _FINISH_REASONS) or _first(field(raw, "delta"), _FINISH_REASONS)
        reason = reason or field(field(raw, "incomplete_details"), "reason")
        if isinstance(reason := field(reason, "value") or reason, str):
            self.finish_reason, self.attributes[attr.FINISH_REASONS] = reason, [reason]
        self.refusal += field(_first(choice, ("message", "delta")), "refusal") or ""
        for key, name in ((attr.RESPONSE_ID, "id"), (attr.RESPONSE_MODEL, "model")):
            if isinstance(value := field(raw, name), str) and value:
                self.attributes[key] = value
        self._count(_first(raw, ("usage", "usage_metadata")) or field(response, "additional_kwargs"))

    def _count(self, usage: object) -> None:
        spent, read, written = (_first(usage, names) for names in (_INPUT, _CACHE_READ, _CACHE_WRITE))
        cached = field(_first(usage, ("prompt_tokens_details", "input_tokens_details")), "cached_tokens")
        details = _first(usage, ("completion_tokens_details", "output_tokens_details"))
        found = {
            attr.INPUT_TOKENS: spent + (read or 0) + (written or 0) if type(spent) is int else None,
            attr.OUTPUT_TOKENS: _first(usage, _OUTPUT),
            attr.CACHE_READ_TOKENS: read or cached or None,
            attr.CACHE_WRITE_TOKENS: written or None,
            attr.REASONING_TOKENS: field(details, "reasoning_tokens") or None,
        }
        self.attributes.update((key, value) for key, value in found.items() if type(value) is int)


def message(chat: Any) -> Message:
    calls = [(b.tool_call_id, b.tool_name, b.tool_kwargs) for b in chat.blocks if b.block_type == "tool_call"]
    for call in () if calls else chat.additional_kwargs.get("tool_calls") or ():
        function = field(call, "function") or call
        name, given = _first(function, ("name", "tool_name")), _first(function, ("arguments", "tool_kwargs"))
        calls.append((_first(call, ("id", "tool_id")), name, given))
    return Message(chat.role.value, chat.content or "", calls, chat.additional_kwargs.get("tool_call_id"))


def _first(value: object, names: tuple[str, ...]) -> Any:
    return next((found for name in names if (found := field(value, name)) is not None), None)
