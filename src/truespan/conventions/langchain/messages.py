"""Reads LangChain's messages and commands by their fields, as objects or as plain dicts.

Only the newest messages are read, so that no cost grows with the history.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from ...core.content import Message
from ...core.results import is_tool_message
from ...core.steps import Attributes
from ...core.text import text_of
from ...core.values import field, fields
from .. import attributes as attr

PARENT_GRAPH = "__parent__"

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_MAX_DEPTH = 4


def is_command(value: object) -> bool:
    return "goto" in value if isinstance(value, dict) else type(value).__name__ == "Command"


def tool_messages(output: object, depth: int = _MAX_DEPTH) -> list[Any]:
    """The answers to the latest tool calls in a tool's or a node's output, newest first."""
    found: list[Any] = []
    if output is None or isinstance(output, str) or not depth:
        return found
    if type(output).__name__ == "Command":
        output = _update(getattr(output, "update", None))
    if isinstance(output, (list, tuple)):
        for item in reversed(output):
            if isinstance(item, list) or type(item).__name__ == "Command":
                found += tool_messages(item, depth - 1)
                continue
            read = fields(item)
            if (kind := read("type")) == "tool":
                if read("tool_call_id") is not None:
                    found.append(item)
            elif kind is None and isinstance(item, dict) and ("goto" in item or "messages" in item):
                found += tool_messages(item, depth - 1)
            elif kind != "ai" or read("tool_calls"):
                break  # all before this belongs to earlier calls
    elif not isinstance(output, dict) or (output.get("type") == "tool" and "tool_call_id" in output):
        if is_tool_message(output):
            found.append(output)
    elif "goto" in output:
        return tool_messages(_update(output.get("update")), depth - 1)
    else:
        for value in output.values():  # the key for messages is the application's choice
            found += tool_messages(value, depth - 1)
    return found


def _update(update: Any) -> object:
    return dict(update) if type(update) is not dict and _is_pairs(update) else update


def _is_pairs(value: object) -> bool:
    return isinstance(value, (list, tuple)) and all(isinstance(v, tuple) and len(v) == 2 for v in value)


def tool_calls(message: object) -> list[dict[str, Any]]:
    """The calls that a model asked for, also those whose arguments could not be parsed."""
    read = fields(message)
    calls = [*(read("tool_calls") or ()), *(read("invalid_tool_calls") or ())]
    return [call for call in calls if isinstance(call, dict) and isinstance(call.get("id"), str)]


def sent_call(inputs: object) -> dict[str, Any] | None:
    """The one call that a node was sent to make, as `create_agent` does it."""
    if isinstance(inputs, dict):
        inputs = [inputs.get("tool_call") or inputs.get("lg_tool_call")]  # Python, JavaScript
    if isinstance(inputs, list) and len(inputs) == 1:
        call = inputs[0]
        if isinstance(call, dict) and call.get("type") == "tool_call" and isinstance(call.get("id"), str):
            return call
    return None


def last_message(state: object) -> Any:
    messages = state if isinstance(state, list) else field(state, "messages")
    if isinstance(messages, list):
        return messages[-1] if messages else None
    return messages


def destinations(output: object) -> Iterator[tuple[str, bool]]:
    """The nodes that a tool's commands go to, and whether each is in the parent graph."""
    for command in output if isinstance(output, list) else (output,):
        if is_command(command):
            goto = field(command, "goto")
            for each in goto if isinstance(goto, (list, tuple)) else (goto,):
                node = each if isinstance(each, str) else field(each, "node")
                if isinstance(node, str) and node != "__end__":
                    yield node, field(command, "graph") == PARENT_GRAPH


def text(message: object) -> str:
    """A message's text; anything else as a model would be shown it."""
    content = message if isinstance(message, str) else fields(message)("content")
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        blocks = (block.get("text") if isinstance(block, dict) else block for block in content)
        return "".join(block for block in blocks if isinstance(block, str))
    return text_of(message)


def summary(state: object) -> object:
    """What stands for a graph's input or output: its last message, if it has messages."""
    message = last_message(state)
    return state if message is None else text(message)


def for_capture(messages: Iterable[object]) -> Iterator[Message]:
    for message in messages:
        role = field(message, "role") or field(message, "type") or "user"
        calls = [(call["id"], call.get("name"), call.get("args")) for call in tool_calls(message)]
        yield Message(_ROLES.get(role, role), text(message), calls)


def model_facts(message: object, llm_output: object) -> Attributes:
    attributes: Attributes = {}
    read = fields(message)
    if isinstance(usage := read("usage_metadata"), dict):
        attributes[attr.INPUT_TOKENS] = usage.get("input_tokens")
        attributes[attr.OUTPUT_TOKENS] = usage.get("output_tokens")
        if details := usage.get("input_token_details"):
            attributes[attr.CACHE_READ_TOKENS] = details.get("cache_read")
            attributes[attr.CACHE_WRITE_TOKENS] = details.get("cache_creation")
    elif llm_output and isinstance(usage := field(llm_output, "token_usage"), dict):
        attributes[attr.INPUT_TOKENS] = usage.get("prompt_tokens")
        attributes[attr.OUTPUT_TOKENS] = usage.get("completion_tokens")
    if (response := read("response_metadata")) and isinstance(response, dict):
        attributes[attr.RESPONSE_MODEL] = response.get("model_name") or response.get("model")
        if reason := response.get("finish_reason") or response.get("stop_reason"):
            attributes[attr.FINISH_REASONS] = (reason,)
    return attributes
