"""Applies a change of text inside string literals too, where escapes would hide what it looks for."""

from __future__ import annotations

import json
import re
from ast import literal_eval
from collections.abc import Callable

# Text that was encoded more often is not decoded further, since each level can double the work.
_MAX_ENCODINGS = 6
_REPR_BODY = re.compile(r"(?:[^\\]|\\[\\'nrtxuU])*")


def _unrepr(body: str) -> str:
    if not _REPR_BODY.fullmatch(body):  # an unknown escape would print a warning
        raise ValueError("not a repr")
    return str(literal_eval(f"'{body}'"))


# String literals as JSON and as `repr` write them, with the ways to decode and encode each.
_LITERALS: tuple[tuple[re.Pattern[str], Callable[[str], str], Callable[[str], str]], ...] = (
    (re.compile(r'"((?:[^"\\]|\\.)*)("|\\?\Z)', re.DOTALL), lambda s: json.loads(f'"{s}"'), json.dumps),
    (re.compile(r"(?<!\w)'((?:[^'\\]|\\.)*)('|\\?\Z)", re.DOTALL), _unrepr, repr),
)


def changed_throughout(change: Callable[[str], str], text: str, depth: int = _MAX_ENCODINGS) -> str:
    """`change(text)`, after `change` has seen each quoted string that has an escape, decoded."""
    for pattern, decode, encode in _LITERALS if depth and "\\" in text else ():
        pieces: list[str] = []
        done = 0
        for match in pattern.finditer(text):
            try:
                plain = decode(match[1]) if "\\" in match[1] else None
            except (ValueError, SyntaxError):  # prose between quotation marks
                continue
            if plain is not None and (clean := changed_throughout(change, plain, depth - 1)) != plain:
                pieces += text[done : match.start()], encode(clean)
                done = match.end()
        text = "".join(pieces) + text[done:]
    return change(text)
