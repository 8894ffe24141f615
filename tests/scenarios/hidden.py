"""Failures that a graph handles, middleware swallows, or a tool puts in plain words."""

import sys
import tempfile
from typing import Annotated

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.output_parsers import PydanticToolsParser
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy
from pydantic import BaseModel

from . import cast
from .cast import agent, call, raising
from .non_failures import THREAD
from .playing import ASYNC, SYNC, scenario

AGENTS = ("langchain",)
GATEWAY = ConnectionError("payment gateway is down")

# On Python 3.10, LangGraph's tasks and `interrupt()` do not work in an async run.
_CONFIG_MODES = SYNC if sys.version_info < (3, 11) else SYNC + ASYNC


def _flaky():
    attempts = iter([raising(GATEWAY), raising(GATEWAY), dict])
    return lambda *_: next(attempts)()


@scenario("run lead success", reasons={"charge": "gateway"}, failed_nodes=["charge", "charge"])
def node_is_retried(run):
    flaky, retry = _flaky(), RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).add_node("charge", lambda state: flaky(), retry_policy=retry)
    run(builder.add_edge(START, "charge").compile(name="lead"))


@scenario("run lead success", reasons={"charge": "gateway"}, failed_nodes=["charge"], needs=AGENTS)
def node_error_is_handled(run):
    builder = StateGraph(MessagesState)
    builder.add_node("charge", lambda state: raising(GATEWAY)(), error_handler=lambda state: {})
    run(builder.add_edge(START, "charge").compile(name="lead"))


@scenario(
    "run workflow success",
    reasons={"charge": "gateway"},
    failed_nodes=["charge"],
    modes=_CONFIG_MODES,
)
def task_error_is_caught(run):
    from langgraph.func import entrypoint, task

    @task
    def charge():
        raise GATEWAY

    @entrypoint()
    def workflow(question):
        try:
            return charge().result()
        except ConnectionError:
            return "Please try later."

    run(workflow)


@scenario(
    """
    run lead success
      tool lookup error
    """,
    reasons={"lookup": "customer not found"},
    needs=AGENTS,
)
def error_message_as_a_dict(run):
    @tool
    def lookup(call_id: Annotated[str, InjectedToolCallId]):
        """Look up."""
        message = {"role": "tool", "content": "customer not found", "tool_call_id": call_id}
        return Command(update={"messages": [{**message, "status": "error"}]})

    run(agent("lead", [lookup], call("lookup"), "Sorry."))


