"""A serialised result means the same in a stream and on another library's span."""

import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, ToolMessage, message_to_dict
from langgraph.types import Command

from truespan.conventions.evidence import repair_for
from truespan.conventions.span_record import SpanRecord

from ..support.traces import outcome
from .support import translated


def message(fails, text="no seats left"):
    return ToolMessage(text, name="book", tool_call_id="c1", status="error" if fails else "success")


def mcp_result(fails):
    content = [{"type": "text", "text": "no seats left"}]
    return pytest.importorskip("mcp.types").CallToolResult.model_validate(
        {"content": content, "isError": fails}
    )


def after_an_earlier_failure(fails):
    earlier = ToolMessage("timed out", name="book", tool_call_id="c0", status="error")
    asked = AIMessage("", tool_calls=[{"name": "book", "args": {}, "id": "c1"}])
    return Command(update={"messages": [earlier, asked, message(fails)]})


def fields(value, **options):
    if isinstance(value, Command):
        return {name: getattr(value, name) for name in ("graph", "update", "resume", "goto")}
    return value.model_dump(mode="json", **options)


def plain(default):
    return lambda result: json.loads(json.dumps(result, default=default))


RESULTS = {
    "a message": message,
    "a message of blocks": lambda fails: message(fails, [{"type": "text", "text": "no seats left"}]),
    "a list of messages": lambda fails: [message(fails)],
    "a command": lambda fails: Command(update={"messages": [message(fails)]}),
    "a list of commands": lambda fails: [Command(update={"messages": [message(fails)]})],
    "a command with history": after_an_earlier_failure,
    "an MCP result": mcp_result,
    "an MCP result in a message": lambda fails: message(False, mcp_result(fails).model_dump_json()),
}
FORMS = {
    "str": str,
    "repr": repr,
    "dumps": dumpd,
    "default=str": plain(str),
    "default=repr": plain(repr),
    "fields": plain(fields),
    "fields by alias": plain(lambda value: fields(value, by_alias=True)),
    "message_to_dict": plain(lambda v: message_to_dict(v) if hasattr(v, "additional_kwargs") else fields(v)),
    "JSON text": lambda result: json.dumps(result, default=fields),
}


@pytest.mark.parametrize("fails", [True, False])
@pytest.mark.parametrize("result", RESULTS)
def test_a_stream_and_a_span_agree_on_each_form_of_a_result(result, fails):
    found = {}
    for form, serialise in FORMS.items():
        output = serialise(RESULTS[result](fails))
        start = {"event": "on_tool_start", "name": "book", "run_id": "r", "parent_ids": []}
        (step,) = translated([start, {**start, "event": "on_tool_end", "data": {"output": output}}]).steps
        text = output if isinstance(output, str) else json.dumps(output)
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": text}
        repair = repair_for(SpanRecord("1", "1", "", "execute_tool book", 0, 0, "UNSET", "", attributes))
        found[form] = (outcome(step), step.status.description, repair and repair.verdict.reason)

    expected = ("error", "no seats left", "no seats left") if fails else ("success", None, None)
    assert {form: each for form, each in found.items() if each != expected} == {}
