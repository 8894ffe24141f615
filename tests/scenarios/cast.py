"""The agents and tools that scenarios are made of. They work on LangChain 0.3 too."""

import asyncio
import importlib.util
import threading
import warnings

from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import StructuredTool, ToolException
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from truespan.cli.demo.model import ScriptedModel, call

from .playing import QUESTION, until

__all__ = ["call"]


class Replies(ScriptedModel):
    """Gives each line once, for one run: a whole message, a text or an exception. The last line repeats."""

    def _generate(self, *args, **kwargs):
        line = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        if isinstance(line, BaseException):
            raise line
        message = AIMessage(line) if isinstance(line, str) else line.model_copy()
        return ChatResult(generations=[ChatGeneration(message=message)])


def agent(name, tools, *script, **options):
    return agent_of(ScriptedModel(script=script), tools, name, **options)


def agent_of(model, tools=(), name="lead", **options):
    """An agent whose tools' exceptions end its run, as they do by default in LangChain 1."""
    if importlib.util.find_spec("langchain"):
        from langchain.agents import create_agent

        return create_agent(model, tools, name=name, **options)
    from langgraph.prebuilt import ToolNode, create_react_agent

    return create_react_agent(model, ToolNode(tools, handle_tool_errors=False), name=name, **options)


def react_agent(tools, *script):
    from langgraph.prebuilt import create_react_agent

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return create_react_agent(ScriptedModel(script=script), tools, name="lead")


def background_lead(url, *script, **options):
    """A deep agent whose sub-agent `scout` runs on the server at `url`."""
    from deepagents import create_deep_agent

    scout = {"name": "scout", "description": "A specialist.", "graph_id": "scout", "url": url}
    return create_deep_agent(ScriptedModel(script=script), subagents=[scout], name="lead", **options)


def deep_agent(subagents, *script, tools=(), **options):
    from deepagents import create_deep_agent

    specs = [{"name": each.name, "description": "A specialist.", "runnable": each} for each in subagents]
    return create_deep_agent(
        ScriptedModel(script=script), list(tools), subagents=specs, name="lead", **options
    )


def task(subagent):
    return call("task", subagent_type=subagent, description="Look into Acme.")


def graph(name, *branches, **options):
    """A graph whose branches run side by side. Each is a list of `(node name, node)`, run in turn."""
    builder = StateGraph(MessagesState)
    for branch in branches:
        previous = START
        for node_name, node in branch:
            builder.add_node(node_name, node)
            builder.add_edge(previous, node_name)
            previous = node_name
    return builder.compile(name=name, **options)


def make_tool(name, function, coroutine=None, **options):
    """A tool of no arguments that is native to both sync and async runs."""

    async def call_async():
        return function()

    return StructuredTool.from_function(function, coroutine or call_async, name, "A tool.", **options)


def sync_tool(name, function):
    """A tool that an async run has to leave to a thread."""
    return StructuredTool.from_function(function, None, name, "A tool.")


def raising(error):
    def function():
        raise error

    return function


def as_tool(subagent, name="ask", catch=False):
    def ask(config: RunnableConfig):
        try:
            return subagent.invoke(QUESTION, config)["messages"][-1].content
        except RuntimeError as error:
            raise ToolException(str(error)) if catch else error from None

    async def ask_async(config: RunnableConfig):
        try:
            return (await subagent.ainvoke(QUESTION, config))["messages"][-1].content
        except RuntimeError as error:
            raise ToolException(str(error)) if catch else error from None

    return StructuredTool.from_function(ask, ask_async, name, "Ask a specialist.", handle_tool_error=catch)


def search():
    return make_tool("search", lambda: "Error rates fell by 3%")


def fetch_report():
    return make_tool("fetch_report", raising(RuntimeError("rate limit exceeded")))


def send_email():
    return sync_tool("send_email", lambda: "sent" if interrupt("Send it?") else "not sent")


def researcher(name="researcher"):
    return agent(name, [search()], call("search"), "Sales are up.")


def failing_researcher(name="researcher"):
    return agent(name, [fetch_report()], call("fetch_report"))


class Crawl:
    """A tool that hangs until it is cancelled or, in a thread, released."""

    def __init__(self):
        self.started = threading.Event()
        self.released = threading.Event()

    def block(self):
        self.started.set()
        self.released.wait(30)
        return "every page"

    async def hang(self):
        self.started.set()
        await asyncio.sleep(30)

    def researcher(self, in_thread=False):
        tool = sync_tool("crawl", self.block) if in_thread else make_tool("crawl", self.block, self.hang)
        return agent("researcher", [tool], call("crawl"), "Done.")

    async def fail_once_started(self):
        await until(self.started.is_set)
        raise ConnectionError("billing database unreachable")
