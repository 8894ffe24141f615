"""Pauses and limits of Agent Framework's workflows, whose spans show neither."""

from __future__ import annotations

from typing import Any

from ...kit import INTERRUPTED, SUCCESS, Kind, Step, attr, context, pauses


def asks_for_input(_: object, args: Any, _kwargs: Any) -> None:
    """The workflow goes on until it has nothing else to do, and then returns."""
    if (workflow := _workflow()) is None:
        return
    request, waiting = args[0], workflow.attribute(attr.WAITING_FOR) or []
    call = getattr(request.data, "function_call", None)
    key = request.request_id if workflow.kind is Kind.RUN else None
    pauses.note(workflow, key, waiting if call is None else [*waiting, call.name])
    workflow.review = lambda verdict: INTERRUPTED if verdict == SUCCESS else verdict


def resumes(_: Any, args: Any, _kwargs: Any) -> None:
    if (workflow := context.own_step()) and workflow.kind is Kind.RUN and (pause := pauses.resume(args[0])):
        pause.carry_into(workflow)


def rounds_checked(is_at_limit: bool, *_: object) -> None:
    if is_at_limit and (workflow := _workflow()) is not None:
        workflow.out_of_budget("it reached its limit on rounds")


def limits_checked(is_within: bool, *_: object) -> None:
    if not is_within and (workflow := _workflow()) is not None:
        workflow.out_of_budget("it reached its limit on rounds or resets")


def _workflow() -> Step | None:
    """The workflow whose executor is running."""
    step = context.step_of()
    return step.owner() if step is not None and step.kind is Kind.NODE else None
