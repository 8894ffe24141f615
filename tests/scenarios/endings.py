"""Agents that return with no answer, and agents that end oddly and have one."""

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import ToolException
from pydantic import BaseModel

from truespan.cli.demo.model import ScriptedModel

from . import cast
from .cast import agent, call, make_tool, raising
from .playing import scenario

AGENTS = ("langchain",)
DOWN = ConnectionError("provider is down")
ANSWERED = "run lead success"


class Days(BaseModel):
    days: int


def _retry(**options):
    from langchain.agents.middleware import ModelRetryMiddleware

    return ModelRetryMiddleware(max_retries=1, initial_delay=0, jitter=False, **options)


def _looping(name="lead", **options):
    return agent(name, [cast.search()], call("search"), **options)


def _unparsed(**fields):
    broken = {"name": "search", "args": '{"query": ', "id": "broken", "error": "not JSON"}
    return AIMessage("", invalid_tool_calls=[broken], **fields)


def _falling_back(state, config):
    try:
        return {"messages": [ScriptedModel(script=[DOWN]).invoke("Well?", config)]}
    except ConnectionError:
        return {"messages": [AIMessage("Please try later.")]}


def _booking(function):
    return make_tool("book", function, return_direct=True, handle_tool_error=True)


@scenario(
    """
    run lead success
      tool ask error
        delegation scout error
          model scripted error
          model scripted error
    """,
    reasons={"ask": "provider is down", "scout": "provider is down"},
    needs=AGENTS,
)
def model_retries_run_out(run):
    scout = agent("scout", [], DOWN, middleware=[_retry(on_failure=lambda error: "Nothing found.")])
    run(agent("lead", [cast.as_tool(scout)], call("ask"), "Acme is fine."))


@scenario(
    """
    run lead success
      model scripted error
    """,
    needs=AGENTS,
)
def model_retry_works(run):
    run(cast.agent_of(cast.Replies(script=[DOWN, "Fine."]), middleware=[_retry()]))


@scenario(
    """
    run lead success
      model scripted error
    """,
    needs=AGENTS,
)
def fallback_model_answers(run):
    from langchain.agents.middleware import ModelFallbackMiddleware

    run(agent("lead", [], DOWN, middleware=[ModelFallbackMiddleware(ScriptedModel(script=["Fine."]))]))


