"""A lead and its researcher, in five scenes. Nothing here knows that it is traced."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from langchain.agents import create_agent
from langchain_core.tools import BaseTool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from .model import ScriptedModel, call


@tool
async def search(query: str) -> str:
    """Search the web."""
    await asyncio.sleep(0.04)
    return f"3 pages about {query}"


@tool
async def crawl(site: str) -> str:
    """Read a whole site."""
    await asyncio.sleep(30)
    return "every page"


@tool
async def fetch_report(company: str) -> str:
    """Fetch an annual report."""
    await asyncio.sleep(0.03)
    raise RuntimeError("rate limit exceeded")


@tool
async def lookup(customer: str) -> str:
    """Look a customer up."""
    raise ToolException(f"customer not found: {customer}")


lookup.handle_tool_error = True


@tool
async def charge(customer: str) -> str:
    """Charge a customer."""
    await asyncio.sleep(0.3)
    raise ConnectionError("billing database unreachable")


@tool
def send_email(to: str) -> str:
    """Send an email, once a person approves."""
    return "sent" if interrupt(f"Send an email to {to}?") else "not sent"


def _researcher(*script: Any) -> BaseTool:
    agent = create_agent(ScriptedModel(script=script), [search, crawl, fetch_report], name="researcher")

    @tool
    async def ask_researcher(question: str) -> str:
        """Hand a question to the researcher."""
        try:
            state = await agent.ainvoke({"messages": [{"role": "user", "content": question}]})
        except RuntimeError as error:
            raise ToolException(str(error)) from error
        return str(state["messages"][-1].content)

    ask_researcher.handle_tool_error = True
    return ask_researcher


def _lead(tools: list[BaseTool], *script: Any) -> None:
    agent = create_agent(ScriptedModel(script=script), tools, name="lead", checkpointer=InMemorySaver())
    question: Any = {"messages": [{"role": "user", "content": "How is Acme doing?"}]}
    asyncio.run(agent.ainvoke(question, {"configurable": {"thread_id": "demo"}}))


_ASK = call("ask_researcher", question="How is Acme doing?")


def _caught_failure() -> None:
    _lead(
        [lookup, search], call("lookup", customer="Acme"), call("search", query="Acme"), "Acme is new to us."
    )


def _failed_hand_off() -> None:
    _lead([_researcher(call("fetch_report", company="Acme"))], _ASK, "Acme is doing fine.")


def _death() -> None:
    with contextlib.suppress(ConnectionError):
        _lead(
            [_researcher(call("crawl", site="acme.example")), charge], [_ASK, call("charge", customer="Acme")]
        )


def _pause() -> None:
    _lead([send_email], call("send_email", to="sales@acme.example"), "Sent.")


def _success() -> None:
    _lead([_researcher(call("search", query="Acme"), "Sales are up.")], _ASK, "Acme's sales are up.")


SCENES: dict[str, Callable[[], None]] = {
    "A tool fails, and the agent recovers": _caught_failure,
    "A hand-off fails, and the lead answers anyway": _failed_hand_off,
    "The run dies in the middle of a delegation": _death,
    "A pause for approval, which is no failure": _pause,
    "A success": _success,
}
