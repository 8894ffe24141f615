"""The one decoder of serialised results: messages, commands, MCP results and exceptions.

| Serialisation                  | A message                     | A command or an exception        |
|--------------------------------|-------------------------------|----------------------------------|
| `langchain_core.load.dumps`    | a constructor with `kwargs`   | `not_implemented`, with a `repr` |
| `model_dump`                   | its fields                    | its `str`                        |
| `default=str`, `default=repr`  | its `str` or its `repr`       | its `str` or its `repr`          |
| JavaScript's `JSON.stringify`  | a constructor with `kwargs`   | its fields; a message and stack  |

Live objects pass through as they are.
"""

from __future__ import annotations

import json
import re
from typing import Any

from ..core.outcomes import (
    FAILURES,
    INTERRUPTED,
    SUCCESS,
    Outcome,
    Verdict,
    failure,
    verdict_for,
)
from ..core.reprs import ARGUMENTS, CLASS, fields_of
from .control_flow import outcome_of_exception_type, verdict_of_exception

_MESSAGE_TYPES = {
    f"{name}Message{chunk}": name.lower()
    for name in ("AI", "Human", "System", "Tool")
    for chunk in ("", "Chunk")
}
_REPR_STARTS = (
    "content=",
    "page_content=",
    "Command(",
    "[Command(",
    "[ToolMessage(",
    "Document(",
    "meta=",
    "CallToolResult(",
    *(f"{name}(" for name in _MESSAGE_TYPES),
)
_MAX_DEPTH = 5

_EXCEPTION_REPR = re.compile(
    r"(\w*(?:Error|Exception|Interrupt|ParentCommand|Exit|Drained))\(.*\)", re.DOTALL
)
_INTERRUPTS_STR = re.compile(r"[(\[]Interrupt\(|\(\)\Z")
_CANCELLATION_STR = re.compile(r"(?:<object object at \w+>)?\Z")
_JS_STACK_HEAD = re.compile(r"\n\n(\w+)(?: \[\w+\])?(?:: |\Z)")
_JS_ABORT = re.compile(r"Th(?:e|is) operation was aborted|Abort(?:ed)?\Z")


def result_of(text: str) -> object:
    """A tool's result, out of the text that stands for it on a span or in a stream."""
    try:
        value = json.loads(text) if text.lstrip().startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        value = text
    if type(value) is dict and "output" in value and value.keys() <= {"output", "kwargs"}:
        value = value["output"]
    return revived(value)


def revived(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """The value with its messages and commands as plain dicts. Of a history, only the newest are."""
    if not depth:
        return value
    kind = type(value)
    if kind is str:
        return _from_repr(value, depth) if value.startswith(_REPR_STARTS) else value
    if kind is list:
        return _with_newest_revived(value, depth)
    if kind is not dict:
        return value
    if "lc" in value:
        fields, path = value.get("kwargs"), value.get("id")
        if type(fields) is dict and type(path) is list and path:
            return {**fields, "type": _MESSAGE_TYPES.get(str(path[-1]))}
        if type(value.get("repr")) is str:
            return revived(value["repr"], depth)
    if CLASS in value:
        return _from_fields(value, depth)
    if value.keys() == {"type", "data"} and type(data := value["data"]) is dict and "content" in data:
        return {**data, "type": value["type"]}  # as `message_to_dict` writes it
    if "content" in value and "type" in value:
        return value
    return {key: revived(each, depth - 1) for key, each in value.items()}


def _with_newest_revived(items: list[Any], depth: int) -> list[Any]:
    items = items.copy()
    for index in range(len(items) - 1, -1, -1):
        item = items[index] = revived(items[index], depth - 1)
        if type(item) is dict and (item.get("tool_calls") or item.get("type") == "human"):
            break
    return items


def _from_repr(text: str, depth: int) -> Any:
    only_asks = "'type': 'tool_call'" in text and "tool_call_id" not in text and "goto=" not in text
    if only_asks and text.startswith("Command("):
        return {"goto": ()}  # most model calls make such a command, so it is not worth parsing
    if text.startswith("["):
        items = fields_of(f"items={text}")
        return text if items is None else revived(items.get("items"), depth)
    fields = fields_of(text)
    return text if fields is None else _from_fields(fields, depth)


def _from_fields(fields: dict[str, Any], depth: int) -> dict[str, Any]:
    name = fields.get(CLASS)
    if name == "Command":
        return {"goto": (), **fields, "update": revived(fields.get("update"), depth - 1)}
    if "isError" in fields or "is_error" in fields:
        return fields
    if name is None:  # a `str` does not name its class
        name = (
            "ToolMessage"
            if "tool_call_id" in fields
            else "AIMessage"
            if "tool_calls" in fields
            else "HumanMessage"
        )
    return {**fields, "type": _MESSAGE_TYPES.get(str(name))}


def verdict_of_error(error: Any) -> Verdict:
    if isinstance(error, BaseException):
        return verdict_of_exception(error)
    if isinstance(error, str):
        return _verdict_of_text(error)
    if isinstance(error, dict):
        path, text = error.get("id"), error.get("repr")
        if isinstance(path, list) and path and isinstance(text, str):
            return _verdict_of_repr(".".join(map(str, path)).removeprefix("builtins."), text)
        name = error.get("name") or error.get("type") or ("message" in error and error.get("error"))
        if isinstance(name, str):
            return _verdict_of_class(name, error.get("message") or name)
    return failure(error or None)


def _verdict_of_text(text: str) -> Verdict:
    head, stack, _ = text.partition("\n    at ")
    # A JavaScript stack repeats the message, which may have blank lines of its own.
    heads = list(_JS_STACK_HEAD.finditer(head)) if stack else []
    if match := next(
        (m for m in heads[:100] if head[: m.start()] == head[m.end() :]), heads[0] if heads else None
    ):
        name, message = match[1], head[: match.start()]
        if name == "AbortError" or _JS_ABORT.match(message):
            return verdict_for(Outcome.CANCELLED, message, name)
        return _verdict_of_class(name, message or name)
    if match := _EXCEPTION_REPR.fullmatch(text):
        return _verdict_of_repr(match[1], text)
    # What is left is `str(exception)`. Only LangGraph's control flow shows its class in that.
    if _INTERRUPTS_STR.match(text):
        return INTERRUPTED
    if text.startswith("Command(graph="):
        return SUCCESS
    return verdict_for(Outcome.CANCELLED) if _CANCELLATION_STR.match(text) else failure(text)


def _verdict_of_repr(class_name: str, text: str) -> Verdict:
    outcome = outcome_of_exception_type([class_name])
    if outcome is not Outcome.ERROR:
        return _verdict_of_class(class_name, None)
    fields = fields_of(text) if _EXCEPTION_REPR.fullmatch(text) or text.endswith(("')", '")', "()")) else None
    arguments = fields.get(ARGUMENTS) if fields and len(fields) == 2 else None
    if arguments == []:
        text = class_name.rpartition(".")[2]
    elif arguments and len(arguments) == 1 and isinstance(arguments[0], str):
        text = arguments[0]
    return failure(text, class_name)


def _verdict_of_class(class_name: str, message: object) -> Verdict:
    outcome = outcome_of_exception_type([class_name])
    return verdict_for(outcome, message, class_name) if outcome in FAILURES else Verdict(outcome)
