"""An output parser that rejects a model's answer is a failed call, as an invalid structured answer is.

A parser that accepts an answer has no step, unless that makes good an earlier rejection.
"""

from __future__ import annotations

from ...conventions.langchain import messages
from ...kit import SUCCESS, Kind, Verdict, attr, error_types
from .runs import RunRecord
from .starts import Starter


def started(run: RunRecord, reply: object) -> None:
    # A call whose arguments are no JSON has a failed step already, from the model's reply.
    run.is_parser = not messages.invalid_tool_calls(reply)
    if len(calls := messages.tool_calls(reply)) == 1:
        run.name, run.call_id = calls[0].get("name") or run.name, calls[0]["id"]
    if run.parent is not None:
        run.parent.child_raised = False


def raised(starter: Starter, run: RunRecord, verdict: Verdict) -> None:
    # The exception of a model that fails in the middle of a stream passes through its parser.
    if not verdict.is_error or (run.parent is not None and run.parent.child_raised):
        return
    graph, parent = run.graph, starter.enclosing(run.parent)
    if graph is not None and graph.is_executor and parent is graph.step:
        return  # the executor runs a tool for this, or fails
    run.top().rejected |= {run.name}
    step = starter.infer(Kind.TOOL, run.name, parent, {attr.CALL_ID: run.call_id})
    step.finish(verdict._replace(error_type=error_types.INVALID_CALL))


def returned(starter: Starter, run: RunRecord, parsed: object) -> None:
    top = run.top()
    if run.name in top.rejected and parsed is not None:
        top.rejected -= {run.name}
        parent = starter.enclosing(run.parent)
        starter.infer(Kind.TOOL, run.name, parent, {attr.CALL_ID: run.call_id}).finish(SUCCESS)
