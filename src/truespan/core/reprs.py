"""Reads a Python `repr` as data. Nothing in it is evaluated, imported or looked up."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

# The keys under which a call's name and its positional arguments stand beside its keyword arguments.
CLASS = "__class__"
ARGUMENTS = "__args__"

_TOKEN = re.compile(
    r"""(?P<text>'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*")"""
    r"|(?P<word>[\w.+-]+[=(]?)|(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<opaque><[^<>]*>)|(?P<stray>['\"])",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}
_CONSTANTS = {"None": None, "True": True, "False": False}
_MAX_DEPTH = 100


def fields_of(text: str) -> dict[str, Any] | None:
    """`Name(1, a=2)`, or pydantic's `a=2 b=3`, as a dict. None if the text is neither."""
    try:
        values, fields = _items(_TOKEN.finditer(text + ")"), 0)
    except ValueError:
        return None
    if fields:
        return fields
    return values[0] if len(values) == 1 and isinstance(values[0], dict) and CLASS in values[0] else None


def _items(tokens: Iterator[re.Match[str]], depth: int) -> tuple[list[Any], dict[str, Any]]:
    """The values and the named values up to a closing bracket. Commas and colons add nothing."""
    values: list[Any] = []
    fields: dict[str, Any] = {}
    name = None
    for match in tokens:
        kind, token = match.lastgroup, match[0]
        value: Any
        if kind == "close":
            return values, fields
        if kind == "stray" or depth > _MAX_DEPTH:
            break
        if kind == "text":
            value = _ESCAPE.sub(_unescaped, token[1:-1]) if "\\" in token else token[1:-1]
        elif token[-1] == "=":
            name = token[:-1]
            continue
        elif kind == "open":
            value = _items(tokens, depth + 1)[0]
            if token == "{":
                value = {k: v for k, v in zip(value[::2], value[1::2], strict=False) if isinstance(k, str)}
        elif token[-1] == "(":
            arguments, value = _items(tokens, depth + 1)
            value.update({CLASS: token[:-1], ARGUMENTS: arguments})
        else:
            value = int(token) if token.isdecimal() and len(token) < 19 else _CONSTANTS.get(token, token)
        if name is None:
            values.append(value)
        else:
            fields[name], name = value, None
    raise ValueError("not a repr")


def _unescaped(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)
