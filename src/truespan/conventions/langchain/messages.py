"""Reads LangChain's messages and commands by their fields, as objects or as plain dicts.

Only the newest messages are read, so that no cost grows with the history. What a tool or a node returns
is the application's, so none of its code runs: see `core.values`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...core.values import field, is_a, is_word, stored_fields

PARENT_GRAPH = "__parent__"

_SEQUENCES = (list, tuple)
_SCALARS = frozenset({str, int, float, bool, type(None)})
_MAX_DEPTH = 6
# A dict with more keys is data, and no update of a graph's state.
_MAX_KEYS = 200


def _is_langgraphs(value: object, name: str) -> bool:
    return type(value).__name__ == name and type(value).__module__ == "langgraph.types"


def is_command(value: Any) -> bool:
    return "goto" in value if type(value) is dict else _is_langgraphs(value, "Command")


def tool_messages(output: Any, depth: int = _MAX_DEPTH) -> list[Any]:
    """The answers to the latest tool calls in a tool's or a node's output, newest first."""
    found: list[Any] = []
    if type(output) in _SCALARS or not depth:
        return found
    if type(output) in _SEQUENCES:
        for item in reversed(output):
            if type(item) is list or is_command(item) or (type(item) is dict and "messages" in item):
                found += tool_messages(item, depth - 1)
            elif (answer := _as_answer(item)) is not None:
                found.append(answer)
            elif not is_word(stored_fields(item)("type"), "ai") or tool_calls(item):
                break  # all before this belongs to earlier calls
    elif is_command(output):
        return tool_messages(_update(field(output, "update")), depth - 1)
    elif _is_langgraphs(output, "Overwrite"):
        return tool_messages(output.value, depth - 1)
    elif (answer := _as_answer(output)) is not None:
        found.append(answer)
    elif is_a(output, dict) and dict.__len__(output) <= _MAX_KEYS:
        for value in list(dict.values(output)):  # the key for messages is the application's choice
            found += tool_messages(value, depth - 1)
    return found


def _as_answer(value: Any) -> Any:
    """A tool's message, also in the form of a dict with a role, which LangGraph accepts for one."""
    read = stored_fields(value)
    if type(read("tool_call_id")) is not str:
        return None
    if is_word(read("type"), "tool"):
        return value
    return {**value, "type": "tool"} if type(value) is dict and is_word(read("role"), "tool") else None


def _update(update: Any) -> object:
    """A command's update as a dict: it can also be a list of pairs, a dataclass or a pydantic model."""
    if type(update) in _SEQUENCES and all(type(each) is tuple and len(each) == 2 for each in update):
        return {index: value for index, (_, value) in enumerate(update)}
    names = getattr(type(update), "__dataclass_fields__", None) or getattr(type(update), "model_fields", None)
    if names and _as_answer(update) is None:
        return {name: stored_fields(update)(name) for name in names}
    return update


def update_of(output: Any) -> dict[str, Any] | None:
    """What a prebuilt loop's node writes to the state: a dict, or its first command's update."""
    if type(output) is list and output:
        output = output[0]
    if is_command(output):
        output = field(output, "update")
    return output if type(output) is dict else None


def tool_calls(message: object) -> list[dict[str, Any]]:
    calls = stored_fields(message)("tool_calls")
    return [call for call in _dicts(calls) if type(call.get("id")) is str]


def invalid_tool_calls(message: object) -> list[dict[str, Any]]:
    """The calls whose arguments could not be parsed."""
    return _dicts(stored_fields(message)("invalid_tool_calls"))


def _dicts(items: object) -> list[dict[str, Any]]:
    return [item for item in items if type(item) is dict] if type(items) is list and items else []


def sent_call(inputs: object) -> dict[str, Any] | None:
    """The one call that a node was sent to make, as `create_agent` does it."""
    if type(inputs) is dict:
        inputs = [inputs.get("tool_call") or inputs.get("lg_tool_call")]  # Python, JavaScript
    if type(inputs) is list and len(inputs) == 1:
        call = inputs[0]
        if type(call) is dict and is_word(call.get("type"), "tool_call") and type(call.get("id")) is str:
            return call
    return None


def last_message(state: object) -> Any:
    messages = state if type(state) is list else stored_fields(state)("messages")
    if type(messages) is list:
        return messages[-1] if messages else None
    return messages


def destinations(output: object) -> Iterator[tuple[str, bool]]:
    """The nodes that a tool's commands go to, and whether each is in the parent graph."""
    for command in output[:_MAX_KEYS] if type(output) is list else (output,):
        if is_command(command):
            goto = field(command, "goto")
            for each in goto if type(goto) in _SEQUENCES else (goto,):
                node = each if is_a(each, str) else stored_fields(each)("node")
                if is_a(node, str) and node != "__end__":
                    yield node, is_word(field(command, "graph"), PARENT_GRAPH)


def _content(message: object) -> Any:
    if type(message) is tuple and len(message) == 2:  # a role and a text
        message = message[1]
    return message if issubclass(type(message), str) else stored_fields(message)("content")


def text(message: object) -> str:
    """A message's text. Anything else has none."""
    content = _content(message)
    if type(content) is str:
        return content
    if type(content) is list:
        blocks = (block.get("text") if type(block) is dict else block for block in content)
        return "".join(block for block in blocks if type(block) is str)
    return content if is_a(content, str) else ""


def summary(state: object) -> object:
    """What stands for a graph's input or output: its last message, if it has messages."""
    if is_command(state) and (resume := field(state, "resume")) is not None:
        return resume
    message = last_message(state)
    if message is None:
        message = state if is_a(stored_fields(state)("type"), str) else None
    return text(message) if is_a(_content(message), (str, list)) else state


def task(state: object) -> object:
    """The work that a graph is given. A conversation that ends in a reply is shared, and names none."""
    is_shared = _role(last_message(state)) in ("ai", "AIMessageChunk", "assistant", "tool")
    return None if is_shared or is_command(state) else node_summary(state)


def texts_written(given: object, state: object) -> object:
    """What a graph returned, without the texts that it was given. A question may well quote an error."""
    if type(state) is str:
        return state
    if type(state) is not dict or len(state) > _MAX_KEYS:
        return None
    before = stored_fields(given)
    texts = {key: each for key, each in state.items() if type(each) is str and not is_word(before(key), each)}
    if _role(message := last_message(state)) != "tool" and text(message) != text(last_message(given)):
        texts["messages"] = text(message)
    return texts


def _role(message: object) -> str | None:
    read = stored_fields(message)
    role = read("role") or read("type")
    return role if type(role) is str else None


def node_summary(state: object) -> object:
    """A node works on any key of the state, so only the history is cut down to its last message."""
    if type(state) is dict and len(state) > 1 and (message := last_message(state)) is not None:
        return {**state, "messages": text(message)}
    return summary(state)
