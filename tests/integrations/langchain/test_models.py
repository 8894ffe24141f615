"""Model calls, through the providers' real clients on a loopback server."""

import asyncio
import copy
import json
import pickle

import langchain_core
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.vectorstores import InMemoryVectorStore
from opentelemetry import context

import truespan
from truespan.cli.demo.model import ScriptedModel

from ...scenarios import cast
from ...scenarios.playing import QUESTION
from ...support.traces import outcome


class Letters(Embeddings):
    def embed_query(self, text):
        return [len(text), 1.0]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def chat(serve, finish_reason="stop", options=None, **message):
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", **message}}
    usage = {"prompt_tokens": 9, "completion_tokens": 7, "completion_tokens_details": {"reasoning_tokens": 4}}
    return openai(
        serve, {"id": "chatcmpl-1", "model": "m-1", "choices": [choice], "usage": usage}, **options or {}
    )


def openai(serve, body, use_responses_api=False, **options):
    url = serve(lambda *_: body)
    model = pytest.importorskip("langchain_openai").ChatOpenAI
    return model(model="m", base_url=url, api_key="none", use_responses_api=use_responses_api, **options)


def responses(serve, *output, incomplete=None):
    body = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": list(output)}
    body |= {"status": "incomplete" if incomplete else "completed"}
    return openai(serve, body | {"incomplete_details": incomplete and {"reason": incomplete}}, True)


def said(block):
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [block]}


def anthropic(serve, stop_reason, *content):
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": list(content)}
    url = serve(
        lambda *_: body | {"stop_reason": stop_reason, "usage": {"input_tokens": 9, "output_tokens": 4}}
    )
    model = pytest.importorskip("langchain_anthropic").ChatAnthropic
    return model(model="m", base_url=url, api_key="none", max_tokens=99)


def gemini(serve, body):
    url = serve(lambda *_: body)
    model = pytest.importorskip("langchain_google_genai").ChatGoogleGenerativeAI
    return model(model="m", base_url=url, api_key="none", vertexai=False)


def bedrock(content, stop_reason):
    return cast.Replies(script=[AIMessage(content, response_metadata={"stopReason": stop_reason})])


