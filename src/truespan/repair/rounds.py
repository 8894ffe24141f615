"""Finds the failures that have no span, for live and recorded steps: refused calls, and step limits.

A round is a model's reply and the calls that it asks for. Only a dialect that has `failed_calls` or
`after_tools` needs them followed.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opentelemetry.context import Context

from ..conventions import attributes as attr
from ..conventions.dialects import CHAIN, FailedCall, dialect_of
from ..conventions.recognition import Identity
from ..core.outcomes import AGENTS, INTERRUPTED, Kind, Outcome, Verdict, failure
from ..runtime.step import TrackedStep


@dataclass
class _Rounds:
    # Whether a reply has come whose failed calls have not been recorded. Later requests repeat them.
    has_new_reply = False
    # Of the latest reply: whether it asked for tools, and whether one has run since.
    asks_for_tools = False
    has_run_tools = False
    # Whether the reply before it asked for tools, and none ran.
    has_lost_call = False


_agents: weakref.WeakKeyDictionary[TrackedStep, _Rounds] = weakref.WeakKeyDictionary()


def started(step: TrackedStep, identity: Identity) -> None:
    dialect = dialect_of(identity.scope)
    if step.kind in AGENTS:
        if dialect.failed_calls or dialect.after_tools:
            _agents[step] = _Rounds()
    elif step.is_counted and (agent := step.owner()) is not None and (rounds := _agents.get(agent)):
        if step.kind is Kind.TOOL:
            rounds.has_run_tools = True
        elif step.kind is Kind.MODEL:
            rounds.has_lost_call = rounds.asks_for_tools and not rounds.has_run_tools
            rounds.asks_for_tools = rounds.has_run_tools = False


def ending(step: TrackedStep, identity: Identity, calls: Sequence[FailedCall], verdict: Verdict) -> Verdict:
    """Record the failed calls that a span tells of. Returns the verdict to end its step with."""
    agent = step if step.kind in AGENTS else step.owner()
    rounds, dialect = None if agent is None else _agents.get(agent), dialect_of(identity.scope)
    if identity.role == CHAIN:
        # A chain tells of its own calls, which may have spans after all.
        is_shown = step.failed_steps or any(each.kind in AGENTS for each in step.open_descendants())
        for call in () if is_shown else calls:
            _record(step, call, step.tracker.now())
    elif agent is not None and rounds is not None:
        if calls and rounds.has_new_reply:
            for call in calls:
                _record(agent, call, step.tracker.now() if step is agent else step.start_ns)
            rounds.has_new_reply = rounds.has_lost_call = False
            rounds.has_run_tools = rounds.has_run_tools or step.kind is not Kind.MODEL
        if step.kind is Kind.MODEL and step.is_counted:
            if rounds.has_lost_call and dialect.lost_call is not None:
                _infer(agent, "unknown", {}, dialect.lost_call, step.start_ns)
            rounds.has_lost_call = False
            rounds.has_new_reply = verdict.outcome is Outcome.SUCCESS
            rounds.asks_for_tools = identity.asks_for_tools
        elif step is agent and verdict.outcome is Outcome.SUCCESS and dialect.after_tools is not None:
            return _conclude(agent, rounds, dialect.after_tools) or verdict
    return verdict


def _conclude(agent: TrackedStep, rounds: _Rounds, after_tools: Verdict) -> Verdict | None:
    if rounds.asks_for_tools and agent.unanswered is None:
        if not rounds.has_run_tools and not after_tools.failed:
            return INTERRUPTED  # the calls wait for a person, or for the client to run them
        agent.unanswered = after_tools
    return None


def _record(parent: TrackedStep, call: FailedCall, time_ns: int) -> None:
    verdict = failure(call.reason, call.error_type)
    if call.name is None:
        parent.gave_up(verdict)
    else:
        _infer(parent, call.name, {attr.CALL_ID: call.call_id, attr.TARGET: call.target}, verdict, time_ns)


def _infer(
    parent: TrackedStep, name: str, attributes: dict[str, object], verdict: Verdict, time_ns: int
) -> None:
    tracker: Any = parent.tracker
    attributes = {**attributes, attr.INFERRED: True}
    tool = tracker.start(Kind.TOOL, name, parent, attributes, time_ns=time_ns, context=Context())
    tool.reply_id = None  # the latest reply came after this call
    tool.finish(verdict, time_ns)
