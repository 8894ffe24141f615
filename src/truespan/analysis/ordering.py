"""Puts a trace's spans in the order of their starts, with parents before children."""

from __future__ import annotations

from operator import attrgetter

from ..core.outcomes import Kind
from .spans import Span

_MILLISECOND = 1_000_000


def in_order(spans: list[Span]) -> list[Span]:
    """`spans` is in the file's order, which is that of their ends."""
    if any(map(_has_coarse_start, spans)):
        _refine_starts(spans)
        spans.sort(key=_holds_its_tools, reverse=True)  # so that it wins the tie with the first of them
    spans.sort(key=attrgetter("start_ns"))
    return _parents_first(spans)


def _has_coarse_start(span: Span) -> bool:
    """JavaScript cuts a start to whole milliseconds, so a call can seem to overlap the one before."""
    is_judged = span.identity is not None and span.identity.is_judged
    return not is_judged and span.start_ns % _MILLISECOND == 0 and 0 < span.start_ns <= span.end_ns


def _holds_its_tools(span: Span) -> bool:
    return span.identity is not None and span.identity.holds_its_tools


def _refine_starts(spans: list[Span]) -> None:
    """Start each span after all that had ended in its millisecond, except what ran inside it."""
    last_ends: dict[int, int] = {}
    # By parent: the start of its first child, and of its first tool since a model call ended.
    first_children: dict[Span | None, int] = {}
    first_tools: dict[Span | None, int] = {}
    for span in spans:
        first_tool = first_tools.pop(span.parent, None) if span.kind is Kind.MODEL else None
        if _has_coarse_start(span):
            inside = first_tool if _holds_its_tools(span) else None
            latest = last_ends.get(span.start_ns // _MILLISECOND, span.start_ns)
            latest = min(latest, first_children.get(span, latest), inside or latest)
            span.start_ns = max(span.start_ns, latest)
            span.end_ns = max(span.end_ns, last_ends.get(span.end_ns // _MILLISECOND, 0), span.start_ns + 1)
            last_ends[span.end_ns // _MILLISECOND] = span.end_ns
        first_children.setdefault(span.parent, span.start_ns)
        if span.kind is Kind.TOOL:
            first_tools.setdefault(span.parent, span.start_ns)


def _parents_first(spans: list[Span]) -> list[Span]:
    """Clocks differ between processes, so a child can start before its parent. A cycle is cut at its top."""
    ordered: list[Span] = []
    # A set of visited spans would cost memory, so `parent_id` holds for now the span whose walk came by.
    for start in spans:
        span, path = start, []
        while isinstance(span, Span) and span.parent_id is None:
            span.parent_id = start
            path.append(span)
            span = span.parent
        if path and isinstance(span, Span) and span.parent_id is start:
            path[-1].parent = None
        ordered += reversed(path)
    for span in ordered:
        span.parent_id = None
    return ordered