TEXT = {"type": "output_text", "text": "Sales are", "annotations": []}
THINKING = {"type": "thinking", "thinking": "Let me see", "signature": "s"}
UNUSABLE = {
    "chat, filtered": lambda serve: chat(serve, "content_filter", content=None),
    "chat, refused": lambda serve: chat(serve, content=None, refusal="I cannot help."),
    "chat, cut off": lambda serve: chat(serve, "length", content=""),
    "responses, filtered": lambda serve: responses(serve, incomplete="content_filter"),
    "responses, refused": lambda serve: responses(serve, said({"type": "refusal", "refusal": "No."})),
    "responses, only thought": lambda serve: responses(
        serve, {"type": "reasoning", "id": "rs_1", "summary": []}, incomplete="max_output_tokens"
    ),
    "anthropic, refused": lambda serve: anthropic(serve, "refusal"),
    "anthropic, only thought": lambda serve: anthropic(serve, "max_tokens", THINKING),
    "gemini, filtered": lambda serve: gemini(serve, {"candidates": [{"finishReason": "SAFETY"}]}),
    "gemini, malformed": lambda serve: gemini(
        serve, {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}
    ),
    "gemini, prompt blocked": lambda serve: gemini(serve, {"promptFeedback": {"blockReason": "SAFETY"}}),
    "gemini, another reason": lambda serve: gemini(serve, {"candidates": [{"finishReason": "NO_IMAGE"}]}),
    "gemini, filtered with text": lambda serve: gemini(
        serve, {"candidates": [{"finishReason": "LANGUAGE", "content": {"parts": [{"text": "Sales"}]}}]}
    ),
    "bedrock, guardrail": lambda serve: bedrock("Sorry, no.", "guardrail_intervened"),
}
USABLE = {
    "chat, cut off with text": lambda serve: chat(serve, "length", content="Sales are"),
    "chat, declines in words": lambda serve: chat(serve, content="I cannot help.", refusal=None),
    "responses, cut off with text": lambda serve: responses(
        serve, said(TEXT), incomplete="max_output_tokens"
    ),
    "anthropic, nothing to add": lambda serve: anthropic(serve, "end_turn"),
    "anthropic, paused": lambda serve: anthropic(serve, "pause_turn"),
    "gemini, stopped": lambda serve: gemini(
        serve, {"candidates": [{"finishReason": "STOP", "content": {"parts": [{"text": "Fine."}]}}]}
    ),
    "bedrock, cut off with text": lambda serve: bedrock("Sales are", "max_tokens"),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_an_unusable_reply_fails_its_call_and_its_agent(traces, serve, name):
    cast.agent_of(UNUSABLE[name](serve)).invoke(QUESTION)

    assert [span.attributes.get("error.type") for span in traces.steps] == ["unusable_reply"] * 2


@pytest.mark.parametrize("name", USABLE)
def test_an_odd_but_usable_reply_is_an_answer(traces, serve, name):
    cast.agent_of(USABLE[name](serve)).invoke(QUESTION)

    assert [outcome(span) for span in traces.steps] == ["success"] * 2


@pytest.mark.parametrize("output_version", ["responses/v1", "v1"])
def test_each_failed_hosted_tool_is_one_step_beside_a_successful_call(traces, serve, output_version):
    search = {"type": "web_search_call", "action": {"type": "search", "query": "Acme"}}
    lookup = {"type": "mcp_call", "id": "mcp_1", "name": "lookup", "arguments": "{}", "server_label": "crm"}
    model = responses(
        serve,
        search | {"id": "ws_1", "status": "failed"},
        search | {"id": "ws_2", "status": "completed"},
        lookup | {"error": "no such customer"},
        said(TEXT),
    )
    cast.agent_of(model.model_copy(update={"output_version": output_version})).invoke(QUESTION)

    assert [line.split()[::2] for line in traces.tree()] == [["run", "success"], *[["tool", "error"]] * 2]
    assert outcome(traces.one("chat m")) == "success" and outcome(traces.one("web_search")) == "error"
    assert "no such customer" in [span.status.description for span in traces.steps]


def test_the_reason_for_an_unparsed_call_does_not_quote_its_arguments(traces, serve):
    broken = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": '{"pin": 4711'}}
    cast.agent_of(chat(serve, "tool_calls", content=None, tool_calls=[broken]), [cast.search()]).invoke(
        QUESTION
    )

    assert traces.tree() == ["run lead error", "  tool search error"]
    assert "pin" not in "".join(span.to_json() for span in traces.steps)


def test_a_call_has_its_request_and_its_response(traces, serve):
    options = {"temperature": 0.2, "top_p": 0.9, "seed": 7, "max_tokens": 50}
    chat(serve, options=options, content="Fine.").invoke("Well?", stop=["END"])

    attributes = {
        key.removeprefix("gen_ai."): value for key, value in traces.one("chat m").attributes.items()
    }
    assert attributes.items() >= {f"request.{key}": value for key, value in options.items()}.items()
    assert attributes["request.stop_sequences"] == ("END",)
    assert (attributes["provider.name"], attributes["server.address"]) == ("openai", "127.0.0.1")
    assert (attributes["response.id"], attributes["response.model"]) == ("chatcmpl-1", "m-1")
    assert attributes["response.finish_reasons"] == ("stop",)
    assert attributes["usage.reasoning.output_tokens"] == 4
    assert "response.time_to_first_chunk" not in attributes


def test_a_streamed_call_has_the_time_to_its_first_chunk(traces, serve):
    deltas = [({"role": "assistant", "content": "Fi"}, None), ({"content": "ne."}, "stop")]
    events = tuple({"id": "c", "choices": [{"index": 0, "delta": d, "finish_reason": r}]} for d, r in deltas)
    assert "".join(chunk.content for chunk in openai(serve, events).stream("Well?")) == "Fine."

    span = traces.one("chat m")
    assert (
        0 < span.attributes["gen_ai.response.time_to_first_chunk"] < (span.end_time - span.start_time) / 1e9
    )
    assert span.attributes["gen_ai.request.stream"] is True


def test_geminis_thoughts_and_cached_tokens_count(traces, serve):
    counts = {"prompt": 20, "cachedContent": 12, "candidates": 5, "thoughts": 7, "total": 32}
    candidate = {"finishReason": "STOP", "content": {"parts": [{"text": "Fine."}]}}
    usage = {f"{name}TokenCount": count for name, count in counts.items()}

    gemini(serve, {"candidates": [candidate], "usageMetadata": usage}).invoke("Well?")

    assert {key: value for key, value in traces.steps[0].attributes.items() if "usage" in key} == {
        "gen_ai.usage.input_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 12,
        "gen_ai.usage.output_tokens": 12,
        "gen_ai.usage.reasoning.output_tokens": 7,
    }


@pytest.mark.skipif(langchain_core.__version__ < "1", reason="older versions do not mark a cached reply")
def test_a_cache_hit_spends_no_tokens(traces):
    model = ScriptedModel(script=["Fine."], cache=InMemoryCache())
    model.invoke("Well?")
    model.invoke("Well?")

    assert [span.attributes.get("gen_ai.usage.input_tokens") for span in traces.steps] == [20, None]


def test_a_provider_has_its_listed_name_and_a_completion_its_operation(traces):
    class Bedrock(FakeListLLM):
        def _get_ls_params(self, *args, **kwargs):
            return {"ls_provider": "amazon_bedrock", "ls_model_name": "titan"}

    Bedrock(responses=["Fine."]).invoke("Well?")

    assert traces.one("text_completion titan").attributes["gen_ai.provider.name"] == "aws.bedrock"


def test_suppressed_instrumentation_makes_no_span(traces):
    token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
    try:
        cast.researcher().invoke(QUESTION)
        Letters().embed_query("Acme")
    finally:
        context.detach(token)

    assert not traces.spans


def captured(span, name):
    return json.loads(span.attributes[f"gen_ai.{name}"])


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_prompt_has_its_instructions_tools_and_paired_answers(traces, serve, provider):
    truespan.instrument(capture_content=True)
    fine = {"type": "text", "text": "Fine."}
    model = (
        chat(serve, content="Fine.") if provider == "openai" else anthropic(serve, "end_turn", THINKING, fine)
    )
    picture = {"type": "image", "url": "http://127.0.0.1/chart.png"}
    model.bind_tools([cast.search()]).invoke(
        [
            SystemMessage("Be brief. " * 900),
            HumanMessage([{"type": "text", "text": "Well?"}, picture]),
            AIMessage("", tool_calls=[{"name": "search", "args": {"query": "Acme"}, "id": "c1"}]),
            {"role": "tool", "content": "Sales are up.", "tool_call_id": "c1"},
        ]
    )

    (span,) = traces.steps
    (instruction,) = captured(span, "system_instructions")
    assert instruction["content"].startswith("Be brief.") and instruction["content"].endswith("…")
    (tool,) = captured(span, "tool.definitions")
    assert (tool["type"], tool["name"], tool["parameters"]["type"]) == ("function", "search", "object")
    question, asked, answer = (message["parts"] for message in captured(span, "input.messages"))
    assert {part.get("uri") or part["content"] for part in question} == {"Well?", picture["url"]}
    assert asked == [{"type": "tool_call", "id": "c1", "name": "search", "arguments": {"query": "Acme"}}]
    assert answer == [{"type": "tool_call_response", "id": "c1", "response": "Sales are up."}]
    (reply,) = captured(span, "output.messages")
    assert reply["finish_reason"] and reply["parts"][-1] == {"type": "text", "content": "Fine."}
    assert (reply["parts"][0]["type"] == "reasoning") == (provider == "anthropic")


def test_a_retrieval_has_its_documents_and_its_embedding_call(traces):
    pytest.importorskip("numpy")
    store = InMemoryVectorStore(Letters())
    store.add_documents([Document("anvils", id="d1"), Document("rockets", id="d2")])
    traces.exporter.clear()
    truespan.instrument(capture_content=True)

    found = store.as_retriever(search_kwargs={"k": 2}).invoke("Acme")

    retrieval = traces.one("VectorStoreRetriever")
    assert traces.parent(traces.one("embeddings Letters")) == retrieval
    assert retrieval.attributes["gen_ai.retrieval.top_k"] == 2
    expected = [{"id": each.id, "content": each.page_content} for each in found]
    assert captured(retrieval, "retrieval.documents") == expected
    assert retrieval.attributes["retrieval.documents.1.document.content"] == found[1].page_content


def test_one_embedding_call_is_one_step_however_its_methods_call_each_other(traces, serve):
    url = serve(lambda *_: {"model": "e", "data": [{"index": 0, "embedding": [0.5]}]})
    embedder = pytest.importorskip("langchain_openai").OpenAIEmbeddings(
        model="e", base_url=url, api_key="none", check_embedding_ctx_length=False
    )

    assert embedder.embed_query("Acme") == asyncio.run(embedder.aembed_query("Acme")) == [0.5]
    assert [(span.name, span.attributes["gen_ai.provider.name"]) for span in traces.steps] == [
        ("embeddings e", "openai")
    ] * 2


def test_an_embedding_method_can_be_pickled_and_copied(traces):
    for method in (pickle.loads(pickle.dumps(Letters().embed_query)), copy.deepcopy(Letters().embed_query)):
        assert method("Acme") == [4, 1.0]

    assert traces.tree(models=True) == ["model Letters success"] * 2


def test_a_later_embedding_class_is_traced_until_uninstrument(traces):
    def embed(self, texts):
        raise ConnectionError("no route")

    class Own(Embeddings):
        embed_query = embed_documents = embed

    with pytest.raises(ConnectionError):
        asyncio.run(Own().aembed_query("Acme"))
    truespan.uninstrument()

    assert traces.tree() == ["model Own error"]
    assert vars(Own)["embed_query"] is embed and "__init_subclass__" not in vars(Embeddings)
