"""Reads what a node returned for failures that no callback shows."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from ...conventions.langchain import markers, messages
from ...kit import SUCCESS, Verdict, values
from . import background, endings, graphs, nodes, tool_calls
from .runs import GraphRecord, RunRecord
from .starts import Starter

# Ends the run with this id, and says whether it was still open.
Fail = Callable[[Hashable, Verdict], bool]


def read(starter: Starter, node: RunRecord, graph: GraphRecord, outputs: object, fail_if_open: Fail) -> None:
    if graph.is_guessed and graph.step.is_loop:
        nodes.review_guess(node, graph, outputs)
    update = messages.update_of(outputs) if graph.step.is_loop and node.name != graphs.TOOLS_NODE else None
    if update and graph.step.unanswered is None and _is_only_the_reply(update, graph):
        return
    models_update = update if node.name in graphs.MODEL_NODES else None
    if models_update and graph.is_guessed and not graph.model_was_called:
        _read_unseen_reply(graph, models_update.get("messages"))
    if graph.calls:
        _read_answers(starter, node, graph, outputs, models_update, fail_if_open)
    if node.pausing:
        tool_calls.end_paused(node, was_swallowed=True)
    if update:
        endings.node_returned(starter, node, graph, update)
        if background.STATE_KEY in update:
            background.note_tasks(starter, graph, graph.step, update[background.STATE_KEY])


def _read_unseen_reply(graph: GraphRecord, written: object) -> None:
    """A stream has no model calls if it was filtered, or recorded on Python 3.10."""
    if type(written) is list and written:
        graph.last_tools.clear()
        graph.expect(messages.tool_calls(written[0]))


def _read_answers(
    starter: Starter,
    node: RunRecord,
    graph: GraphRecord,
    outputs: object,
    models_update: dict[str, Any] | None,
    fail_if_open: Fail,
) -> None:
    """Find the failures that no tool callback shows: unknown tools, and middleware's refusals."""
    for message in messages.tool_messages(outputs):
        call = graph.calls.pop(values.field(message, "tool_call_id"), None)
        if call is None or call.failure_seen:
            continue
        verdict = None
        if tool_calls.is_error_message(message):
            verdict = tool_calls.verdict_of_refusal(node, call, message)
        elif models_update is not None and not call.started:
            verdict = endings.verdict_of_structured_answer(message, models_update)
            if verdict is None:
                graph.last_tools[call.id] = None
            if verdict is None and graph.answer_was_rejected:  # this one makes that failure good
                tool_calls.infer_tool(starter, starter.enclosing(node), call, SUCCESS)
            graph.answer_was_rejected = verdict is not None
        elif not call.started and (read := markers.verdict_of_answer(call.name, message)).failed:
            verdict = read
        if verdict is None:
            continue
        call.failure_seen = True
        if node.returned is not None:
            tool_calls.end_returned(node, verdict)
        elif not fail_if_open(call.run_id, verdict) and verdict.failed:
            parent = starter.enclosing(node)
            step = tool_calls.infer_tool(starter, parent, call, verdict, messages.text(message), graph=graph)
            if graph.step.is_loop and node.name == graphs.TOOLS_NODE:
                graph.last_tools[call.id] = step


def _is_only_the_reply(update: dict[str, Any], graph: GraphRecord) -> bool:
    """Most of a live loop's model nodes write just what the model said, which has been read already."""
    written = update.get("messages")
    return len(update) == 1 and type(written) is list and len(written) == 1 and written[0] is graph.reply
