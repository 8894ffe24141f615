"""Reads the items of the Responses format by their fields, as objects or as plain dicts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from agents import ToolOutputText
from pydantic import BaseModel

from ...kit import requests, values
from .calls import field

# More than any cap on captured content.
_MAX_OUTPUT = 10_000_000


def text(item: object) -> str:
    """The text of a message, and nothing of any other item."""
    content = field(item, "content")
    if isinstance(content, str):
        return content
    if not isinstance(content, list) or field(item, "type") == "reasoning":
        return ""
    parts = (field(part, "text") or field(part, "refusal") for part in content)
    return "".join(part for part in parts if isinstance(part, str))


def summary(input: object) -> object:
    """What stands for a run's input: its last message."""
    return text(input[-1]) if isinstance(input, list) and input else input


def refusal(item: object) -> str:
    content = field(item, "content")
    return "".join(field(part, "refusal") or "" for part in content) if isinstance(content, list) else ""


def reasoning(output: Iterable[object]) -> Iterator[dict[str, object]]:
    for item in output:
        if field(item, "type") == "reasoning":
            parts = field(item, "summary") or field(item, "content") or ()
            if thought := "\n".join(field(part, "text") or "" for part in parts):
                yield {"type": "reasoning", "content": thought}


def tool_output(output: object) -> object:
    """A tool's result, without the wrapping that the SDK puts around text, as it does for MCP."""
    parts = output if type(output) is list else [output]
    if parts and all(map(_is_text_part, parts)):
        return "".join(values.stored_fields(part)("text") for part in parts)
    return output


def _is_text_part(part: object) -> bool:
    if type(part) is dict:
        return len(part) == 2 and values.is_word(part.get("type"), "text") and type(part.get("text")) is str
    return type(part) is ToolOutputText


def arguments(call: object) -> object:
    """What the model sent with a call to any sort of tool."""
    for name in ("arguments", "input", "action", "actions", "operation"):
        if (value := field(call, name)) is not None:
            return (
                value.model_dump(exclude_none=True, warnings=False) if isinstance(value, BaseModel) else value
            )
    return None


def tool_calls(output: Iterable[object]) -> list[tuple[object, object, object]]:
    """The id, tool name and arguments of each call."""
    calls = (item for item in output if field(item, "call_id"))
    return [
        (field(each, "call_id"), field(each, "name") or field(each, "type"), arguments(each))
        for each in calls
    ]


def for_capture(items: Iterable[object]) -> Iterator[requests.Message]:
    for item in items:
        if role := field(item, "role"):
            yield requests.Message(role, text(item))
        elif (call_id := field(item, "call_id")) is None:
            continue
        elif str(field(item, "type")).endswith("_output"):
            yield requests.Message(
                "tool", values.text_up_to(field(item, "output"), _MAX_OUTPUT), answers=call_id
            )
        else:
            yield requests.Message("assistant", "", tool_calls([item]))
