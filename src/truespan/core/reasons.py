"""The one place where a reason is made."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .text import REDACTION_MARGIN, printable, redacted
from .values import text_up_to

MAX_CHARACTERS = 300
NO_REASON = "no reason given"

_BOILERPLATE = re.compile(r"\A\s*(?:Error:\s*)+|Please fix your mistakes\.\s*\Z")
# An object's default `repr` says nothing to a reader, and its address makes each reason unique.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]{6,16}\b")
_MESSAGE_FIELDS = ("message", "error", "detail", "text", "content")
_MAX_DEPTH = 4


def reason_from(source: object, fallback: str = NO_REASON) -> str:
    """A redacted reason of 1 to 300 characters, from anything at all."""
    try:
        message = _message(source, _MAX_DEPTH)
    except Exception:  # a property, a mapping or a __str__ that raises
        message = type(source).__name__
    message = _BOILERPLATE.sub("", redacted(message, 8 * MAX_CHARACTERS)).strip() if message else ""
    return shortened(_ADDRESS.sub("", message) or fallback)


def shortened(reason: str) -> str:
    return reason if len(reason) <= MAX_CHARACTERS else reason[: MAX_CHARACTERS - 1] + "…"


def _message(source: object, depth: int) -> str:
    if source is None:
        return ""
    if isinstance(source, str):
        return printable(source)
    if isinstance(source, BaseException):
        return str(source).strip() or type(source).__name__
    if depth and isinstance(source, (list, tuple)):
        return " ".join(_message(part, depth - 1) for part in source[:20])
    if depth:
        for name in _MESSAGE_FIELDS:
            value = source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
            if value and not isinstance(value, bool) and not callable(value):
                return _message(value, depth - 1)
    return text_up_to(source, REDACTION_MARGIN)
