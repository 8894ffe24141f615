"""Ends the spans that their owners will not: beneath a failure, at a limit, and at the end of a process."""

from __future__ import annotations

import time
from collections.abc import Container

from ..conventions.dialects import dialect_of
from ..core import guard
from ..core.outcomes import ForcedEnd, Kind, Outcome, Verdict, inherited, lost
from ..spans.ending import end_span
from .amending import ended_copy
from .observed import ObservedSpan
from .open_spans import OpenSpan


def end_step(entry: OpenSpan, verdict: Verdict, time_ns: int | None = None) -> None:
    step = entry.step
    step.finish(verdict, time_ns)
    if entry.observed is not None:
        # An integration ended the step, and the other library has never ended its span.
        entry.observed.end_for_owner(step.verdict or verdict, step.end_ns)


def end_beneath(ended: OpenSpan, verdict: Verdict | None, time_ns: int | None) -> None:
    """Tell the ledger of what it could not know when a span failed.

    Beneath a step, those are the spans that have only now said what they are. Any other span is not in the
    ledger at all, and takes only delegations with it.
    """
    if verdict is None or (forced := inherited(verdict)) is None:
        return
    top = ended.step
    for entry in list(ended.beneath()):
        step = entry.recognise()
        if step is None or step.detached or (top is None and step.kind is not Kind.DELEGATION):
            continue
        above = step.parent
        while above is not None and above is not top and not above.detached:
            above = above.parent
        # The ledger unlinks an ended parent from its ended ancestors, so the way up can miss the top.
        if above is top or above is None:
            end_step(entry, forced, time_ns)


def end_leaked(ended: OpenSpan, agent: ObservedSpan, verdict: Verdict) -> None:
    """Some libraries leave spans of certain kinds open beneath an agent that returns."""
    leaks = dialect_of(agent.scope).leaks
    if not leaks or verdict.outcome not in (Outcome.SUCCESS, Outcome.UNKNOWN):
        return
    for entry in reversed(list(ended.beneath())):
        each = entry.observed
        if each and each.scope == agent.scope and each.step.kind in leaks and each.step.owner() is agent.step:
            each.step.finish(lost(ForcedEnd.PARENT_ENDED))


def end_all(oldest_first: list[OpenSpan], verdict: Verdict) -> None:
    """End spans of every sort."""
    for entry in reversed(oldest_first):
        with guard.Guard("a span processor or exporter", guard.foreign_error):
            if entry.recognise() is not None:
                end_step(entry, verdict)
            else:
                _end_plain(entry, verdict)


def related(oldest_first: list[OpenSpan], spans: Container[object]) -> list[OpenSpan]:
    """The entries of those spans, and the entries beneath and above them."""
    chosen = set()
    for entry in oldest_first:
        if entry.parent in chosen or (entry.span is not None and entry.span in spans):
            chosen.add(entry)
    for entry in reversed(oldest_first):
        if entry in chosen and entry.parent is not None:
            chosen.add(entry.parent)
    return [entry for entry in oldest_first if entry in chosen]


def _end_plain(entry: OpenSpan, verdict: Verdict) -> None:
    span = entry.span
    if span is None or span.end_time is not None:
        return
    time_ns = max(time.time_ns(), span.start_time or 0)
    if not all(outlet.wraps for outlet in entry.outlets):
        return end_span(span, verdict, time_ns)
    copy = ended_copy(span, verdict, time_ns)
    for outlet in entry.outlets:
        outlet.send_forced(copy)
    entry.close()
