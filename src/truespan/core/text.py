"""Makes any value safe to send: text, valid UTF-8, redacted and capped."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial

from . import log, settings
from .hooks import awaited_by_nobody, call_hook, inside_hook
from .literals import changed_throughout
from .secrets import masked

MAX_VALUE_BYTES = 2000
MAX_NAME_BYTES = 200
WITHHELD = "[withheld: redact failed]"

# `redact` sees this much beyond the cap, so that the cut never leaves half a secret unrecognised.
REDACTION_MARGIN = 65536
_MASKING_MARGIN = 8192
ELLIPSIS = "…"


def printable(value: object) -> str:
    """`str(value)`, also when that raises."""
    try:
        return value if type(value) is str else str(value)
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def text_of(value: object) -> str:
    """A value as a model would be shown it: text as it is, containers as JSON."""
    if isinstance(value, (dict, list, tuple)):
        try:
            return json.dumps(value, ensure_ascii=False, default=printable)
        except Exception:  # a cycle, an odd key, or a container that another thread is changing
            pass
    elif isinstance(value, (bytes, bytearray)):
        return value.decode("utf-8", "replace")
    return printable(value)


def capped(text: str, max_bytes: int, *, keep_end: bool = False) -> str:
    """Valid UTF-8 of at most `max_bytes`, with an ellipsis where it was cut."""
    if len(text) <= max_bytes and text.isascii():
        return text
    data = (text[-max_bytes - 1 :] if keep_end else text[: max_bytes + 1]).encode("utf-8", "replace")
    if len(data) <= max_bytes:
        return data.decode()
    room = max_bytes - len(ELLIPSIS.encode())
    if keep_end:
        return ELLIPSIS + data[-room:].decode("utf-8", "ignore")
    return data[:room].decode("utf-8", "ignore") + ELLIPSIS


def redacted(text: str, max_bytes: int = MAX_VALUE_BYTES) -> str:
    """Text that may leave the process: masked, then through the `redact` hook, then capped.

    If the hook fails, the text stays behind.
    """
    redact = settings.current.redact
    if redact is None:
        return capped(masked(_start_of(text, max_bytes + _MASKING_MARGIN)), max_bytes)
    if inside_hook.get():
        return WITHHELD
    text = masked(_start_of(text, max_bytes + REDACTION_MARGIN))
    try:
        return capped(call_hook(changed_throughout, partial(_checked, redact), text), max_bytes)
    except Exception as error:
        # The hook's exception may quote the text, so only its type is logged.
        log.warn_once("truespan: the redact hook failed (%s); text is withheld", type(error).__name__)
        return WITHHELD


def _start_of(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[:characters] + ELLIPSIS


def _checked(redact: Callable[[str], str], text: str) -> str:
    text = awaited_by_nobody(redact(text))
    if not isinstance(text, str):
        raise TypeError(f"redact returned {type(text).__name__}, not str")
    return text


def name_of(value: object) -> str:
    """A step's name or id. Models invent names, so these are capped too."""
    if type(value) is str and 0 < len(value) <= MAX_NAME_BYTES and value.isascii():
        return value
    return capped(masked(printable(value)[:_MASKING_MARGIN]), MAX_NAME_BYTES) or "unnamed"


# Not printable to Python, but part of ordinary words and emoji: two no-break spaces, a wide one, the joiners.
_HARMLESS = {c: c for c in "\xa0\u202f\u3000\u200c\u200d"} | {"\n": " ", "\t": " "}


def escaped(text: str) -> str:
    """One line, with control characters and direction marks spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else _HARMLESS.get(c) or ascii(c)[1:-1] for c in text)
