"""The steps of tool calls, also those that no callback shows: unknown, refused, unparsed or swallowed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...conventions.langchain import markers, messages
from ...kit import SUCCESS, UNKNOWN, Kind, Outcome, Step, Verdict, attr, error_types, failure, values
from . import background
from .runs import GraphRecord, RequestedCall, RunRecord
from .starts import Starter


def start(
    starter: Starter,
    run: RunRecord,
    metadata: Mapping[str, Any],
    arguments: object,
    call_id: str | None,
    is_direct: bool | None,
    attributes: dict[str, Any],
) -> None:
    name = run.name
    parent = starter.enclosing(run.parent)
    run.agent_name = metadata.get("lc_agent_name")
    run.call_id = call_id
    run.hand_off = markers.declared_hand_off(metadata)
    attributes[attr.CALL_ID] = call_id
    attributes[attr.TOOL_TYPE] = "function"
    subagent = markers.subagent(name, arguments)
    if target := subagent or run.hand_off or markers.background_agent(name, arguments):
        attributes[attr.TARGET] = target
        attributes[attr.TRANSFER_MODE] = attr.RETURN_TO_CALLER if subagent else attr.PASS_CONTROL
    step = run.step = starter.start(Kind.TOOL, name, parent, attributes, arguments)
    if (graph := run.graph) is not None:
        run.call = graph.claim(call_id, name, arguments)
        if run.call is not None:
            run.call.run_id = run.id
        if name == markers.PARSE_ERROR_TOOL:
            graph.unparsed = ()
        elif is_direct is not False and parent is graph.step and parent.is_loop:
            graph.last_tools[call_id or (run.call and run.call.id) or name] = step
    if subagent is not None:
        run.delegation = starter.start(
            Kind.DELEGATION, subagent, step, None, values.field(arguments, "description")
        )


def read_result(starter: Starter, run: RunRecord, step: Step, output: object) -> tuple[Verdict, object]:
    """The verdict for what a tool returned, and the part of it that the model is shown."""
    answer = _own_answer(output, run.call_id)
    if run.call_id is None and answer is not None:
        call_id = values.field(answer, "tool_call_id")
        step.describe({attr.CALL_ID: call_id})
        if run.graph is not None:
            run.call = run.graph.claim(call_id, run.name, None)
    if answer is None:
        verdict = run.handled or markers.verdict_of_answer(run.name, output)
        # A command's update is the graph's state, and no result.
        result = "" if messages.is_command(output) else output
    else:
        verdict, result = markers.verdict_of_answer(run.name, answer), messages.text(answer)
    if verdict is SUCCESS and run.agents:
        outcomes = {agent.verdict.outcome for agent in run.agents if agent.verdict is not None}
        if Outcome.CANCELLED in outcomes and Outcome.SUCCESS not in outcomes:
            verdict = UNKNOWN  # it stopped its agent, so its result may only stand in for an answer
    if run.call is not None:
        run.call.failure_seen = verdict.failed or is_error_message(answer)
    if answer is not output and not verdict.failed:
        _note_hand_offs(starter, run, step, output)
        if run.name in background.TOOLS and run.graph is not None:
            tasks = values.field(messages.update_of(output), background.STATE_KEY)
            background.note_tasks(starter, run.graph, step, tasks, messages.text(answer))
    return verdict, result


def _own_answer(output: object, call_id: str | None) -> Any:
    """A tool's message among what it returned. A command can also carry the answers of its siblings."""
    read = values.stored_fields(output)
    if type(own := read("tool_call_id")) is str and own == call_id and values.is_word(read("type"), "tool"):
        return output
    answers = [
        each
        for each in messages.tool_messages(output)
        if call_id in (None, values.field(each, "tool_call_id"))
    ]
    if call_id is not None and len(answers) > 1:
        answers.sort(key=lambda each: values.field(each, "status") != "error")
    return answers[0] if answers else None


