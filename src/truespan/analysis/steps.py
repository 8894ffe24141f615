"""Finds the steps among a trace's spans, as `repair.recognition` does for live ones.

| The span                                                      | Is                                       |
|---------------------------------------------------------------|------------------------------------------|
| has `truespan.kind`                                           | a step, as truespan judged it            |
| has only `truespan.outcome`, in such a step of its own kind   | the same call again                      |
| is a model call in a model call, or an MCP request in a tool  | the same call again                      |
| is a tool or agent in one of the same name, from another      | the same call again                      |
| scope; or an agent and its workflow, of the same name         |                                          |
| is an outermost chain that holds steps                        | a run                                    |
| is a chain whose children run in other tasks of a graph       | an agent                                 |
| is any other chain, plumbing, a record, or of no dialect      | no step                                  |
| is any other agent, tool, model call or retrieval             | a step                                   |
"""

from __future__ import annotations

from typing import NamedTuple

from ..conventions.dialects import dialect_of
from ..core import answers
from ..core.outcomes import AGENTS, INTERRUPTED, UNKNOWN, Kind, Outcome, Verdict, inherited
from ..core.steps import Step
from .spans import (
    HAS_KIND,
    HAS_OUTCOME,
    IS_CHAIN,
    IS_EMBEDDING,
    IS_LOOP,
    IS_MCP_REQUEST,
    IS_WORKFLOW,
    MAY_BE_CANCELLED,
    MAY_BE_CUT_OFF,
    STATES_ERROR,
    Span,
)
from .store import MISSING


class Found(NamedTuple):
    # In the order of the spans. Each has the nearest step above it as its `parent_id`.
    steps: list[Span]
    # For each span that shows a call a second time, that call's step.
    repeats: dict[Span, Span]
    # The steps that failed by the answer rule, or as the wrapper of an agent that failed.
    unanswered: set[Span]


def find_steps(spans: list[Span]) -> Found:
    """`spans` has parents before children. Their kinds, targets and verdicts are completed in place."""
    found = Found([], {}, set())
    has_ours = any(span.flags & HAS_KIND for span in spans)
    for span in spans if has_ours else ():
        if not span.flags & HAS_KIND and dialect_of(span.shape.scope).shadowed_by:
            span.kind = Kind.PLUMBING  # an integration of ours wrote the step for this call
    for span in () if has_ours else spans:
        chain, task = span.parent, span.details.graph_task
        if task and isinstance(chain, Span) and chain.flags & IS_CHAIN and chain.details.graph_task != task:
            chain.kind = Kind.RUN
    _mark_chains_that_are_runs(spans)
    replies: dict[Span | None, Span] = {}
    for span in spans:
        parent = None if span.parent is MISSING else span.parent
        if parent is not None:
            span.parent_id = parent.parent_id if parent.kind is Kind.PLUMBING else parent
            span.parent_id = found.repeats.get(parent, span.parent_id)
            _inherit(span, parent)
        if span.kind is Kind.PLUMBING:
            continue
        above = span.parent_id
        if above is not None and _is_same_call(span, above):
            found.repeats[span] = above
            continue
        found.steps.append(span)
        owner = _owner(span)
        if span.kind is Kind.RUN and above is not None and not span.flags & HAS_KIND:
            span.kind = Kind.DELEGATION
        if span.kind is Kind.MODEL:
            replies[owner] = span
        elif span.kind is Kind.TOOL:
            span.reply_id = replies.get(owner)
        elif span.kind is Kind.DELEGATION and owner is not None and owner.kind is Kind.TOOL:
            owner.target = owner.target or span.name
    if any(span.verdict.failed for span in spans):
        _apply_answer_rule(spans, found)
    return found


