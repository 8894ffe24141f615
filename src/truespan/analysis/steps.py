"""Finds the steps among a trace's spans, by the rules of `conventions.recognition`."""

from __future__ import annotations

from typing import NamedTuple

from ..conventions.dialects import CHAIN, SHADOWED, dialect_of
from ..conventions.recognition import is_same_call, is_unnamed
from ..core.outcomes import INTERRUPTED, UNKNOWN, Kind, Outcome, Verdict, inherited
from .spans import Span
from .store import MISSING


class Found(NamedTuple):
    # Parents first, in the order of their starts. Each has the nearest step above it as its `parent_id`.
    steps: list[Span]
    # For each span that shows a call a second time, that call's step.
    repeats: dict[Span, Span]
    # The steps that failed by the answer rule, or as the wrapper of an agent that failed.
    unanswered: set[Span]
    # The steps that have no span in the trace.
    inferred: list[Span]


def find_steps(spans: list[Span]) -> Found:
    """`spans` has parents before children. Their kinds, targets and verdicts are completed in place."""
    found = Found([], {}, set(), [])
    theirs = [span for span in spans if span.identity is not None and not span.identity.is_ours]
    if theirs:
        _complete_kinds(spans, theirs)
    replies: dict[Span | None, Span] = {}
    # For a span that repeats a call, and for the plumbing beneath it: that span.
    repeating: dict[Span | None, Span] = {}
    for span in spans:
        parent = None if span.parent is MISSING else span.parent
        if parent is not None:
            span.parent_id = parent.parent_id if parent.kind is Kind.PLUMBING else parent
            span.parent_id = found.repeats.get(parent, span.parent_id)
            if theirs or span.details is not parent.details:
                _inherit(span, parent)
        if span.kind is Kind.PLUMBING:
            if parent in repeating:
                repeating[span] = repeating[parent]
            continue
        above, identity = span.parent_id, span.identity
        if above is not None and not identity.is_ours:
            if is_same_call(identity, repeating.get(parent, above).identity):
                found.repeats[span], repeating[span] = above, span
                continue
            if span.kind is Kind.RUN:
                span.kind = Kind.DELEGATION
        found.steps.append(span)
        owner = _owner(span)
        if span.kind is Kind.MODEL:
            replies[owner] = span
        elif span.kind is Kind.TOOL:
            span.reply_id = replies.get(owner)
        elif span.kind is Kind.DELEGATION and owner is not None and owner.kind is Kind.TOOL:
            owner.target = owner.target or span.name
    if _needs_replay(spans):
        from .replay import replay  # it loads the runtime, which most files do not need

        unanswered, inferred = replay(spans, found.repeats)
        found.unanswered.update(unanswered)
        found.inferred.extend(inferred)
        found.steps[:] = _merged(found.steps, inferred)
    return found


def fill_in_cancellations(steps: list[Span]) -> None:
    """Some libraries mark a cancelled call, but not the steps above it that the cancellation went through.

    Such a step was cancelled too if its parent failed. If it is outermost, its success has no evidence.
    """
    if Outcome.CANCELLED not in [step.verdict.outcome for step in steps]:
        return
    last_starts = {step.parent_id: step.start_ns for step in steps}
    passed_through: dict[Span, Verdict] = {}
    for step in reversed(steps):
        verdict, above = passed_through.get(step, step.verdict), step.parent_id
        if verdict.outcome is Outcome.CANCELLED and above is not None and not step.detached:
            shows_nothing = above.identity.may_be_cancelled and above.outcome is Outcome.SUCCESS
            if shows_nothing and last_starts[above] <= step.end_ns:
                passed_through[above] = verdict
    for step in filter(passed_through.__contains__, steps):
        if step.parent_id is None:
            step.verdict = UNKNOWN
        elif step.parent_id.verdict.failed:
            step.verdict = passed_through[step]


def _needs_replay(spans: list[Span]) -> bool:
    """Whether the rules for answers, retries and names can change a span that truespan has not judged."""
    known = [span for span in spans if span.identity is not None]
    if all(span.identity.is_judged or span.kind is Kind.PLUMBING for span in known):
        return False
    if any(span.verdict.outcome is not Outcome.SUCCESS or span.details.failed_calls for span in known):
        return True
    identities = {span.identity for span in known}
    return any(is_unnamed(each) or dialect_of(each.scope).after_tools for each in identities)


def _complete_kinds(spans: list[Span], theirs: list[Span]) -> None:
    """Give their kinds to the spans that are known only by the spans around them."""
    has_ours = any(span.identity is not None and span.identity.is_ours for span in spans)
    for span in theirs:
        chain, task = span.parent, span.details.graph_task
        if has_ours:
            if span.identity.scope in SHADOWED:
                span.kind = Kind.PLUMBING
        elif task and isinstance(chain, Span) and _is_chain(chain) and chain.details.graph_task != task:
            chain.kind = Kind.RUN
            if span.outcome is Outcome.INTERRUPTED and not (chain.identity.is_judged or chain.verdict.failed):
                chain.verdict = INTERRUPTED  # a graph returns when one of its nodes pauses
    if any(map(_is_chain, theirs)):
        _mark_outermost_chains(spans)


def _mark_outermost_chains(spans: list[Span]) -> None:
    # For a chain that has no step or chain above it, and for the plumbing beneath: that chain.
    outermost: dict[Span, Span | None] = {}
    for span in spans:
        is_top = span.parent is None or span.parent is MISSING
        if not is_top and span.parent not in outermost:
            continue
        chain = outermost.get(span.parent)
        if span.kind is Kind.PLUMBING:
            outermost[span] = chain or (span if _is_chain(span) else None)
        elif chain is not None and not (span.kind is Kind.RUN and span.identity.is_ours):
            chain.kind = Kind.RUN


def _is_chain(span: Span) -> bool:
    return span.identity is not None and span.identity.role == CHAIN


def _inherit(span: Span, parent: Span) -> None:
    own, above = span.details, parent.details
    if (above.user and not own.user) or (above.conversation and not own.conversation):
        span.details = own._replace(
            user=own.user or above.user, conversation=own.conversation or above.conversation
        )
    identity = span.identity
    if identity is None or identity.is_judged or parent.identity is None:
        return
    if identity.may_be_cut_off and parent.identity.states_error:
        span.verdict = inherited(parent.verdict) or span.verdict
    elif span.outcome is Outcome.CANCELLED and parent.outcome is Outcome.INTERRUPTED:
        span.verdict = INTERRUPTED


def _owner(step: Span) -> Span | None:
    above = step.parent_id
    while above is not None and above.kind is Kind.NODE:
        above = above.parent_id
    return above


def _merged(steps: list[Span], inferred: list[Span]) -> list[Span]:
    """By their starts, with no child before its parent. An inferred step precedes the one that told of it."""
    if not inferred:
        return steps
    places: dict[Span | None, tuple[int, int]] = {None: (0, 0)}
    for step in (*steps, *inferred):
        start_ns, depth = places[step.parent_id]
        places[step] = max(step.start_ns, start_ns), depth + 1
    return sorted([*inferred, *steps], key=places.__getitem__)
