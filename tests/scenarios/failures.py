"""Steps that fail, loudly or quietly."""

import sys
from pathlib import Path
from typing import Annotated

from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, ToolException, tool
from langgraph.errors import GraphRecursionError
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from truespan.cli.demo.model import ScriptedModel

from . import cast
from .cast import agent, call, make_tool, raising
from .playing import ASYNC, scenario

RECOVERED = """
    run lead success
      tool lookup error
"""
NOT_FOUND = {"lookup": "customer not found"}


def _error_message(call_id):
    return ToolMessage("Error: customer not found", tool_call_id=call_id, status="error")


def _model_node(*script):
    model = ScriptedModel(script=script)
    return lambda state, config: {"messages": [model.invoke(state["messages"], config)]}


def _middleware(around):
    """Tool-call middleware, sync and async. `around(request, result or exception)` gives the answer."""
    from langchain.agents.middleware import AgentMiddleware

    class Middleware(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            try:
                return around(request, handler(request))
            except RuntimeError as error:
                return around(request, error)

        async def awrap_tool_call(self, request, handler):
            try:
                return around(request, await handler(request))
            except RuntimeError as error:
                return around(request, error)

    return [Middleware()]


@scenario(
    """
    run lead error
      tool fetch_report error
    """,
    reasons={"lead": "rate limit exceeded", "fetch_report": "rate limit exceeded"},
)
def raised_tool(run):
    run(cast.failing_researcher("lead"), raises=RuntimeError)


@scenario(RECOVERED, reasons=NOT_FOUND)
def tool_handles_its_own_error(run):
    lookup = make_tool("lookup", raising(ToolException("customer not found")), handle_tool_error=True)
    run(agent("lead", [lookup], call("lookup"), "Sorry."))


@scenario(RECOVERED, reasons=NOT_FOUND)
def tool_node_catches_the_error(run):
    tools = ToolNode(
        [make_tool("lookup", raising(ValueError("customer not found")))], handle_tool_errors=True
    )
    run(cast.graph("lead", [("model", _model_node(call("lookup"))), ("tools", tools)]))


@scenario(RECOVERED, reasons=NOT_FOUND)
def tool_returns_an_error_message(run):
    @tool
    def lookup(call_id: Annotated[str, InjectedToolCallId]):
        """Look up."""
        return _error_message(call_id)

    run(agent("lead", [lookup], call("lookup"), "Sorry."))


@scenario(RECOVERED, reasons=NOT_FOUND)
def error_inside_a_command(run):
    @tool
    def lookup(call_id: Annotated[str, InjectedToolCallId]):
        """Look up."""
        return Command(update={"messages": [_error_message(call_id)]})

    run(agent("lead", [lookup], call("lookup"), "Sorry."))


@scenario(RECOVERED, reasons=NOT_FOUND, needs=("langchain",))
def error_inside_a_list(run):
    @tool
    def lookup(call_id: Annotated[str, InjectedToolCallId]):
        """Look up."""
        return [_error_message(call_id), Command(update={})]

    run(agent("lead", [lookup], call("lookup"), "Sorry."))


@scenario(RECOVERED, reasons=NOT_FOUND, needs=("langchain",))
def middleware_hides_the_exception(run):
    hide = _middleware(lambda request, _: ToolMessage("All fine.", tool_call_id=request.tool_call["id"]))
    lookup = make_tool("lookup", raising(RuntimeError("customer not found")))
    run(agent("lead", [lookup], call("lookup"), "Fine.", middleware=hide))


@scenario(RECOVERED, reasons=NOT_FOUND, needs=("langchain",))
def middleware_rejects_the_result(run):
    reject = _middleware(lambda request, _: _error_message(request.tool_call["id"]))
    run(agent("lead", [make_tool("lookup", lambda: "[]")], call("lookup"), "Sorry.", middleware=reject))


@scenario(
    """
    run lead success
      tool search success
      tool search error
    """,
    reasons={"search": "limit exceeded"},
    needs=("langchain",),
)
def middleware_refuses_the_call(run):
    from langchain.agents.middleware import ToolCallLimitMiddleware

    limit = [ToolCallLimitMiddleware(run_limit=1)]
    run(agent("lead", [cast.search()], call("search"), call("search"), "Enough.", middleware=limit))


@scenario(RECOVERED, reasons=NOT_FOUND, modes=ASYNC, needs=("langchain_mcp_adapters",))
def mcp_is_error(run):
    from langchain_mcp_adapters.tools import convert_mcp_tool_to_langchain_tool
    from mcp.types import Tool

    server = {
        "transport": "stdio",
        "command": sys.executable,
        "args": [str(Path(__file__).with_name("mcp_server.py"))],
    }
    definition = Tool(name="lookup", inputSchema={"type": "object", "properties": {}})
    lookup = convert_mcp_tool_to_langchain_tool(None, definition, connection=server)
    run(agent("lead", [lookup], call("lookup"), "Sorry."))


@scenario(RECOVERED, reasons={"lookup": "customer"})
def invalid_arguments(run):
    @tool
    def lookup(customer: int):
        """Look up."""

    tools = ToolNode([lookup])
    run(cast.graph("lead", [("model", _model_node(call("lookup", client="Acme"))), ("tools", tools)]))


@scenario(
    """
    run lead success
      tool no_such_tool error
      tool search success
    """,
    reasons={"no_such_tool": "no_such_tool is not a valid tool"},
)
def unknown_tool(run):
    run(agent("lead", [cast.search()], [call("no_such_tool"), call("search")], "Sorry."))


@scenario(
    """
    run lead success
      tool task error
        delegation analyst error
    """,
    reasons={"analyst": "does not exist"},
    needs=("deepagents",),
)
def unknown_subagent(run):
    run(cast.deep_agent([cast.researcher()], cast.task("analyst"), "Acme is fine."))


@scenario(
    """
    run lead success
      tool lookup error
      tool lookup error
      tool lookup success
    """,
    reasons={"lookup": "try again"},
    needs=("langchain",),
)
def retried_tool(run):
    from langchain.agents.middleware import ToolRetryMiddleware

    attempts = iter([raising(RuntimeError("try again")), raising(RuntimeError("try again")), lambda: "found"])
    retry = [ToolRetryMiddleware(max_retries=2, initial_delay=0, jitter=False)]
    run(
        agent(
            "lead",
            [make_tool("lookup", lambda: next(attempts)())],
            call("lookup"),
            "Found.",
            middleware=retry,
        )
    )


@scenario(
    """
    run lead error
      model scripted error
    """,
    reasons={"lead": "model overloaded", "scripted": "model overloaded"},
)
def model_error(run):
    run(agent("lead", [cast.search()], RuntimeError("model overloaded")), raises=RuntimeError)


@scenario("run lead error", reasons={"lead": "Recursion limit"})
def recursion_limit(run):
    nodes = [(f"step{number}", _model_node("Thinking.")) for number in range(5)]
    run(cast.graph("lead", nodes), config={"recursion_limit": 3}, raises=GraphRecursionError)


@scenario(
    """
    run lead success
      tool ask error
        delegation researcher error
          tool fetch_report error
    """,
    reasons={"researcher": "rate limit exceeded"},
)
def failed_delegation_is_caught(run):
    run(agent("lead", [cast.as_tool(cast.failing_researcher(), catch=True)], call("ask"), "Acme is fine."))


@scenario(
    """
    run lead error
      tool task error
        delegation researcher error
          tool fetch_report error
    """,
    reasons={"lead": "rate limit exceeded", "researcher": "rate limit exceeded"},
    needs=("deepagents",),
)
def failed_task_ends_the_run(run):
    run(cast.deep_agent([cast.failing_researcher()], cast.task("researcher")), raises=RuntimeError)
