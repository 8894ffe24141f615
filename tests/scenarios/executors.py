"""The legacy `AgentExecutor`."""

from langchain_core.prompts import PromptTemplate
from langchain_core.tools import Tool

from . import cast
from .playing import scenario

LEGACY = ("langchain_classic",)
QUESTION = {"input": "How is Acme doing?"}
SEARCH = "Action: search\nAction Input: Acme"


def executor(*script, search=lambda query: "Sales are up.", return_direct=False, **options):
    from langchain_classic.agents import AgentExecutor, create_react_agent

    tools = [Tool("search", search, "A tool.", return_direct=return_direct, handle_tool_error=True)]
    prompt = PromptTemplate.from_template("{tools} {tool_names} {input} {agent_scratchpad}")
    agent = create_react_agent(cast.Replies(script=list(script)), tools, prompt)
    return AgentExecutor(agent=agent, tools=tools, **options)


@scenario(
    """
    run AgentExecutor error
      tool search success
    """,
    reasons={"AgentExecutor": "Agent stopped"},
    types={"AgentExecutor": "budget_exhausted"},
    needs=LEGACY,
)
def executor_runs_out_of_iterations(run):
    run(executor(SEARCH, max_iterations=1), QUESTION)


@scenario(
    """
    run AgentExecutor success
      tool _Exception error
      tool search success
    """,
    types={"_Exception": "invalid_tool_call"},
    needs=LEGACY,
)
def executor_recovers_from_a_parse_error(run):
    run(executor("Hmm.", SEARCH, "Final Answer: fine", handle_parsing_errors=True), QUESTION)
