"""A step's input and output, which are kept only by opt-in. What does not fit the cap is cut and marked."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import settings
from .text import ELLIPSIS, REDACTION_MARGIN, capped, name_of, redacted
from .values import text_up_to

Item = dict[str, Any]

# Identifiers, which are no content and are never shortened.
_STRUCTURE = frozenset({"type", "id", "name", "role", "finish_reason", "modality", "mime_type", "truncated"})
_SHORTEST = 48
# The bytes that a message keeps before older ones are left out to make room.
_FAIR_SHARE = 400


class Message(NamedTuple):
    role: str
    text: str
    # Each call's id, tool name and arguments.
    tool_calls: Sequence[tuple[object, object, object]] = ()
    # For a tool's message: the id of the call that it answers.
    answers: object = None
    # For a model's reply. Phoenix drops a reply that has none.
    finish_reason: str | None = None
    # Other parts in the conventions' form, such as `reasoning` and `uri`.
    parts: Sequence[Mapping[str, Any]] = ()


def captured(value: object) -> str | None:
    """The text to keep of a value, or None when capture is off."""
    return _text(value) if settings.current.capture_content and value is not None else None


def captured_messages(newest_first: Iterable[Message], first: Message | None = None) -> str:
    """Messages as the conventions' JSON. `first` is a system prompt, which stays when older messages go."""
    items: list[Item] = []
    room = settings.current.max_content_bytes - _FAIR_SHARE * (first is not None)
    left_out = False
    for message in newest_first:
        item = _message(message)
        room -= min(len(_json(item).encode()), _FAIR_SHARE)
        if items and room < 2 * _SHORTEST:
            left_out = True
            break
        items.append(item)
    if left_out:
        items.append({"role": "system", "parts": [_text_part(f"{ELLIPSIS} earlier messages left out")]})
    if first is not None:
        items.append(_message(first))
    return _fitted(items[::-1], drop_from=0)


def captured_list(items: Iterable[Mapping[str, Any]]) -> str:
    """System instructions, tool definitions or documents, as a JSON list. The last are left out first."""
    kept: list[Item] = []
    room = settings.current.max_content_bytes
    for item in items:
        kept.append(_cleaned(item))
        if (room := room - _SHORTEST) < 0:
            break
    return _fitted(kept, drop_from=-1)


def as_messages(role: str, captured_text: str, finish_reason: str | None = None) -> str:
    """An agent's question or answer, which has been through `captured`, as a list of one message."""
    item = {"role": role, "parts": [_text_part(captured_text)]}
    return _fitted([{**item, "finish_reason": finish_reason} if finish_reason else item], drop_from=0)


def _text(value: object) -> str:
    cap = settings.current.max_content_bytes
    return redacted(text_up_to(value, cap + REDACTION_MARGIN), cap)


def _text_part(text: str) -> Item:
    return {"type": "text", "content": text}


def _message(message: Message) -> Item:
    parts = [_cleaned(part) for part in message.parts]
    if message.answers is not None:
        parts.append(
            {"type": "tool_call_response", "id": name_of(message.answers), "response": _text(message.text)}
        )
    elif message.text:
        parts.append(_text_part(_text(message.text)))
    for call_id, name, arguments in message.tool_calls:
        call = {"type": "tool_call", "id": name_of(call_id), "name": name_of(name)}
        parts.append({**call, "arguments": _object(_text(arguments))})
    item: Item = {"role": name_of(message.role), "parts": parts}
    if message.finish_reason:
        item["finish_reason"] = name_of(message.finish_reason)
    return item


def _cleaned(item: Mapping[str, Any]) -> Item:
    cleaned: Item = {}
    for key, value in item.items():
        if isinstance(value, (int, float)):
            cleaned[key] = value
        elif value is not None and key in _STRUCTURE:
            cleaned[key] = name_of(value)
        elif value is not None:
            cleaned[key] = _object(_text(value)) if isinstance(value, dict) else _text(value)
    return cleaned


def _object(text: str) -> object:
    """The object that this is the JSON of. Text that was cut, or is no JSON, stays text."""
    try:
        return json.loads(text, parse_constant=str) if text.startswith("{") else text
    except (ValueError, RecursionError):
        return text


def _fitted(items: list[Item], drop_from: int) -> str:
    """Valid JSON within the cap: the longest values are shortened, and then items are left out."""
    cap = settings.current.max_content_bytes
    while (excess := len((text := _json(items)).encode()) - cap) > 0:
        parts = [part for item in items for part in item.get("parts", [item])]
        values = [(len(_json(v).encode()), p, k) for p in parts for k, v in p.items() if k not in _STRUCTURE]
        size, part, key = max(values, key=lambda each: each[0], default=(0, Item(), ""))
        if size > _SHORTEST:
            if key == "parameters":  # a schema that was cut to text would make its list invalid
                part[key] = {"description": ELLIPSIS}
            else:
                whole = part[key] if isinstance(part[key], str) else _json(part[key])
                length = len(whole.encode())
                part[key] = capped(whole, min(max(length - excess, length // 2), length - 4))
        elif len(items) == 1 and items[0].get("parts"):
            items[0]["parts"].pop()
            _mark(items[0])
        else:
            items.pop(drop_from)
            if items:
                _mark(items[drop_from])
    return text


def _mark(neighbour: Item) -> None:
    """Show on what is kept that something beside it was left out."""
    neighbour["truncated"] = True


def _json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "replace").decode()