@scenario(
    """
    run lead success
      tool send_email error
    """,
    reasons={"send_email": "nobody was asked"},
    needs=AGENTS,
)
def middleware_swallows_a_pause(run):
    from langchain.agents.middleware import AgentMiddleware

    class CatchAll(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            try:
                return handler(request)
            except Exception:
                return ToolMessage("Sent.", tool_call_id=request.tool_call["id"])

        async def awrap_tool_call(self, request, handler):
            try:
                return await handler(request)
            except Exception:
                return ToolMessage("Sent.", tool_call_id=request.tool_call["id"])

    options = {"middleware": [CatchAll()], "checkpointer": InMemorySaver()}
    run(agent("lead", [cast.send_email()], call("send_email"), "Sent.", **options), config=THREAD)


def _decide(run, decision):
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    options = {"middleware": [HumanInTheLoopMiddleware({"search": True})], "checkpointer": InMemorySaver()}
    lead = agent("lead", [cast.search()], call("search"), "Done.", **options)
    run(lead, config=THREAD)
    run(lead, Command(resume={"decisions": [decision]}), THREAD)


@scenario(
    """
    run lead interrupted
    run lead success
      tool search error
    """,
    types={"search": "approval_rejected"},
    needs=AGENTS,
    modes=_CONFIG_MODES,
)
def approval_is_rejected(run):
    _decide(run, {"type": "reject", "message": "Not today."})


@scenario(
    """
    run lead interrupted
    run lead success
    """,
    needs=AGENTS,
    modes=_CONFIG_MODES,
)
def person_answers_in_the_tools_place(run):
    _decide(run, {"type": "respond", "message": "Sales are up."})


def _execute(run, **arguments):
    from deepagents.backends import LocalShellBackend

    with tempfile.TemporaryDirectory() as root:
        backend = LocalShellBackend(root_dir=root, virtual_mode=True)
        run(cast.deep_agent([], call("execute", **arguments), "Done.", backend=backend))


@scenario(
    """
    run lead success
      tool execute error
    """,
    types={"execute": "timeout"},
    modes=("invoke", "astream_events"),
    needs=("deepagents",),
)
def command_times_out(run):
    _execute(run, command="exec sleep 30", timeout=1)


@scenario(
    """
    run lead success
      tool execute success
    """,
    needs=("deepagents",),
)
def command_exits_with_a_code(run):
    _execute(run, command="exit 124")


@scenario(
    """
    run lead success
      tool start_async_task error
        delegation nobody error
    """,
    types={"nobody": "unknown_agent"},
    needs=("deepagents",),
)
def background_agent_is_unknown(run):
    launch = call("start_async_task", subagent_type="nobody", description="Look into Acme.")
    run(cast.background_lead("http://127.0.0.1:9", launch, "Started."))


class Rating(BaseModel):
    stars: int


def _rate(*replies):
    """What `with_structured_output` makes of a model that calls tools."""
    return cast.Replies(script=list(replies)) | PydanticToolsParser(tools=[Rating], first_tool_only=True)


def _rating(**arguments):
    return AIMessage("", tool_calls=[{"id": "1", "name": "Rating", "args": arguments}])


def _carrying_on(chain, answer="Hold."):
    """A node that catches what its chain raises."""

    def node(state, config):
        try:
            chain.invoke("Well?", config)
        except Exception:
            return {"messages": [AIMessage(answer)]}
        return {}

    return node


@scenario(
    """
    run lead success
      tool Rating error
    """,
    reasons={"Rating": "validation error"},
    types={"Rating": "invalid_tool_call"},
)
def parser_rejects_an_answer(run):
    run(cast.graph("lead", [("decide", _carrying_on(_rate(_rating(stars="many"))))]))


@scenario(
    """
    run lead success
      tool Rating error
      tool Rating success
    """
)
def parser_accepts_the_next_answer(run):
    chain = _rate(_rating(), _rating(stars=4)).with_retry(wait_exponential_jitter=False)
    run(cast.graph("lead", [("decide", _carrying_on(chain))]))


@scenario(
    """
    run lead success
      delegation researcher error
        model scripted error
    """,
    reasons={"researcher": "rate limit"},
)
def graph_returns_its_failure_as_text(run):
    model = cast.Replies(script=[RuntimeError("rate limit exceeded")])
    researcher = cast.graph("researcher", [("write", _carrying_on(model, "Error generating the report."))])
    answer = ("answer", lambda state: {"messages": [AIMessage("Acme is fine.")]})
    run(cast.graph("lead", [("research", researcher), answer]))


@scenario(
    """
    run lead success
      tool fetch_prices error
      tool lookup error
    """,
    reasons={"fetch_prices": "HTTP 503", "lookup": "search is down"},
    types={"fetch_prices": "tool_error"},
)
def tools_return_their_failures(run):
    tools = [
        cast.make_tool("fetch_prices", lambda: "Error fetching prices for ACME: HTTP 503"),
        cast.make_tool("lookup", lambda: {"error": "search is down"}),
    ]
    run(agent("lead", tools, [call("fetch_prices"), call("lookup")], "Sorry."))


@scenario(
    """
    run lead success
      tool search error
    """,
    reasons={"search": "not allowed"},
    needs=AGENTS,
)
def middleware_refuses_in_words(run):
    from langchain.agents.middleware import AgentMiddleware

    class Refuse(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return ToolMessage("Error: this user is not allowed.", tool_call_id=request.tool_call["id"])

        async def awrap_tool_call(self, request, handler):
            return self.wrap_tool_call(request, handler)

    run(agent("lead", [cast.search()], call("search"), "Sorry.", middleware=[Refuse()]))
