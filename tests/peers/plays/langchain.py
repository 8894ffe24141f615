"""The shared LangGraph scenarios, and the runs that only the peers need."""

import asyncio

from opentelemetry import trace

import truespan

from ...scenarios import SCENARIOS, cast
from ...scenarios.cast import agent, call, make_tool
from ...scenarios.playing import QUESTION, Run


class _Run(Run):
    def __init__(self, mode, callbacks):
        super().__init__(mode, trace.get_tracer("application"))
        self.config = {"callbacks": callbacks} if callbacks else {}

    def __call__(self, graph, input=QUESTION, config=None, **options):
        return super().__call__(graph, input, {**(config or {}), **self.config}, **options)

    def stream(self, graph, input, config=None):
        return super().stream(graph, input, {**(config or {}), **self.config})


def mcp_result_as_it_came(run):
    result = {"content": [{"type": "text", "text": "customer not found"}], "isError": True}
    run(agent("lead", [make_tool("lookup", lambda: result)], call("lookup"), "Sorry."))


def delegation_never_returns(run):
    """The run times out, and its spans are saved while the sub-agent's tool still blocks its thread."""
    crawl = cast.Crawl()
    researcher = crawl.researcher(in_thread=True)
    ask = cast.sync_tool("ask", lambda: researcher.invoke(QUESTION)["messages"][-1].content)
    lead = agent("lead", [ask], call("ask"))

    async def time_out():
        task = asyncio.ensure_future(lead.ainvoke(QUESTION, run.config))
        await asyncio.to_thread(crawl.started.wait, 30)
        task.cancel()
        await asyncio.wait([task])

    asyncio.new_event_loop().run_until_complete(time_out())
    return crawl.released.set


def watched(run):
    with truespan.watch() as turn:
        SCENARIOS["failed_delegation_is_caught"].function(run)
    assert "researcher" in turn.annotate("Acme is fine.")


def with_a_manual_step(run):
    def search():
        with truespan.tool("index"):
            return "found"

    run(agent("lead", [make_tool("search", search)], call("search"), "Found."))


def play(name, mode, callbacks):
    if name in SCENARIOS:
        return SCENARIOS[name].function(_Run(mode or SCENARIOS[name].modes[0], callbacks))
    return globals()[name](_Run(mode or "invoke", callbacks))
