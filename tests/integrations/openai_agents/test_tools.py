import asyncio
import json

import pytest

pytest.importorskip("agents")

from agents import (
    ApplyPatchTool,
    Computer,
    ComputerTool,
    CustomTool,
    FunctionTool,
    LocalShellTool,
    ModelBehaviorError,
    RunConfig,
    ShellTool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
    ToolTimeoutError,
    UserError,
    function_tool,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.editor import ApplyPatchResult
from agents.mcp import MCPServer
from mcp.server.fastmcp import FastMCP
from mcp.shared.memory import create_connected_server_and_client_session
from openai.types.responses import (
    ResponseApplyPatchToolCall,
    ResponseComputerToolCall,
    ResponseCustomToolCall,
    ResponseFunctionShellToolCall,
)
from openai.types.responses.response_output_item import LocalShellCall, McpCall, ResponseFunctionWebSearch

import truespan

from .support import Hang, add, agent, at_once, broken, broken_async, call, error_type, reason, search, stack


def test_tools_that_return_are_successes_whatever_their_text_says(traces, run):
    lead = agent("lead", [call("add", call_id="c1"), call("search")], "done", tools=[add, search])
    assert run(lead).final_output == "done"
    assert traces.tree(models=True) == [
        "run lead success",
        "  model ScriptedModel success",
        "  model ScriptedModel success",
        "  tool add success",
        "  tool search success",
    ]
    assert traces.one("add").attributes["gen_ai.tool.call.id"] == "c1"
    assert traces.one("add").attributes["gen_ai.agent.name"] == "lead"
    assert traces.one("search").attributes["truespan.output.size"] == len("Error rates fell")
    assert traces.one("lead").attributes["truespan.output.size"] == len("done")


@pytest.mark.parametrize("tool", [broken, broken_async], ids=["sync", "async"])
def test_an_error_turned_into_text_keeps_its_exception_and_does_not_climb(traces, run, tool):
    lead = agent("lead", call("broken"), "done", tools=[tool])
    run(lead)
    assert "rate limit" not in str(lead.model.last_call.input)
    assert traces.tree() == ["run lead success", "  tool broken error"]
    span = traces.one("broken")
    assert (reason(span), error_type(span)) == ("rate limit exceeded", "ValueError")
    assert "in broken" in stack(span)
    assert traces.one("lead").attributes["truespan.failed_steps"] == 1


def test_a_friendly_error_function_hides_no_failure(traces, run):
    tool = function_tool(lambda: 1 / 0, name_override="divide", failure_error_function=lambda *_: "All fine")
    run(agent("lead", call("divide"), "done", tools=[tool]))
    assert traces.tree() == ["run lead success", "  tool divide error"]
    assert reason(traces.one("divide")) == "division by zero"


@pytest.mark.parametrize(("second", "outcome"), [(search, "success"), (broken_async, "error")])
def test_a_wrapper_that_retries_ends_as_its_last_attempt(traces, run, second, outcome):
    async def retry(context, arguments):
        await broken.on_invoke_tool(context, arguments)
        return f"Second try: {await second.on_invoke_tool(context, arguments)}"

    run(agent("lead", call("retry"), "done", tools=[FunctionTool("retry", "", {}, retry)]))
    assert traces.tree() == ["run lead success", f"  tool retry {outcome}"]


def test_an_unhandled_error_fails_the_run_and_cancels_its_sibling(traces, run):
    hang = Hang()

    @function_tool(failure_error_function=None)
    async def fatal() -> str:
        await hang.wait()
        raise KeyError("gone")

    with pytest.raises(UserError):
        run(agent("lead", [call("hang"), call("fatal")], tools=[fatal, hang.tool]))
    assert traces.tree() == ["run lead error", "  tool fatal error", "  tool hang cancelled"]
    assert error_type(traces.one("fatal")) == "KeyError"
    assert "gone" in reason(traces.one("hang"))


@pytest.mark.parametrize("arguments", ['{"a": "secret', '{"a": "secret"}', '["secret"]'])
def test_invalid_arguments_are_an_error_that_does_not_quote_them(traces, run, arguments):
    run(agent("lead", call("add", arguments), "done", tools=[add]))
    assert traces.tree() == ["run lead success", "  tool add error"]
    assert reason(traces.one("add")).startswith("Invalid JSON input for tool add")
    assert "secret" not in traces.one("add").to_json()


def test_an_unknown_tool_that_fails_the_run_has_a_span(traces, run):
    with pytest.raises(ModelBehaviorError):
        run(agent("lead", [call("add"), call("nope", call_id="c9")], tools=[add]))
    assert traces.tree() == ["run lead error", "  tool nope error"]
    span = traces.one("nope")
    assert (error_type(span), span.attributes["gen_ai.tool.call.id"]) == ("unknown_tool", "c9")
    assert span.attributes["truespan.inferred"]


def test_an_unknown_tool_that_is_answered_has_a_span(traces, run):
    config = RunConfig(tool_not_found_behavior="return_error_to_model")
    run(agent("lead", [call("nope"), call("transfer_to_ghost")], "done"), run_config=config)
    assert traces.tree() == [
        "run lead success",
        "  tool nope error",
        "  tool transfer_to_ghost error",
        "    delegation ghost error",
    ]


@pytest.mark.parametrize("explain", [None, lambda *_: "Try later"])
def test_a_tool_that_times_out_is_cancelled_with_that_reason(traces, run, explain):
    tool = Hang(timeout=0.01, timeout_error_function=explain).tool
    run(agent("lead", call("hang"), "done", tools=[tool]))
    assert traces.tree() == ["run lead success", "  tool hang cancelled"]
    assert reason(traces.one("hang")) == "Tool 'hang' timed out after 0.01 seconds."


def test_a_timeout_that_raises_fails_the_run(traces, run):
    with pytest.raises(ToolTimeoutError):
        run(agent("lead", call("hang"), tools=[Hang(timeout=0.01, timeout_behavior="raise_exception").tool]))
    assert traces.tree() == ["run lead error", "  tool hang cancelled"]


def test_a_tool_cancelled_from_within_is_no_success(traces, run):
    @function_tool
    async def fetch() -> str:
        raise asyncio.CancelledError

    run(agent("lead", call("fetch"), "done", tools=[fetch]))
    assert traces.tree() == ["run lead success", "  tool fetch cancelled"]


def guarded_tool(side, verdict):
    def no_secrets(data):
        return verdict

    decorate = tool_input_guardrail if side == "input" else tool_output_guardrail
    return function_tool(
        lambda: "x", name_override="read", **{f"tool_{side}_guardrails": [decorate(no_secrets)]}
    )


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_tool_guardrail_that_allows_changes_nothing(traces, run, side):
    run(agent("lead", call("read"), "done", tools=[guarded_tool(side, ToolGuardrailFunctionOutput.allow())]))
    assert traces.tree() == ["run lead success", "  tool read success"]


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_tool_guardrail_that_rejects_fails_only_the_tool(traces, run, side):
    tool = guarded_tool(side, ToolGuardrailFunctionOutput.reject_content("not allowed"))
    run(agent("lead", call("read"), "done", tools=[tool]))
    assert traces.tree() == ["run lead success", "  tool read error"]
    span = traces.one("read")
    assert (reason(span), error_type(span)) == ("not allowed", "guardrail_rejected")


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_tool_guardrail_that_trips_fails_the_run_by_its_name(traces, run, side):
    tool = guarded_tool(side, ToolGuardrailFunctionOutput.raise_exception())
    with pytest.raises((ToolInputGuardrailTripwireTriggered, ToolOutputGuardrailTripwireTriggered)):
        run(agent("lead", call("read"), tools=[tool]))
    assert traces.tree() == ["run lead error", "  tool read error"]
    assert reason(traces.one("lead")).endswith(": no_secrets")


class InMemoryServer(MCPServer):
    """A real MCP server and session, with no socket between them."""

    name = "weather"
    connect = cleanup = list_prompts = get_prompt = None

    def __init__(self):
        super().__init__()
        self.server = FastMCP(log_level="CRITICAL")

        @self.server.tool()
        def forecast(city: str) -> str:
            if city != "Oslo":
                raise LookupError("no such city")
            return "rain"

    async def list_tools(self, *_):
        return await self.server.list_tools()

    async def call_tool(self, name, arguments, meta=None):
        async with create_connected_server_and_client_session(self.server) as session:
            return await session.call_tool(name, arguments)


def test_an_mcp_result_with_is_error_is_a_failure(traces, run):
    turns = call("forecast", {"city": "Oslo"}), call("forecast", {"city": "Oz"}), "done"
    run(agent("lead", *turns, mcp_servers=[InMemoryServer()]))
    assert traces.tree() == ["run lead success", "  tool forecast success", "  tool forecast error"]
    good, bad = traces.all("forecast")
    assert good.attributes["truespan.output.size"] == len("rain")
    assert error_type(bad) == "tool_error"
    assert reason(bad) == "Error executing tool forecast: no such city"


def test_classify_has_the_last_word_on_an_mcp_result(traces, run):
    truespan.instrument(classify=lambda name, result: "success" if "no such city" in result else None)
    run(agent("lead", call("forecast", {"city": "Oz"}), "done", mcp_servers=[InMemoryServer()]))
    assert traces.tree() == ["run lead success", "  tool forecast success"]


@pytest.mark.parametrize("encode", [dict, json.dumps])
def test_classify_reads_an_envelope(traces, run, encode):
    truespan.instrument(classify=lambda name, result: None if result["ok"] else ("error", result["why"]))
    tool = function_tool(lambda: encode({"ok": False, "why": "quota"}), name_override="api")
    run(agent("lead", call("api"), "done", tools=[tool]))
    assert traces.tree() == ["run lead success", "  tool api error"]
    assert reason(traces.one("api")) == "quota"


def shell_call():
    action = {"commands": ["true"]}
    return ResponseFunctionShellToolCall(
        id="s", call_id="s", type="shell_call", status="completed", action=action
    )


def custom_call():
    return ResponseCustomToolCall(call_id="c", type="custom_tool_call", name="sql", input="select 1")


def refuse(*_):
    raise PermissionError("read-only")


@pytest.mark.parametrize(("work", "outcome"), [(lambda *_: "ok", "success"), (refuse, "error")])
def test_shell_and_custom_tools_show_the_errors_that_became_text(traces, run, work, outcome):
    tools = [ShellTool(executor=work), CustomTool(name="sql", description="", on_invoke_tool=work)]
    run(agent("lead", at_once(run, shell_call(), custom_call()), "done", tools=tools))
    assert traces.tree() == ["run lead success", f"  tool shell {outcome}", f"  tool sql {outcome}"]
    assert outcome == "success" or error_type(traces.one("sql")) == "PermissionError"


def test_a_shell_call_pauses_and_is_rejected_like_a_function(traces, run):
    lead = agent(
        "lead", at_once(run, shell_call()), "done", tools=[ShellTool(executor=refuse, needs_approval=True)]
    )
    state = run(lead).to_state()
    state.reject(*state.get_interruptions())
    run(lead, state)
    assert traces.tree() == [
        "run lead interrupted",
        "  tool shell interrupted",
        "run lead success",
        "  tool shell error",
    ]


def test_a_local_shell_call_is_a_step(traces, run):
    action = {"type": "exec", "command": ["true"], "env": {}}
    item = LocalShellCall(id="l", call_id="l", type="local_shell_call", status="completed", action=action)
    run(agent("lead", at_once(run, item), "done", tools=[LocalShellTool(executor=lambda _: "ok")]))
    assert traces.tree() == ["run lead success", "  tool local_shell success"]


def test_a_computer_action_that_raises_is_an_error(traces, run):
    screen = type("Screen", (Computer,), dict.fromkeys(Computer.__abstractmethods__, refuse))
    item = ResponseComputerToolCall(
        id="m",
        call_id="m",
        type="computer_call",
        status="completed",
        action={"type": "screenshot"},
        pending_safety_checks=[],
    )
    tool = ComputerTool(screen())
    with pytest.raises(PermissionError):
        run(agent("lead", at_once(run, item), tools=[tool]))
    assert traces.tree() == ["run lead error", f"  tool {tool.name} error"]


def test_a_shell_call_refused_by_its_callback_is_an_error(traces, run):
    tool = ShellTool(executor=lambda _: "ok", needs_approval=True, on_approval=lambda *_: {"approve": False})
    run(agent("lead", at_once(run, shell_call()), "done", tools=[tool]))
    assert traces.tree() == ["run lead success", "  tool shell error"]
    assert error_type(traces.one("shell")) == "approval_rejected"


def test_a_patch_that_reports_failure_is_an_error(traces, run):
    class Editor:
        def delete_file(self, operation):
            return ApplyPatchResult(status="failed", output="no such file")

    operation = {"type": "delete_file", "path": "a.txt"}
    patch = ResponseApplyPatchToolCall(
        id="p", call_id="p", type="apply_patch_call", status="completed", operation=operation
    )
    run(agent("lead", patch, "done", tools=[ApplyPatchTool(editor=Editor())]))
    assert traces.tree() == ["run lead success", "  tool apply_patch error"]
    assert reason(traces.one("apply_patch")) == "no such file"


def test_a_hosted_tool_that_failed_is_inferred_from_the_response(traces, run):
    def hosted(name, **result):
        return McpCall.model_construct(
            id=name, type="mcp_call", name=name, server_label="docs", arguments="{}", **result
        )

    error = {"type": "mcp_tool_execution_error", "content": [{"type": "text", "text": "denied"}]}
    run(agent("lead", at_once(run, hosted("good", output="x"), hosted("bad", error=error)), "done"))
    assert traces.tree() == ["run lead success", "  tool bad error"]
    assert reason(traces.one("bad")) == "denied"


@pytest.mark.parametrize(("query", "is_hidden"), [("subsidy policy", False), ("resale value", True)])
def test_a_hosted_call_that_the_provider_tries_again_is_made_good(traces, run, query, is_hidden):
    def searched(status, query):
        action = {"type": "search", "query": query}
        return ResponseFunctionWebSearch(id=status, type="web_search_call", status=status, action=action)

    searches = searched("failed", "subsidy policy"), searched("completed", query)
    with truespan.watch() as turn:
        run(agent("lead", at_once(run, *searches), "done"))
    assert traces.tree() == ["run lead success", "  tool web_search error", "  tool web_search success"]
    assert bool(turn.hidden_failures) is is_hidden


@pytest.mark.parametrize("result", ["Error: the index is offline", {"error": "the index is offline"}])
def test_a_tool_that_returns_its_failure_is_an_error(traces, run, result):
    run(agent("lead", call("api"), "done", tools=[function_tool(lambda: result, name_override="api")]))
    assert traces.tree() == ["run lead success", "  tool api error"]
    assert reason(traces.one("api")) == "the index is offline"


@pytest.mark.parametrize(
    ("first", "is_hidden"), [({"city": "Oslo"}, False), ({"city": "Lima"}, True), ({"town": 7}, False)]
)
def test_a_call_is_made_good_by_the_same_input_or_if_it_was_malformed(traces, run, first, is_hidden):
    @function_tool
    def forecast(city: str) -> str:
        if len(lead.model.calls) == 1:
            raise OSError("the station is offline")
        return "rain"

    lead = agent("lead", call("forecast", first), call("forecast", {"city": "Oslo"}), "ok", tools=[forecast])
    with truespan.watch() as turn:
        run(lead)
    assert traces.tree() == ["run lead success", "  tool forecast error", "  tool forecast success"]
    assert bool(turn.hidden_failures) is is_hidden