def fill_in_cancellations(steps: list[Span]) -> None:
    """Some libraries mark a cancelled call, but not the steps above it that the cancellation went through.

    Such a step was cancelled too if its parent failed. If it is outermost, its success has no evidence.
    """
    if not any(step.outcome is Outcome.CANCELLED for step in steps):
        return
    last_starts = {step.parent_id: step.start_ns for step in steps}
    passed_through: dict[Span, Verdict] = {}
    for step in reversed(steps):
        verdict, above = passed_through.get(step, step.verdict), step.parent_id
        if verdict.outcome is Outcome.CANCELLED and above is not None and not step.detached:
            shows_nothing = above.flags & MAY_BE_CANCELLED and above.outcome is Outcome.SUCCESS
            if shows_nothing and last_starts[above] <= step.end_ns:
                passed_through[above] = verdict
    for step in filter(passed_through.__contains__, steps):
        if step.parent_id is None:
            step.verdict = UNKNOWN
        elif step.parent_id.verdict.failed:
            step.verdict = passed_through[step]


def _mark_chains_that_are_runs(spans: list[Span]) -> None:
    # For a chain that has no step or chain above it, and for the plumbing beneath: that chain.
    outermost: dict[Span, Span | None] = {}
    for span in spans if any(span.flags & IS_CHAIN for span in spans) else ():
        is_top = span.parent is None or span.parent is MISSING
        if not is_top and span.parent not in outermost:
            continue
        chain = outermost.get(span.parent)
        if span.kind is Kind.PLUMBING:
            outermost[span] = chain or (span if span.flags & IS_CHAIN else None)
        elif chain is not None and not (span.kind is Kind.RUN and span.flags & HAS_KIND):
            chain.kind = Kind.RUN


def _inherit(span: Span, parent: Span) -> None:
    own, above = span.details, parent.details
    if (above.user and not own.user) or (above.conversation and not own.conversation):
        span.details = own._replace(
            user=own.user or above.user, conversation=own.conversation or above.conversation
        )
    if span.flags & MAY_BE_CUT_OFF and parent.flags & STATES_ERROR:
        span.verdict = inherited(parent.verdict) or span.verdict
    elif span.outcome is Outcome.CANCELLED and parent.outcome is Outcome.INTERRUPTED:
        span.verdict = span.verdict if span.flags & (HAS_KIND | HAS_OUTCOME) else INTERRUPTED


def _owner(step: Span) -> Span | None:
    above = step.parent_id
    while above is not None and above.kind is Kind.NODE:
        above = above.parent_id
    return above


def _is_same_call(span: Span, above: Span) -> bool:
    if span.flags & HAS_KIND or not (span.kind is above.kind or {span.kind, above.kind} == AGENTS):
        return False
    differences = span.flags ^ above.flags
    if span.kind is Kind.MODEL:
        return not differences & IS_EMBEDDING
    if span.flags & IS_MCP_REQUEST or (span.flags & HAS_OUTCOME and above.flags & HAS_KIND):
        return True
    if span.name != above.name or above.flags & IS_CHAIN:
        return False
    return span.shape.scope != above.shape.scope or bool(differences & IS_WORKFLOW)


def _apply_answer_rule(spans: list[Span], found: Found) -> None:
    """Replay the steps' ends through `core.answers`. A verdict that truespan gave stays."""
    wrapped = {span: wrapper for span, wrapper in found.repeats.items() if span.kind in AGENTS}
    if not wrapped and not any(span.flags & IS_LOOP and not span.flags & HAS_KIND for span in spans):
        return
    steps: dict[Span | None, Step] = {}
    for span in spans:
        if span in wrapped:
            steps[span] = steps[wrapped[span]]
            steps[span].is_loop |= bool(span.flags & IS_LOOP)
        elif span.kind is not Kind.PLUMBING and span not in found.repeats:
            step = steps[span] = Step(span.kind, span.name, steps.get(span.parent_id), span.start_ns, (), {})
            step.is_loop, step.is_side_call = bool(span.flags & IS_LOOP), bool(span.flags & IS_EMBEDDING)
            step.detached = span.detached
    for span in sorted((each for each in reversed(spans) if each in steps), key=lambda each: each.time_ns):
        step = steps[span]
        if span in wrapped:
            if span.verdict.is_error:
                answers.stop(step, span.verdict, span.end_ns)
            elif not span.flags & IS_LOOP:
                answers.answer(step)
            continue
        if span.flags & HAS_KIND:
            answers.answer(step)
        verdict: Verdict = answers.apply(step, span.verdict, span.end_ns)
        if verdict is not span.verdict:
            span.verdict = verdict
            found.unanswered.add(span)
