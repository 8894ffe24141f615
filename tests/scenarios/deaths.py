"""Runs that die while a delegation is at work."""

import asyncio
import signal

from langchain_core.runnables import RunnableLambda

from . import cast
from .cast import agent, call, make_tool
from .playing import ASYNC, QUESTION, scenario

BILLING = "billing database unreachable"


@scenario(
    """
    run lead cancelled
      tool ask cancelled
        delegation researcher cancelled
          tool crawl cancelled
    """,
    modes=ASYNC,
)
def timeout(run):
    crawl = cast.Crawl()
    lead = agent("lead", [cast.as_tool(crawl.researcher())], call("ask"))
    run(lead, cancel_when=crawl.started, raises=asyncio.TimeoutError)


@scenario(
    """
    run team error
      delegation researcher cancelled
        tool crawl cancelled
    """,
    reasons={"team": BILLING, "researcher": BILLING, "crawl": BILLING},
    failed_nodes=["billing"],
    modes=ASYNC,
)
def failing_sibling(run):
    crawl = cast.Crawl()

    async def billing(state):
        await crawl.fail_once_started()

    run(
        cast.graph("team", [("research", crawl.researcher())], [("billing", billing)]), raises=ConnectionError
    )


@scenario(
    """
    run lead error
      tool charge error
      tool task cancelled
        delegation researcher cancelled
          tool crawl cancelled
    """,
    reasons={"lead": BILLING, "researcher": BILLING, "crawl": BILLING},
    modes=ASYNC,
    needs=("deepagents",),
)
def failing_sibling_tool(run):
    crawl = cast.Crawl()
    charge = make_tool("charge", lambda: None, crawl.fail_once_started)
    lead = cast.deep_agent([crawl.researcher()], [cast.task("researcher"), call("charge")], tools=[charge])
    run(lead, raises=ConnectionError)


@scenario(
    """
    run lead error
      tool ask error
        delegation researcher error
          tool crawl error
    """,
    modes=ASYNC,
)
def step_timeout_leaves_a_thread(run):
    """The delegation runs on in its thread, and reports success after its run has failed."""
    crawl = cast.Crawl()
    researcher = crawl.researcher(in_thread=True)
    ask = cast.sync_tool("ask", lambda: researcher.invoke(QUESTION)["messages"][-1].content)
    lead = agent("lead", [ask], call("ask"))
    lead.step_timeout = 1.0
    run(lead, raises=asyncio.TimeoutError, then=crawl.released.set)


@scenario(
    """
    run team cancelled
      delegation researcher cancelled
        tool crawl cancelled
    """,
)
def ctrl_c(run):
    async def press_and_hang():
        signal.raise_signal(signal.SIGINT)
        await asyncio.sleep(30)

    crawl = make_tool("crawl", lambda: signal.raise_signal(signal.SIGINT), press_and_hang)
    # Called by the node itself: Ctrl-C reaches only the main thread, and ToolNode would use another.
    researcher = cast.graph("researcher", [("work", RunnableLambda(lambda _: {}) | crawl)])
    # A process started in the background ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        run(cast.graph("team", [("research", researcher)]), raises=KeyboardInterrupt)
    finally:
        signal.signal(signal.SIGINT, previous)
