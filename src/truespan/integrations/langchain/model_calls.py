"""The start and the end of a model call's step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...conventions.langchain import messages
from ...kit import SUCCESS, UNKNOWN, Kind, Step, attr, requests, values
from . import content, graphs, models, tool_calls
from .runs import GraphRecord, RequestedCall, RunRecord
from .starts import Starter


def start(
    starter: Starter,
    run: RunRecord,
    name: object,
    metadata: Mapping[str, Any],
    prompt: Sequence[object],
    parameters: Mapping[str, Any],
    attributes: dict[str, Any],
) -> None:
    parent, graph = starter.enclosing(run.parent), run.graph
    is_side_call = False
    if graph is not None and parent is not None and graph.step in (parent, _owner_if_node(parent)):
        is_side_call = graph.step.is_loop and not graph.is_executor and graphs.is_side_call(metadata)
        if not is_side_call:
            run.is_own_call = True
            graph.last_tools.clear()
            if graph.unparsed:
                tool_calls.infer_unparsed(starter, graph)
    attributes.update(models.request_attributes(metadata, parameters))
    if metadata.get("ls_model_type") == "llm":
        attributes[attr.OPERATION] = attr.TEXT_COMPLETION
    input = None
    # Encoding the history is the largest cost of a call.
    if starter.source.captures_content and (parent is None or parent.keeps_content()):
        input, attributes[attr.SYSTEM_INSTRUCTIONS] = requests.prompt(prompt, content.as_message)
        attributes[attr.TOOL_DEFINITIONS] = _definitions(graph, parameters.get("tools"))
    run.step = starter.start(Kind.MODEL, metadata.get("ls_model_name") or name, parent, attributes, input)
    run.step.is_side_call = is_side_call
    run.awaits_chunk = True


def end(starter: Starter, run: RunRecord, step: Step, message: object, extra: object) -> None:
    try:
        blocks = models.blocks_of(message)
        reply = models.reply_of(message, extra, blocks)
        calls, unparsed = messages.tool_calls(message), tool_calls.unparsed_calls(message)
        if calls or unparsed:
            reply.tool_calls = content.calls_of(message)
        if blocks and step.keeps_content():
            reply.parts = content.parts_of(blocks)
        verdict = step.replied(reply)
    except Exception:
        step.finish(UNKNOWN)
        raise
    failures = [
        (RequestedCall(each.id, each.name, each.arguments), each.verdict)
        for each in (models.failed_server_tools(blocks) if blocks else ())
    ]
    graph = run.graph
    if graph is not None and not step.is_side_call:
        graph.model_was_called = True
        if calls or run.is_own_call:
            graph.expect(calls)
    if graph is not None and run.is_own_call:
        graph.reply, graph.said = message, reply.text
        if verdict is SUCCESS and graph.step.is_loop and (reply_id := values.field(message, "id")):
            graph.reply_ids += (reply_id,)
        if unparsed:  # middleware may yet mend these
            graph.unparsed = [*graph.unparsed, *((call, why, step) for call, why in unparsed)]
            graph.calls.update((call.id, call) for call, _ in unparsed if call.id)
    else:
        failures += unparsed
    for call, why in failures:
        tool_calls.infer_tool(starter, step.parent or step, call, why, time_ns=step.end_ns)


def _owner_if_node(step: Step) -> Step | None:
    return step.owner() if step.kind is Kind.NODE else None


def _definitions(graph: GraphRecord | None, tools: object) -> str | None:
    """An agent gives its model the same tools at each call, and comparing them is cheaper than capturing."""
    if not tools or type(tools) is not list:
        return None
    if graph is None:
        return requests.tool_definitions(tools)
    known = graph.definitions
    if known is None or known[0] != tools:
        known = graph.definitions = tools, requests.tool_definitions(tools)
    return known[1]
