"""How a graph ends, and when an agent loop has no answer. The engine knows of a failed last model call.

| The loop                                      | Is known by                                  |
|-----------------------------------------------|----------------------------------------------|
| hit a middleware's limit on calls             | that middleware's jump to the end, or mark   |
| ran out of steps, iterations or time          | a fixed sentence that the model did not say  |
| spent its retries on replies that it rejected | a fixed sentence that the model did not say  |
| stopped at a call that did not parse          | no tool and no model ran after that reply    |
| stopped at a `return_direct` tool that failed | its tools ran last, and each of them failed  |
"""

from __future__ import annotations

import re
from typing import Any

from ...conventions.langchain import messages
from ...kit import UNKNOWN, Kind, Outcome, Verdict, attr, error_types, failure, pauses, values
from . import graphs, tool_calls
from .runs import GraphRecord, RequestedCall, RunRecord
from .starts import Starter

_LIMITS = ("ModelCallLimitMiddleware", "ToolCallLimitMiddleware")
# For a subclass, whose node has another name.
_LIMIT_REACHED = re.compile(r"Model call limits exceeded: |(?:Tool|'.*' tool) call limit reached: ")
# deepagents' profile for Nemotron models marks the reply that it gives in place of the model's.
_PROFILE_BUDGET = "nemotron_progress_budget_reason"
_OUT_OF_STEPS = "Sorry, need more steps to process this request."
_EXECUTOR_STOPPED = (
    "Agent stopped due to iteration limit or time limit.",
    "Agent stopped due to max iterations.",
)
_RETRIES_SPENT = re.compile(r"Model call failed after \d+ attempts? with (\w+): (.*)", re.DOTALL)
_BAD_STRUCTURE = re.compile(
    r"(?:Error: )?(?:Failed to parse structured output for tool '(.+?)'|Model incorrectly returned multiple)"
)


def node_returned(starter: Starter, node: RunRecord, graph: GraphRecord, update: dict[str, Any]) -> None:
    if node.name in graphs.MODEL_NODES:
        _model_node_returned(starter, graph, update)
    elif values.is_word(update.get("jump_to"), "end"):
        text = messages.text(messages.last_message(update))
        if node.name.startswith(_LIMITS) or _LIMIT_REACHED.match(text):
            graph.step.out_of_budget(text)
        elif graph.step.unanswered is None:
            graph.step.answered()  # middleware ends the loop on purpose


def _model_node_returned(starter: Starter, graph: GraphRecord, update: dict[str, Any]) -> None:
    last = messages.last_message(update)
    text = messages.text(last)
    if text == _OUT_OF_STEPS and graph.said != text:
        graph.calls.clear()
        graph.step.out_of_budget("the agent ran out of steps before it could answer")
    elif text != graph.said and (
        spent := values.field(values.field(last, "response_metadata"), _PROFILE_BUDGET)
    ):
        graph.step.out_of_budget(f"the agent was stopped after {spent}")
    elif graph.step.unanswered is not None:
        if values.field(last, "id") in graph.reply_ids:
            graph.step.answered()  # the call that failed came after this reply, and was middleware's own
    elif text != graph.said and (match := _RETRIES_SPENT.match(text)):
        verdict = failure(match[2], match[1])
        graph.step.gave_up(infer_bad_structure(starter, graph, verdict) or verdict)
    elif graph.is_guessed and not graph.model_was_called and _is_made_by_hand(last):
        graph.step.unanswered = UNKNOWN  # middleware's stand-in, in a stream that does not show why


def _is_made_by_hand(message: object) -> bool:
    """A model's reply has its provider's metadata, or else an id that LangChain takes from the run."""
    read = values.fields(message)
    if not values.is_word(read("type"), "ai") or messages.tool_calls(message):
        return False
    return not (read("response_metadata") or read("usage_metadata") or "run-" in str(read("id")))


def verdict_of_structured_answer(message: object, update: dict[str, Any]) -> Verdict | None:
    """The model's own node answers a call that carries a structured answer, with no error status."""
    if update.get("structured_response") is not None:
        return None
    text = messages.text(message)
    has_failed = "structured_response" in update or _BAD_STRUCTURE.match(text)
    return failure(text, error_types.INVALID_CALL) if has_failed else None


def infer_bad_structure(starter: Starter, graph: GraphRecord, raised: Verdict) -> Verdict | None:
    """Write the structured answer that failed validation, if that is why a model's node raised."""
    match = _BAD_STRUCTURE.match(raised.reason or "")
    if match is None:
        return None
    asked = (call for call in graph.asked if match[1] in (None, call.name))
    call = next(asked, None) or RequestedCall(None, match[1] or "unknown", None)
    verdict = Verdict(raised.outcome, raised.reason, error_types.INVALID_CALL)
    if not call.failure_seen:
        tool_calls.infer_tool(starter, graph.step, call, verdict)
    return verdict


def loop_returned(starter: Starter, graph: GraphRecord, outputs: object) -> None:
    step = graph.step
    unparsed = tool_calls.infer_unparsed(starter, graph)
    if graph.is_executor:
        output = values.field(outputs, "output")
        if type(output) is str and output in _EXECUTOR_STOPPED and output not in graph.said:
            return step.out_of_budget(output)
    if step.unanswered is not None:
        return
    if unparsed is not None and not graph.asked:
        step.gave_up(unparsed)
    elif graph.last_tools and (graph.is_executor or graph.last_node == graphs.TOOLS_NODE):
        verdicts = [None if tool is None else tool.verdict for tool in graph.last_tools.values()]
        failed = [verdict for verdict in verdicts if verdict is not None and verdict.failed]
        if len(failed) == len(verdicts):
            step.gave_up(failed[0])
        else:
            step.answered()  # a `return_direct` tool's result is the answer, even if it is empty


def graph_ended(starter: Starter, graph: GraphRecord, verdict: Verdict) -> None:
    """Before any graph's step ends: its failed node, the calls that wait, and hand-offs that nobody took."""
    step = graph.step
    tool_calls.infer_unparsed(starter, graph)
    if verdict.failed:
        step.describe({attr.FAILED_NODE: graph.failed_node})
    elif verdict.outcome is Outcome.INTERRUPTED and (graph.paused or graph.outer is not None):
        waiting = graph.waiting or [
            call.name for call in graph.asked if not call.started and call.id in graph.calls
        ]
        pauses.note(step, graph.pause_key, waiting)
        if graph.outer is not None:
            graph.outer.waiting += waiting
    for target, times in list(graph.hand_offs.items()):
        for time_ns in times:
            # If the graph has failed or paused, the delegation ends with it.
            delegation = starter.infer(Kind.DELEGATION, target, step, time_ns=time_ns)
            if verdict.outcome is Outcome.SUCCESS and not graph.has_gaps:
                reason = f"{target} was handed work and never started"
                delegation.finish(failure(reason, error_types.UNKNOWN_AGENT))
            elif verdict.outcome in (Outcome.SUCCESS, Outcome.UNKNOWN):
                delegation.finish(UNKNOWN._replace(forced=verdict.forced))
