"""Reads a model call's request and its reply, in each provider's form that LangChain passes on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...conventions.langchain import messages
from ...kit import Reply, Verdict, attr, error_types, failure, requests, values

_NOTHING: dict[str, Any] = {}
# The conventions' names for LangChain's standard metadata, and for the providers' own parameters.
_STANDARD = {f"ls_{name}": requests.PARAMETERS[name] for name in ("temperature", "max_tokens")}
_PARAMETERS = {
    **requests.PARAMETERS,
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens"), requests.PARAMETERS["max_tokens"]),
}
# The blocks that are no content for a reader.
_THOUGHTS = ("text", "thinking", "redacted_thinking", "reasoning", "reasoning_content")


class FailedServerTool(NamedTuple):
    id: str | None
    name: str
    arguments: object
    verdict: Verdict


def request_attributes(metadata: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    attributes: dict[str, Any] = {attr.PROVIDER: requests.provider_name(metadata.get("ls_provider"))}
    for given, names in ((parameters, _PARAMETERS), (metadata, _STANDARD)):
        for name in names.keys() & given.keys():
            if type(given[name]) in (int, float):
                attributes[names[name]] = given[name]
    if type(stop := metadata.get("ls_stop")) is list:
        attributes[attr.REQUEST_PREFIX + "stop_sequences"] = stop
    if type(count := parameters.get("n")) is int and count != 1:
        attributes[attr.REQUEST_PREFIX + "choice.count"] = count
    if (form := parameters.get("response_format")) is not None:
        attributes[attr.OUTPUT_TYPE] = "text" if values.field(form, "type") == "text" else "json"
    return attributes


def reply_of(message: object, extra: object, blocks: list[dict[str, Any]]) -> Reply:
    """`extra` is what the call's result says beside the message, which is all that a completion has."""
    read, reply = values.fields(message), Reply()
    metadata = {**_mapping(extra), **_mapping(read("response_metadata"))}
    if metadata and not metadata.get("id"):
        metadata["id"] = read("id")
    if usage := _mapping(read("usage_metadata")):
        # A cost of 0 is LangChain's mark on a reply from its cache, which used no tokens.
        metadata["usage"] = {"total_cost": 0} if usage.get("total_cost") == 0 else usage
    reply.read(metadata)
    # LangChain's own word for the stop reason. A suspended reply goes on in the next call.
    if metadata.get("finish_state") != "suspended":
        normalised = metadata.get("normalized_finish_reason")
        reply.finish_reason = reply.finish_reason or normalised
        reply.native_reason = reply.native_reason or normalised
    reply.text = messages.text(message)
    reply.refusal = _mapping(read("additional_kwargs")).get("refusal") or ""
    for block in blocks:
        if block.get("type") == "refusal":
            reply.refusal = reply.refusal or block.get("refusal") or ""
            reply.finish_reason = reply.finish_reason or "refusal"
        elif block.get("type") not in _THOUGHTS:
            reply.has_other_content = True
    return reply


def blocks_of(message: object) -> list[dict[str, Any]]:
    read = values.fields(message)
    content, extra = read("content"), read("additional_kwargs")
    blocks = content if type(content) is list else []
    if extra and (outputs := _mapping(extra).get("tool_outputs")):  # an older form of OpenAI's
        blocks = [*blocks, *outputs]
    return [block for block in blocks if type(block) is dict] if blocks else blocks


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
            yield FailedServerTool(call_id, name, arguments, failure(why, error_types.TOOL_ERROR))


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