@scenario(
    """
    run lead success
      model judge error
    """,
    needs=AGENTS,
)
def middlewares_own_model_fails_after_the_answer(run):
    from langchain.agents.middleware import AgentMiddleware

    judge = ScriptedModel(script=[DOWN], model="judge").with_fallbacks([RunnableLambda(lambda _: "")])

    class Judged(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            response = handler(request)
            judge.invoke("Is it safe?")
            return response

        async def awrap_model_call(self, request, handler):
            response = await handler(request)
            await judge.ainvoke("Is it safe?")
            return response

    run(agent("lead", [], "Fine.", middleware=[Judged()]))


@scenario(
    """
    run lead error
      tool search success
    """,
    reasons={"lead": "Model call limits exceeded"},
    types={"lead": "budget_exhausted"},
    needs=AGENTS,
)
def model_call_limit(run):
    from langchain.agents.middleware import ModelCallLimitMiddleware

    run(_looping(middleware=[ModelCallLimitMiddleware(run_limit=1)]))


@scenario(
    """
    run lead success
      tool search success
    """,
    needs=AGENTS,
)
def answer_on_the_last_allowed_call(run):
    from langchain.agents.middleware import ModelCallLimitMiddleware

    limit = [ModelCallLimitMiddleware(run_limit=2)]
    run(agent("lead", [cast.search()], call("search"), "Found.", middleware=limit))


@scenario(
    """
    run lead error
      tool search success
      tool search error
    """,
    reasons={"lead": "call limit reached"},
    types={"lead": "budget_exhausted"},
    needs=AGENTS,
)
def tool_call_limit_ends_the_run(run):
    from langchain.agents.middleware import ToolCallLimitMiddleware

    class Budget(ToolCallLimitMiddleware):
        pass

    run(_looping(middleware=[Budget(run_limit=1, exit_behavior="end")]))


@scenario(ANSWERED, needs=AGENTS)
def middleware_answers_on_purpose(run):
    from langchain.agents.middleware import before_model

    @before_model(can_jump_to=["end"])
    def greet(state, runtime):
        return {"messages": [AIMessage("Hello!")], "jump_to": "end"}

    run(agent("lead", [], DOWN, middleware=[greet]))


@scenario(
    """
    run lead error
      tool search success
    """,
    reasons={"lead": "ran out of steps"},
    types={"lead": "budget_exhausted"},
)
def react_agent_runs_out_of_steps(run):
    run(cast.react_agent([cast.search()], call("search")), config={"recursion_limit": 4})


@scenario(ANSWERED)
def model_itself_says_the_fixed_sentence(run):
    run(cast.react_agent([cast.search()], "Sorry, need more steps to process this request."))


@scenario(
    """
    run lead error
      tool book error
    """,
    reasons={"lead": "sold out"},
    types={"lead": "tool_error"},
)
def direct_tool_fails(run):
    run(agent("lead", [_booking(raising(ToolException("sold out")))], call("book")))


@scenario(
    """
    run lead success
      tool book success
      tool lookup error
    """
)
def direct_tool_answers_after_a_failure(run):
    lookup = make_tool("lookup", raising(ToolException("no such customer")), handle_tool_error=True)
    run(agent("lead", [_booking(lambda: "booked"), lookup], call("lookup"), call("book")))


@scenario(
    """
    run lead success
      tool lookup error
    """,
    needs=AGENTS,
)
def middleware_ends_the_run_after_a_failed_tool(run):
    from langchain.agents.middleware import before_model

    @before_model(can_jump_to=["end"])
    def apologise(state, runtime):
        if state["messages"][-1].type == "tool":
            return {"messages": [AIMessage("Please call us.")], "jump_to": "end"}

    lookup = make_tool("lookup", raising(ToolException("no such customer")), handle_tool_error=True)
    run(agent("lead", [lookup], call("lookup"), middleware=[apologise]))


@scenario(
    """
    run lead error
      model scripted error
    """,
    reasons={"lead": "withheld"},
    types={"lead": "unusable_reply", "scripted": "unusable_reply"},
)
def reply_is_filtered(run):
    filtered = AIMessage("", response_metadata={"finish_reason": "content_filter"})
    run(cast.agent_of(cast.Replies(script=[filtered])))


@scenario(ANSWERED)
def reply_is_cut_off_but_has_text(run):
    cut = AIMessage("Sales are", response_metadata={"finish_reason": "length"})
    run(cast.agent_of(cast.Replies(script=[cut])))


@scenario(
    """
    run lead success
      tool book success
    """
)
def direct_tool_answers_with_no_text(run):
    reply = AIMessage(
        "", tool_calls=[{**call("book"), "id": "1"}], response_metadata={"finish_reason": "tool_calls"}
    )
    run(cast.agent_of(cast.Replies(script=[reply]), [_booking(lambda: "")]))


@scenario(ANSWERED)
def reply_is_empty_and_stopped_normally(run):
    run(cast.agent_of(cast.Replies(script=[AIMessage("", response_metadata={"stop_reason": "end_turn"})])))


@scenario(
    """
    run lead error
      tool search error
    """,
    reasons={"lead": "could not be parsed"},
    types={"lead": "invalid_tool_call", "search": "invalid_tool_call"},
)
def last_tool_call_does_not_parse(run):
    run(cast.agent_of(cast.Replies(script=[_unparsed()]), [cast.search()]))


@scenario(
    """
    run lead success
      tool lookup success
      tool search error
    """,
    needs=AGENTS,
)
def one_of_two_tool_calls_does_not_parse(run):
    reply = _unparsed(tool_calls=[{"name": "lookup", "args": {}, "id": "whole"}])
    tools = [cast.search(), make_tool("lookup", lambda: "found")]
    run(cast.agent_of(cast.Replies(script=[reply, "Found."]), tools))


@scenario(
    """
    run lead success
      tool search success
    """,
    needs=AGENTS,
)
def middleware_mends_a_tool_call(run):
    from langchain.agents.middleware import after_model

    @after_model
    def mend(state, runtime):
        last = state["messages"][-1]
        if last.invalid_tool_calls:
            calls = [{"name": "search", "args": {}, "id": "broken"}]
            return {"messages": [AIMessage("", id=last.id, tool_calls=calls)]}

    run(cast.agent_of(cast.Replies(script=[_unparsed(), "Found."]), [cast.search()], middleware=[mend]))


@scenario(
    """
    run lead success
      tool Days error
      tool Days success
    """,
    types={"Days": "invalid_tool_call"},
    needs=AGENTS,
)
def structured_answer_is_asked_for_again(run):
    from langchain.agents.structured_output import ToolStrategy

    strategy = ToolStrategy(Days, handle_errors="Try again.")
    run(agent("lead", [], call("Days", days="soon"), call("Days", days=2), response_format=strategy))


@scenario(
    """
    run lead error
      tool Days error
    """,
    reasons={"lead": "Failed to parse structured output"},
    needs=AGENTS,
)
def structured_answer_never_validates(run):
    from langchain.agents.structured_output import ProviderStrategy

    run(agent("lead", [], "Soon.", response_format=ProviderStrategy(Days), middleware=[_retry()]))


@scenario(
    """
    run lead success
      tool lookup error
    """,
    needs=AGENTS,
)
def structured_answer_beside_a_failed_tool(run):
    from langchain.agents.structured_output import ToolStrategy

    lookup = make_tool("lookup", raising(ToolException("no such customer")), handle_tool_error=True)
    run(agent("lead", [lookup], [call("lookup"), call("Days", days=2)], response_format=ToolStrategy(Days)))


@scenario(
    """
    run lead success
      tool web_search error
    """,
    reasons={"web_search": "too_many_requests"},
)
def providers_tool_fails(run):
    error = {"type": "web_search_tool_result_error", "error_code": "too_many_requests"}
    blocks = [
        {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "Acme"}},
        {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": error},
        {"type": "text", "text": "Probably fine."},
    ]
    run(cast.agent_of(cast.Replies(script=[AIMessage(blocks)])))


@scenario(
    """
    run lead success
      model scripted error
    """
)
def own_graph_falls_back(run):
    run(cast.graph("lead", [("model", _falling_back)]))


@scenario(
    """
    run lead success
      tool ask success
        delegation desk success
          model scripted error
    """,
    needs=AGENTS,
)
def own_graph_in_a_tool_falls_back(run):
    run(agent("lead", [cast.as_tool(cast.graph("desk", [("model", _falling_back)]))], call("ask"), "Later."))
