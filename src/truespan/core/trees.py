"""What every drawing of steps as a tree shares."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

# A branch, the last branch, and what continues under a branch.
LINES = ("├─ ", "└─ ", "│  ")
ASCII_LINES = ("|- ", "`- ", "|  ")
# Deeper steps are drawn at this depth, so that output grows with the number of steps alone.
MAX_INDENT = 40


def branches(
    top: T, children_of: Callable[[T], Sequence[T]], lines: tuple[str, str, str] = LINES
) -> Iterator[tuple[str, T, int]]:
    """`top` and all beneath it, depth first, each with the start of its line and its depth."""
    stack = [(top, "", "", 0)]
    while stack:
        item, prefix, indent, depth = stack.pop()
        yield prefix, item, depth
        for index, child in enumerate(reversed(children_of(item))):
            branch, under = (lines[0], lines[2]) if index else (lines[1], "   ")
            stack.append((child, indent + branch, indent + under * (depth < MAX_INDENT), depth + 1))


def duration_text(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"
