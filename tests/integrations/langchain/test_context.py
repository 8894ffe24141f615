"""Where the application's own spans land, and what is left in its context."""

import asyncio
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.retrievers import BaseRetriever
from opentelemetry import context, trace

import truespan
from truespan.integrations.langchain.call_scopes import tree

from ...scenarios import cast
from ...scenarios.playing import ASYNC, QUESTION, SYNC, Run
from ...support.traces import outcome


def http_model(tracer):
    class HttpModel(BaseChatModel):
        _llm_type = "http"

        def _generate(self, *args, **kwargs):
            with tracer.start_as_current_span("POST"):
                return ChatResult(generations=[ChatGeneration(message=AIMessage("ab"))])

        def _stream(self, *args, **kwargs):
            with tracer.start_as_current_span("POST"):
                for letter in "ab":
                    yield ChatGenerationChunk(message=AIMessageChunk(letter))

        async def _astream(self, *args, **kwargs):
            for chunk in self._stream():
                yield chunk

    return HttpModel()


@pytest.mark.parametrize("mode", SYNC + ASYNC)
def test_a_clients_span_nests_under_the_model_call(traces, mode):
    Run(mode)(http_model(traces.tracer), "Hello")

    assert traces.tree(models=True, others=True) == ["model HttpModel success", "  span POST"]


def test_a_streams_reader_never_sees_the_models_span(traces):
    with traces.tracer.start_as_current_span("request") as request:
        seen = [trace.get_current_span() for _ in http_model(traces.tracer).stream("Hello")]

        async def read():
            return [trace.get_current_span() async for _ in http_model(traces.tracer).astream("Hello")]

        seen += asyncio.run(read())

    assert set(seen) == {request}


def test_leaving_a_models_stream_is_no_failure(traces):
    for _ in http_model(traces.tracer).stream("Hello"):
        break
    gc.collect()

    assert traces.tree() == ["model HttpModel interrupted"]


def test_the_prompts_of_one_call_are_siblings(traces):
    with truespan.run("lead"):
        http_model(traces.tracer).generate([[HumanMessage("a")], [HumanMessage("b")]])

    assert traces.tree(models=True) == ["run lead success"] + ["  model HttpModel success"] * 2
    assert {traces.parent(span).name for span in traces.all("POST")} == {"invoke_agent lead"}


@pytest.mark.parametrize("mode", SYNC + ASYNC)
def test_a_span_in_a_plain_node_nests_under_that_node(traces, mode):
    def node(state, config):
        with traces.tracer.start_as_current_span("plan"):
            cast.search().invoke({}, config)

    with traces.tracer.start_as_current_span("request"):
        Run(mode)(cast.graph("lead", [("node", node)]))

    assert traces.tree(others=True, nodes=True) == [
        "span request",
        "  run lead success",
        "    node node success",
        "      span plan",
        "        tool search success",
    ]


@pytest.mark.parametrize("mode", ["invoke", "ainvoke"])
def test_a_retrieval_is_a_step(traces, mode):
    class Handbook(BaseRetriever):
        def _get_relevant_documents(self, query):
            with traces.tracer.start_as_current_span("SELECT"):
                return [Document("four")]

    Run(mode)(Handbook(), "leave")

    assert traces.tree(others=True) == ["retrieval Handbook success", "  span SELECT"]
    assert traces.one("Handbook").attributes["truespan.output.size"] == 4


def test_manual_and_langchain_steps_nest_in_each_other(traces):
    def ask():
        with truespan.delegation("vendor"):
            return cast.search().invoke({})

    with truespan.run("app"):
        cast.agent("lead", [cast.make_tool("ask", ask)], cast.call("ask"), "Done.").invoke(QUESTION)

    assert traces.tree() == [
        "run app success",
        "  delegation lead success",
        "    tool ask success",
        "      delegation vendor success",
        "        tool search success",
    ]


def test_a_thread_that_was_already_running_is_traced(traces):
    truespan.uninstrument()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        truespan.instrument(traces.provider)
        pool.submit(cast.researcher().invoke, QUESTION).result()

    assert traces.tree() == ["run researcher success", "  tool search success"]


def test_a_stream_that_is_closed_on_another_thread_ends_cleanly(traces):
    stream = cast.researcher().stream(QUESTION)
    next(stream)
    closer = threading.Thread(target=stream.close)
    closer.start()
    closer.join()

    assert traces.tree() == ["run researcher interrupted"]
    assert context.get_current() == {}


def test_a_cancel_during_another_handlers_start_callback_still_ends_the_span(traces):
    class Slow(AsyncCallbackHandler):
        async def on_tool_start(self, *args, **kwargs):
            await asyncio.sleep(30)

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(cast.search().ainvoke({}, {"callbacks": [Slow()]}), 0.2)

    asyncio.run(main())

    assert traces.tree() == ["tool search cancelled"]
    assert not len(tree)


def test_a_cancelled_model_call_ends_although_langchain_sends_no_callback(traces):
    class Hanging(type(http_model(None))):
        async def _agenerate(self, *args, **kwargs):
            await asyncio.sleep(30)

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(Hanging().ainvoke("Hello"), 0.2)

    asyncio.run(main())

    assert traces.tree() == ["model Hanging cancelled"]


@pytest.mark.parametrize("on", ["tasks", "threads"])
def test_concurrent_runs_keep_their_own_trees(traces, on):
    tools = [cast.as_tool(cast.failing_researcher(), catch=True)]
    lead = cast.agent("lead", tools, cast.call("ask"), "Done.")
    if on == "threads":
        lead.batch([QUESTION] * 20)
    else:
        asyncio.run(lead.abatch([QUESTION] * 20))

    one = ["run lead success", "  tool ask error", "    delegation researcher error"]
    assert traces.tree() == [*one, "      tool fetch_report error"] * 20


@pytest.mark.skipif(sys.version_info < (3, 11), reason="LangChain needs the config passed by hand on 3.10")
def test_a_tools_own_timeout_is_the_reason_of_the_delegation_it_cancels(traces):
    crawl = cast.Crawl()

    async def ask():
        work = asyncio.ensure_future(crawl.researcher().ainvoke(QUESTION))
        await asyncio.to_thread(crawl.started.wait, 30)
        await asyncio.wait_for(work, 0.001)

    lead = cast.agent("lead", [cast.make_tool("ask", lambda: None, ask)], cast.call("ask"))
    Run("ainvoke")(lead, raises=TimeoutError)

    assert outcome(traces.one("researcher")) == "cancelled"
    assert traces.one("researcher").status.description == "cancelled: TimeoutError"