def _note_hand_offs(starter: Starter, tool: RunRecord, step: Step, output: object) -> None:
    """The target of a hand-off runs later, as a node. The tool's success says nothing about it."""
    for node, in_parent in messages.destinations(output):
        graph = tool.graph
        if in_parent and graph is not None:
            graph = graph.outer
        elif not (tool.hand_off or markers.named_hand_off(tool.name)):
            continue  # routing within one agent
        if attr.TARGET not in step.end_attributes:
            step.hands_to(tool.hand_off or node, attr.PASS_CONTROL)
        if graph is not None:
            graph.hand_offs.setdefault(node, []).append(starter.source.now())


def note_failed_hand_off(tool: Step, graph: GraphRecord | None, verdict: Verdict) -> None:
    """`transfer_to_x` may move money. It is a hand-off if `x` is a node, or no tool has that name."""
    target = markers.named_hand_off(tool.name)
    if target and (verdict.error_type == error_types.UNKNOWN_TOOL or (graph and graph.can_reach(target))):
        tool.hands_to(target, attr.PASS_CONTROL)


def end_returned(node: RunRecord, rejection: Verdict | None = None) -> None:
    """End the tool that waits for its node's output: as it returned, or as middleware rejected it."""
    step, node.returned = node.returned, None
    if step is not None and rejection is not None:
        step.finish(rejection)
    elif step is not None:
        step.settle()


def end_paused(node: RunRecord, *, was_swallowed: bool) -> None:
    """End the tools that paused in a node. A node that returns has swallowed their pauses."""
    pausing, node.pausing = node.pausing, ()
    for step in pausing:
        if not was_swallowed:
            step.settle()
            continue
        if node.graph is not None and step.name in node.graph.waiting:
            node.graph.waiting.remove(step.name)
        reason = "the tool paused for a person, but its pause was caught and nobody was asked"
        step.finish(failure(reason, "interrupt_swallowed"))


def verdict_of_refusal(node: RunRecord, call: RequestedCall, message: object) -> Verdict:
    verdict = markers.verdict_of_answer(call.name, message)
    # Older versions put the person's own words in place of the fixed sentence.
    if verdict.is_error and node.name.startswith("HumanInTheLoopMiddleware"):
        return verdict._replace(error_type=error_types.APPROVAL_REJECTED)
    return verdict


def infer_tool(
    starter: Starter,
    parent: Step | None,
    call: RequestedCall,
    verdict: Verdict,
    output: str | None = None,
    time_ns: int | None = None,
    graph: GraphRecord | None = None,
) -> Step:
    call.failure_seen = True
    step = starter.infer(Kind.TOOL, call.name, parent, {attr.CALL_ID: call.id}, call.arguments, time_ns)
    if not call.started:
        if target := markers.subagent(call.name, call.arguments):
            step.hands_to(target, attr.RETURN_TO_CALLER)
        elif target := markers.background_agent(call.name, call.arguments):
            step.hands_to(target, attr.PASS_CONTROL)
        else:
            note_failed_hand_off(step, graph, verdict)
    step.set_output(output)
    step.finish(verdict, time_ns)
    return step


def unparsed_calls(message: object) -> list[tuple[RequestedCall, Verdict]]:
    return [
        (
            RequestedCall(each.get("id"), each.get("name") or "unknown", each.get("args")),
            # LangChain's own error text quotes the arguments, which are content.
            failure("the model's arguments for this call could not be parsed", error_types.INVALID_CALL),
        )
        for each in messages.invalid_tool_calls(message)
    ]


def infer_unparsed(starter: Starter, graph: GraphRecord) -> Verdict | None:
    """Write the last reply's unparsed calls, unless middleware has since mended or answered them."""
    unparsed, graph.unparsed = graph.unparsed, ()
    last = None
    for call, verdict, model in unparsed:
        if not call.started:
            last = verdict
            if not call.failure_seen:
                graph.calls.pop(call.id or "", None)
                infer_tool(starter, model.parent, call, verdict, time_ns=model.end_ns, graph=graph)
    return last


def is_error_message(message: object) -> bool:
    return bool(values.stored_fields(message)("status") == "error")
