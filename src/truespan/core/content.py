"""A step's input and output, which are kept only by opt-in. What does not fit the cap is cut and marked."""

from __future__ import annotations

import contextlib
import json
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import settings
from .text import ELLIPSIS, REDACTION_MARGIN, capped, name_of, redacted
from .values import text_up_to

Item = dict[str, Any]

# Identifiers, which are no content and are never shortened.
_STRUCTURE = frozenset({"type", "id", "name", "role", "finish_reason", "modality", "mime_type", "truncated"})
# The bytes that a value keeps before whole items are left out.
_SHORTEST = 48
_MAX_DEPTH = 100
# The bytes that a message keeps before older ones are left out to make room.
_FAIR_SHARE = 400
# The bytes of a value that is cut to nothing, and of the mark beside items that were left out.
_LEAST = len(f'"{ELLIPSIS}"'.encode())
_MARK = len(',"truncated":true')
_NO_SCHEMA = {"description": ELLIPSIS}

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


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


def captured_messages(newest_first: Iterable[Message]) -> str:
    """Messages as the conventions' JSON. The oldest are left out first."""
    items: list[Item] = []
    room = settings.current.max_content_bytes
    left_out = False
    for message in newest_first:
        item = _message(message)
        room -= min(_size(_json(item)), _FAIR_SHARE)
        if items and room < 2 * _SHORTEST:
            left_out = True
            break
        items.append(item)
    if left_out:
        items.append({"role": "system", "parts": [_text_part(f"{ELLIPSIS} earlier messages left out")]})
    return _fitted(items[::-1], drop_from=0)


def captured_list(items: Iterable[Mapping[str, Any]]) -> str:
    """System instructions, tool definitions or documents, as a JSON list. The last are left out first."""
    kept: list[Item] = []
    room = settings.current.max_content_bytes
    for item in items:
        if room < 0:
            kept[-1]["truncated"] = True
            break
        kept.append(_cleaned(item))
        room -= _SHORTEST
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
        key = name_of(key)
        if _is_json_number(value):
            cleaned[key] = value
        elif value is not None and key in _STRUCTURE:
            cleaned[key] = name_of(value)
        elif value is not None:
            cleaned[key] = _object(_text(value)) if isinstance(value, dict) else _text(value)
    return cleaned


def _is_json_number(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, int) and abs(value) < 2**64


def _number(text: str) -> object:
    return number if math.isfinite(number := float(text)) else text


def _object(text: str) -> object:
    """The object that this is the JSON of. Text that was cut, or is no JSON, stays text."""
    if text.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(text, parse_constant=str, parse_float=_number)
            return value if _is_shallow(value) else text
    return text


def _is_shallow(value: object) -> bool:
    """What only just decodes would overflow the stack when it is encoded inside a message."""
    level: list[Any] = [value]
    for _ in range(_MAX_DEPTH):
        inside = (each.values() if type(each) is dict else each for each in level)
        if not (level := [each for values in inside for each in values if type(each) in (dict, list)]):
            return True
    return False


def _fitted(items: list[Item], drop_from: int) -> str:
    """Valid JSON within the cap: the longest values are shortened, and then items and parts are left out."""
    cap = settings.current.max_content_bytes
    if _size(text := _json(items)) <= cap:
        return text

    ends_first = items[::-1] if drop_from == 0 else items
    kept = _kept(items, max(_how_many(ends_first, cap - _MARK), 1), drop_from)
    if len(parts := _parts(kept[0])) > 1 and not _how_many(kept, cap):
        marked = {**kept[0], "truncated": True}
        room = cap - _size(_json([{**marked, "parts": []}]))
        kept = [{**marked, "parts": parts[: max(_how_many(parts, room), 1)]}]
    size_at = _measure(kept)
    if size_at(_LEAST) <= cap:
        longest = _LEAST - 1 + bisect_right(range(_LEAST, cap), cap, key=size_at)
        return _json(_shortened(kept, longest))
    # Its identifiers alone are over the cap.
    role = {"role": capped(kept[0]["role"], 9), "parts": []} if _is_message(kept[0]) else {}
    return _json([{**role, "truncated": True}])


def _how_many(items: list[Item], room: int) -> int:
    """The number of first items whose list fits, with their values at the shortest."""
    used = len("[")
    for count, item in enumerate(items):
        if (used := used + _measure([item])(_SHORTEST) - len("[")) > room:
            return count
    return len(items)


def _measure(items: list[Item]) -> Callable[[int], int]:
    """Gives a bound on the list's size once it is `_shortened`, with no need to encode it for each length."""
    texts: list[int] = []
    schemas: list[int] = []
    for item in items:
        for part in item["parts"] if _is_message(item) else (item,):
            for key in part.keys() - _STRUCTURE:
                if isinstance(value := part[key], (str, dict)):
                    (schemas if _is_schema(key, value) else texts).append(_size(_json(value)))
    rest = _size(_json(items)) - sum(texts) - sum(schemas)
    return lambda longest: (
        rest
        + sum([size if size <= longest else longest for size in texts])
        + sum([size if size <= longest else _size(_json(_NO_SCHEMA)) for size in schemas])
    )


def _kept(items: list[Item], count: int, drop_from: int) -> list[Item]:
    """So many items. The one beside those that were left out is marked."""
    kept = items[-count:] if drop_from == 0 else items[:count]
    if count < len(items):
        kept[drop_from] = {**kept[drop_from], "truncated": True}
    return kept


def _is_message(item: Item) -> bool:
    return isinstance(item.get("parts"), list)


def _parts(item: Item) -> list[Item]:
    return item["parts"] if _is_message(item) else []


def _shortened(items: list[Item], longest: int) -> list[Item]:
    return [
        {**item, "parts": _shortened(item["parts"], longest)}
        if _is_message(item)
        else {key: value if key in _STRUCTURE else _cut(key, value, longest) for key, value in item.items()}
        for item in items
    ]


def _cut(key: str, value: object, longest: int) -> object:
    """A value whose JSON has at most so many bytes."""
    if not isinstance(value, (str, dict)) or _size(encoded := _json(value)) <= longest:
        return value
    if _is_schema(key, value):
        return _NO_SCHEMA
    text, room = value if isinstance(value, str) else encoded, longest - len('""')
    while room > _size(ELLIPSIS):
        if (size := _size(_json(cut := capped(text, room)))) <= longest:
            return cut
        room = min(room - 1, room * longest // size)  # escapes take room too
    return ELLIPSIS


def _is_schema(key: str, value: object) -> bool:
    """A schema that was cut to text would make its list invalid."""
    return key == "parameters" and isinstance(value, dict)


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def _json(value: object) -> str:
    text = _encode(value)
    return text if text.isascii() else text.encode("utf-8", "replace").decode()
