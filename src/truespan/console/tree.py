"""Draws one trace as a tree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..conventions import attributes as attr
from ..conventions.span_record import SpanRecord
from ..core.outcomes import Outcome, read_outcome
from ..core.reasons import shortened
from ..core.secrets import masked
from ..core.text import escaped
from ..core.trees import ASCII_LINES, LINES, MAX_INDENT, branches, duration_text
from . import terminal

_COLOURS = {"success": "32", "error": "1;31", "cancelled": "31", "interrupted": "36", "unknown": "33"}
_DIM = "2"
_ESTIMATED = attr.ESTIMATED_TIME
_DRAWN = (
    _ESTIMATED,
    attr.OUTCOME,
    attr.RECORD,
    attr.FORCED_END,
    attr.FAILED_STEPS,
    attr.ORIGINAL_STATUS,
    attr.LATE_PREFIX + "outcome",
    attr.LATE_PREFIX + "reason",
)


def for_drawing(span: SpanRecord, note: str = "") -> SpanRecord:
    """A span without the prompts, results and stacks that a tree never shows, since it waits in memory."""
    reason = span.status_message
    if not reason and span.status == "ERROR":
        raised = (span.exceptions or [{}])[-1]
        reason = str(raised.get(attr.EXCEPTION_MESSAGE) or raised.get(attr.EXCEPTION_TYPE) or "")
    attributes = {key: span.attributes[key] for key in _DRAWN if key in span.attributes}
    return replace(
        span, status_message=shortened(masked(reason)), attributes=attributes, events=(), note=note
    )


def print_trace(spans: Sequence[SpanRecord], stream: terminal.Stream) -> None:
    colour = terminal.wants_colour(stream)
    is_unicode = (getattr(stream, "encoding", None) or "utf").lower().startswith("utf")
    lines = [_paint(f"trace {escaped(spans[0].trace_id)}", _DIM, colour)]
    for prefix, span, notes in _walk(spans, LINES if is_unicode else ASCII_LINES):
        lines.append(prefix + _describe(span, notes, colour))
    terminal.write(stream, "\n".join(lines) + "\n\n")


def _walk(
    spans: Sequence[SpanRecord], lines: tuple[str, str, str]
) -> Iterator[tuple[str, SpanRecord, list[str]]]:
    """Yields each span once with its indentation and notes, even with duplicate ids or cycles of parents."""
    ordered = sorted(spans, key=lambda span: span.start_ns)
    ids = {span.span_id for span in ordered}
    children: dict[str, list[SpanRecord]] = {}
    for span in ordered:
        children.setdefault(span.parent_id, []).append(span)
    drawn: set[int] = set()
    drawn_ids: set[str] = set()

    def undrawn_children(span: SpanRecord) -> list[SpanRecord]:
        return [child for child in children.pop(span.span_id, ()) if id(child) not in drawn]

    # Roots go first. A span that no root reaches is in or under a cycle of parents.
    for top in sorted(ordered, key=lambda span: span.parent_id in ids):
        for prefix, span, depth in () if id(top) in drawn else branches(top, undrawn_children, lines):
            notes = ["duplicate id"] if span.span_id in drawn_ids else []
            if span is top and span.parent_id and not span.parent_is_remote:
                notes.append("cycle of parents" if span.parent_id in ids else "parent missing")
            if depth > MAX_INDENT:
                notes.append(f"depth {depth}")
            drawn.add(id(span))
            drawn_ids.add(span.span_id)
            yield prefix, span, notes


def _describe(span: SpanRecord, notes: list[str], colour: bool) -> str:
    attributes = span.attributes
    reason = span.status_message
    outcome = ""
    if attr.OUTCOME in attributes:
        outcome = read_outcome(attributes[attr.OUTCOME]).value
    elif span.status != "UNSET":
        outcome = Outcome.ERROR.value if span.status == "ERROR" else "ok"
    if attributes.get(attr.RECORD) == attr.LATE_RESULT:
        notes.append(f"then reported {attributes.get(attr.LATE_PREFIX + 'outcome')}")
        reason = masked(str(attributes.get(attr.LATE_PREFIX + "reason", "")))
    if forced := attributes.get(attr.FORCED_END):
        notes.append(f"forced: {forced}")
    if original := attributes.get(attr.ORIGINAL_STATUS):
        notes.append(f"repaired, was {original}")
    if span.note:
        notes.append(span.note)
    if outcome == Outcome.SUCCESS and (failed := attributes.get(attr.FAILED_STEPS)):
        notes.append(f"{failed} failed beneath")
    parts = [
        escaped(shortened(masked(span.name))) or "unnamed",
        _paint(outcome, _COLOURS.get(outcome), colour),
        _paint(_duration(span), _DIM, colour),
        escaped(shortened(reason)),
        _paint(escaped(shortened(masked(f"({', '.join(notes)})"))) if notes else "", _DIM, colour),
    ]
    return "  ".join(filter(None, parts))


def _duration(span: SpanRecord) -> str:
    """The duration as text. It is empty for estimated times, which only keep the order."""
    if span.attributes.get(_ESTIMATED) in (True, "true") or not 0 < span.start_ns <= span.end_ns:
        return ""
    return duration_text((span.end_ns - span.start_ns) / 1e9)


def _paint(text: str, code: str | None, colour: bool) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if colour and code and text else text
