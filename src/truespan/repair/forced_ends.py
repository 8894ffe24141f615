"""Ends the spans that their owners will not: beneath a failure, at a limit, and at the end of a process."""

from __future__ import annotations

import time
from collections.abc import Container

from ..conventions.dialects import dialect_of
from ..core import guard
from ..core.outcomes import ForcedEnd, Kind, Outcome, Verdict, inherited, lost
from .amending import ended_copy
from .observed import ObservedSpan
from .open_spans import OpenSpan
from .outlet import Outlet


def end_step(node: OpenSpan, verdict: Verdict, time_ns: int | None = None) -> None:
    step = node.step
    step.finish(verdict, time_ns)
    if node.observed is not None:
        # An integration ended the step, and the other library has never ended its span.
        node.observed.end_for_owner(step.verdict or verdict, step.end_ns)


def end_beneath(ended: OpenSpan, verdict: Verdict | None, time_ns: int | None) -> None:
    """End the open steps under a failed span.

    Beneath a step, those are the spans that have only now said what they are. Any other span is not in the
    ledger at all, and takes only delegations with it.
    """
    if verdict is None or (forced := inherited(verdict)) is None:
        return
    top = ended.step
    for node in list(ended.beneath()):
        step = node.recognise()
        if step is None or step.detached or (top is None and step.kind is not Kind.DELEGATION):
            continue
        above = step.parent
        while above is not None and above is not top and not above.detached:
            above = above.parent
        # The ledger unlinks an ended parent from its ended ancestors, so the way up can miss the top.
        if above is top or above is None:
            end_step(node, forced, time_ns)


def end_leaked(ended: OpenSpan, agent: ObservedSpan, verdict: Verdict) -> None:
    """Some libraries leave spans of certain kinds open beneath an agent that returns."""
    scope = agent.identity.scope
    leaks = dialect_of(scope).leaks
    if not leaks or verdict.outcome not in (Outcome.SUCCESS, Outcome.UNKNOWN):
        return
    for node in reversed(list(ended.beneath())):
        each = node.observed
        if (
            each
            and each.identity.scope == scope
            and each.step.kind in leaks
            and each.step.owner() is agent.step
        ):
            each.step.finish(lost(ForcedEnd.PARENT_ENDED))


def end_all(oldest_first: list[OpenSpan], verdict: Verdict, outlet: Outlet) -> None:
    """End spans of every sort."""
    for node in reversed(oldest_first):
        with guard.Guard("ending a span"):
            if node.recognise() is not None:
                end_step(node, verdict)
            elif (span := node.span) is not None and span.end_time is None:
                outlet.send_forced(ended_copy(span, verdict, time.time_ns()))


def related(oldest_first: list[OpenSpan], spans: Container[object]) -> list[OpenSpan]:
    """The nodes of those spans, and the nodes beneath and above them."""
    chosen = set()
    for node in oldest_first:
        if node.parent in chosen or (node.span is not None and node.span in spans):
            chosen.add(node)
    for node in reversed(oldest_first):
        if node in chosen and node.parent is not None:
            chosen.add(node.parent)
    return [node for node in oldest_first if node in chosen]
