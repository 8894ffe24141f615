"""Tests that run in LlamaIndex's environment."""

import asyncio
import gc
import importlib
import json

import pytest
from llama_index.core import MockEmbedding, VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage, MockLLM
from llama_index.core.schema import TextNode
from llama_index.llms.openai import OpenAI
from llama_index_instrumentation.dispatcher import instrument_tags
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

from truespan.integrations.llama_index import PATCHES
from truespan.runtime.tracker import live

from ..plays import llama_index as plays
from ._chat_rules import *  # noqa: F403
from ._chat_rules import ANSWER, INSTRUCTIONS, QUESTION


@pytest.fixture(params=["whole", "streamed"])
def ask(url, request):
    async def run(function):
        def lookup(customer: str):
            """Finds a customer"""
            return function()

        model = OpenAI("gpt-4o", temperature=0.5, api_base=url, api_key="none")
        options = {"system_prompt": INSTRUCTIONS, "streaming": request.param == "streamed"}
        return str(
            await FunctionAgent(name="lead", llm=model, tools=[lookup], **options).run(user_msg=QUESTION)
        )

    return lambda function: asyncio.run(run(function))


def outcomes(spans):
    return [(span.name, span.attributes["truespan.outcome"]) for span in spans]


def test_every_patch_finds_its_target(traced):
    traced()

    for patch in PATCHES.patches:
        importlib.import_module(patch.module)

    assert not PATCHES.missing


def test_tags_name_the_user_the_conversation_and_chosen_metadata(traced):
    traced(metadata=["tenant"])

    with instrument_tags({"user_id": "u7", "session_id": "s1", "tenant": "acme", "topic": "tides"}):
        asyncio.run(plays.answers("stream"))

    assert {(s.attributes["user.id"], s.attributes["gen_ai.conversation.id"]) for s in traced.spans()} == {
        ("u7", "s1")
    }
    assert traced.spans("run")[0].attributes["truespan.metadata.tenant"] == "acme"
    assert "tides" not in traced.text()


def test_a_hand_off_passes_control_and_the_next_calls_are_its_targets(traced):
    traced()

    asyncio.run(plays.hand_off("async"))

    assert traced.spans("tool")[0].attributes["gen_ai.transfer.mode"] == "pass_control"
    assert [traced.parent_of(span).name for span in traced.spans("model")] == [
        "invoke_agent lead",
        "invoke_agent writer",
    ]


@pytest.mark.parametrize(("node_spans", "nodes"), [(True, ["node research", "node write"]), (False, [])])
def test_only_the_steps_of_the_users_workflow_are_nodes(traced, node_spans, nodes):
    traced(node_spans=node_spans, capture_content=True)

    asyncio.run(plays.workflow("async"))

    assert [span.name for span in traced.spans("node")] == nodes


def test_a_resumed_run_links_to_the_paused_one(traced):
    traced()

    asyncio.run(plays.pause_and_resume("async"))

    paused, resumed = traced.spans("run")
    assert paused.attributes["truespan.waiting_for"] == ("send",)
    assert [link.context.span_id for link in resumed.links] == [paused.context.span_id]


def test_a_run_that_waits_for_an_event_waits_for_a_person(traced):
    async def main():
        handler = await plays.until_asked(plays.agent("lead", plays.call("send"), ANSWER, tools=[plays.send]))
        waits = [step.waits_for_person for step in live.ledger.oldest()]
        await plays.approved(handler)
        return waits

    traced()

    assert asyncio.run(main()) == [True]


def test_a_retrieval_has_its_documents_and_its_embedding(traced):
    index = VectorStoreIndex([TextNode(text="Ada", id_="n1")], embed_model=MockEmbedding(embed_dim=2))
    traced(capture_content=True)

    index.as_retriever().retrieve("Who?")

    (retrieval,), (embedding,) = traced.spans("retrieval"), traced.spans("model")
    assert retrieval.attributes["gen_ai.retrieval.query.text"] == "Who?"
    assert [
        (d["id"], d["content"]) for d in json.loads(retrieval.attributes["gen_ai.retrieval.documents"])
    ] == [("n1", "Ada")]
    assert (embedding.name, traced.parent_of(embedding)) == ("embeddings MockEmbedding", retrieval)


def test_a_model_method_that_calls_another_is_one_step(traced):
    async def main():
        messages = [ChatMessage(content="Hello")]
        await MockLLM().achat(messages)
        async for _ in await MockLLM().astream_chat(messages):
            pass

    traced()

    asyncio.run(main())

    assert outcomes(traced.spans()) == [("chat MockLLM", "success")] * 2


@pytest.mark.parametrize("chunks", [0, 1])
def test_a_stream_that_its_reader_drops_is_interrupted(traced, chunks):
    traced()

    stream = MockLLM(max_tokens=5).stream_complete("Hello")
    for _ in range(chunks):
        next(stream)
    del stream
    gc.collect()

    assert outcomes(traced.spans()) == [("text_completion MockLLM", "interrupted")]


def test_beside_openinference_its_spans_stand_for_the_steps(traced, ask):
    LlamaIndexInstrumentor().instrument(tracer_provider=traced.provider)
    try:
        traced()
        ask(lambda: plays.failed_output())
    finally:
        LlamaIndexInstrumentor().uninstrument()

    assert not [span.name for span in traced.spans() if span.instrumentation_scope.name == "truespan"]
    assert [len(traced.spans(kind)) for kind in ("run", "model", "tool")] == [1, 2, 1]
    failed = [span.name for span in traced.spans() if not span.status.is_ok]
    assert failed == ["BaseWorkflowAgent.call_tool", "FunctionTool.acall"]
