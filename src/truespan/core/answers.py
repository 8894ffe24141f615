"""The answer rule: returning is no evidence that an agent did its job.

An agent loop is a framework's model-and-tools cycle (`Step.is_loop`). While `Step.unanswered` holds a
verdict, returning ends the step with that verdict.

| Step                  | Is unanswered once               | Until                                   |
|-----------------------|----------------------------------|-----------------------------------------|
| an agent loop         | its model call fails             | a later model call succeeds             |
| any agent             | a limit or a last tool stops it  | its integration sees an answer          |
| the tool that ran one | that agent returns unanswered    | a later delegation or model call in it  |
|                       |                                  | succeeds                                |

With no such cause, a loop still needs evidence (`Step.result`), or it is `unknown`: an output, a last
reply that asks for no tool, a hand-off, or an end on purpose that its integration saw. An empty reply counts
only in a run, and only if it has a stop reason.
"""

from __future__ import annotations

from .outcomes import AGENTS, CONTAINERS, Kind, Outcome, Verdict
from .steps import Step

NO_ANSWER = Verdict(Outcome.UNKNOWN, "the agent returned no answer")


def stop(step: Step, verdict: Verdict, time_ns: int) -> None:
    """Note that a step has no answer, for this reason. The exception stays with the step that raised it."""
    step.unanswered = Verdict(Outcome.ERROR, verdict.reason, verdict.error_type)
    step.unanswered_ns = time_ns


def answer(step: Step) -> None:
    step.unanswered = None
    if step.result is None and step.kind in AGENTS and step.verdict is None:
        step.result = True


def apply(step: Step, verdict: Verdict, time_ns: int) -> Verdict:
    """The verdict of a step that ends, with what it means for the step that waits for its answer."""
    # A tool is `unknown` when its result only may be a failure.
    is_doubtful = step.kind is Kind.TOOL and verdict.outcome is Outcome.UNKNOWN and not verdict.forced
    gave_up = False
    if step.unanswered is not None and (verdict.outcome is Outcome.SUCCESS or is_doubtful):
        verdict, gave_up = step.unanswered, True
    is_model = step.kind is Kind.MODEL and step.is_counted and not step.is_side_call
    if not is_model and step.kind not in AGENTS:
        return verdict
    waiting = step.parent
    while waiting is not None and waiting.kind in CONTAINERS:
        waiting = waiting.parent
    if waiting is None or step.detached:
        return verdict
    if is_model and waiting.is_loop:
        if verdict.failed:
            stop(waiting, verdict, time_ns)
        elif verdict.outcome is Outcome.SUCCESS:
            answer(waiting)
    elif waiting.kind is Kind.TOOL or not step.is_counted:
        if gave_up:
            if verdict.failed or waiting.unanswered is None:
                waiting.unanswered, waiting.unanswered_ns = verdict, time_ns
        elif verdict.outcome is Outcome.SUCCESS and step.start_ns >= waiting.unanswered_ns:
            answer(waiting)
    return verdict
