"""Reads a model call's request and its reply, in each provider's form that LangChain passes on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...core.outcomes import Verdict, failure
from ...core.results import TOOL_ERROR
from ...core.steps import Attributes
from ...core.values import field, fields
from .. import attributes as attr
from ..replies import provider_name, unusable_reply
from ..requests import PARAMETERS

_NOTHING: dict[str, Any] = {}
# The conventions' names for LangChain's standard metadata, and for the providers' own parameters.
_STANDARD = {f"ls_{name}": PARAMETERS[name] for name in ("temperature", "max_tokens")}
_PARAMETERS = {
    **PARAMETERS,
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens"), PARAMETERS["max_tokens"]),
}
# The blocks that are no content for a reader.
_THOUGHTS = ("text", "thinking", "redacted_thinking", "reasoning", "reasoning_content")


class FailedServerTool(NamedTuple):
    id: str | None
    name: str
    arguments: object
    verdict: Verdict


def request_attributes(metadata: Mapping[str, Any], parameters: Mapping[str, Any]) -> Attributes:
    attributes: Attributes = {attr.PROVIDER: provider_name(metadata.get("ls_provider"))}
    for given, names in ((parameters, _PARAMETERS), (metadata, _STANDARD)):
        for name in names.keys() & given.keys():
            if type(given[name]) in (int, float):
                attributes[names[name]] = given[name]
    if type(stop := metadata.get("ls_stop")) is list:
        attributes[attr.REQUEST_PREFIX + "stop_sequences"] = stop
    if type(count := parameters.get("n")) is int and count != 1:
        attributes[attr.REQUEST_PREFIX + "choice.count"] = count
    if (form := parameters.get("response_format")) is not None:
        attributes[attr.OUTPUT_TYPE] = "text" if field(form, "type") == "text" else "json"
    return attributes


def reply_metadata(message: object, extra: object) -> Mapping[str, Any]:
    """`extra` is what the call's result says beside the message, which is all that a completion has."""
    own = _mapping(field(message, "response_metadata"))
    return {**extra, **own} if extra and isinstance(extra, dict) else own


def finish_reason(metadata: Mapping[str, Any]) -> str | None:
    blocked = _mapping(metadata.get("prompt_feedback")).get("block_reason")
    reason = (
        _mapping(metadata.get("incomplete_details")).get("reason")  # OpenAI's Responses API
        or metadata.get("finish_reason")
        or metadata.get("stop_reason")
        or metadata.get("stopReason")  # Bedrock
        or metadata.get("done_reason")  # Ollama
        or (blocked and blocked != "BLOCKED_REASON_UNSPECIFIED" and "SAFETY")  # Gemini, of the prompt
    )
    return reason if isinstance(reason, str) else None


def reply_attributes(message: object, metadata: Mapping[str, Any], reason: str | None) -> Attributes:
    attributes: Attributes = {}
    read = fields(message)
    if isinstance(usage := read("usage_metadata"), dict):
        if usage.get("total_cost") != 0:  # LangChain's mark on a reply from its cache
            attributes[attr.INPUT_TOKENS] = usage.get("input_tokens")
            attributes[attr.OUTPUT_TOKENS] = usage.get("output_tokens")
            if details := usage.get("input_token_details"):
                attributes[attr.CACHE_READ_TOKENS] = details.get("cache_read")
                attributes[attr.CACHE_WRITE_TOKENS] = details.get("cache_creation")
            if details := usage.get("output_token_details"):
                attributes[attr.REASONING_TOKENS] = details.get("reasoning")
    elif isinstance(usage := metadata.get("token_usage"), dict):
        attributes[attr.INPUT_TOKENS] = usage.get("prompt_tokens")
        attributes[attr.OUTPUT_TOKENS] = usage.get("completion_tokens")
    if metadata:
        attributes[attr.RESPONSE_MODEL] = metadata.get("model_name") or metadata.get("model")
        reply_id = metadata.get("id") or read("id")
        if type(reply_id) is str and not reply_id.startswith(("lc_", "run-")):  # LangChain makes those up
            attributes[attr.RESPONSE_ID] = reply_id
    if reason:
        attributes[attr.FINISH_REASONS] = (reason,)
    return attributes


def blocks_of(message: object) -> list[dict[str, Any]]:
    read = fields(message)
    content, extra = read("content"), read("additional_kwargs")
    blocks = content if type(content) is list else []
    if extra and (outputs := _mapping(extra).get("tool_outputs")):  # an older form of OpenAI's
        blocks = [*blocks, *outputs]
    return [block for block in blocks if type(block) is dict] if blocks else blocks


def unusable(
    message: object, blocks: list[dict[str, Any]], reason: str | None, has_content: bool
) -> Verdict | None:
    """`has_content` is whether the reply has text or a tool call."""
    refusal = _mapping(field(message, "additional_kwargs")).get("refusal")
    for block in blocks:
        if block.get("type") == "refusal":
            refusal, reason = refusal or block.get("refusal"), reason or "refusal"
        elif block.get("type") not in _THOUGHTS:
            has_content = True
    return unusable_reply(reason, has_content=has_content, refusal=refusal) if reason or refusal else None


def failed_server_tools(blocks: list[dict[str, Any]]) -> Iterator[FailedServerTool]:
    """The tools that the provider ran itself, and reports as failed."""
    for block in blocks:
        kind = str(block.get("type"))
        if (why := _server_error(kind, block)) is not None:
            call_id = block.get("tool_use_id") or block.get("tool_call_id") or block.get("id")
            call = next((each for each in blocks if call_id and each.get("id") == call_id), block)
            name = call.get("name") or kind.removesuffix("_result").removesuffix("_tool").removesuffix(
                "_call"
            )
            arguments = call.get("input") or call.get("args") or call.get("arguments")
            yield FailedServerTool(call_id, name, arguments, failure(why, TOOL_ERROR))


def _server_error(kind: str, block: dict[str, Any]) -> object:
    unexplained = "the provider reports that the tool failed"
    if kind == "server_tool_result":  # LangChain's standard block
        if block.get("status") == "error":
            output, extras = block.get("output"), _mapping(block.get("extras"))
            return _mapping(output).get("error_code") or extras.get("error") or output or unexplained
    elif kind.endswith("_tool_result"):  # Anthropic
        content = block.get("content")
        return (content or unexplained) if block.get("is_error") else _mapping(content).get("error_code")
    elif kind == "code_execution_result":  # Gemini
        if block.get("outcome") in (2, 3, "OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED"):
            return block.get(kind) or unexplained
    elif kind.endswith(("_call", "mcp_list_tools")) and kind != "invalid_tool_call":  # OpenAI
        return block.get("error") or (unexplained if block.get("status") == "failed" else None)
    return None


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else _NOTHING
