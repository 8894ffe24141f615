import pytest

pytest.importorskip("agents")

from agents import Agent, ModelSettings, RunConfig, function_tool
from openai import AsyncAzureOpenAI
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON

import truespan

from ...support.traces import Traces
from .replies import chat, response, served
from .support import RUNNERS, add, agent, as_tool, ask, call


@pytest.mark.parametrize("reply", [chat("Hi."), response("Hi.")], ids=["chat", "responses"])
def test_a_model_call_has_its_request_and_its_response(traces, run, reply):
    settings = ModelSettings(temperature=0.0, top_p=0.5, max_tokens=64)
    run(Agent(name="lead", model=served(reply), model_settings=settings))
    attributes = traces.one("gpt-x").attributes
    expected = {
        "gen_ai.request.temperature": 0.0,
        "gen_ai.request.top_p": 0.5,
        "gen_ai.request.max_tokens": 64,
        "gen_ai.response.id": "reply-1",
        "gen_ai.response.model": "gpt-x-1",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.reasoning.output_tokens": 3,
        "server.address": "model.invalid",
    }
    assert {key: attributes.get(key) for key in expected} == expected
    is_streamed = run is RUNNERS["run_streamed"]
    assert attributes.get("gen_ai.request.stream", False) is is_streamed
    assert ("gen_ai.response.time_to_first_chunk" in attributes) is is_streamed


def test_an_azure_client_has_the_listed_provider_name(traces):
    RUNNERS["run"](Agent(name="lead", model=served(chat("Hi."), client=AsyncAzureOpenAI, api_version="1")))
    assert traces.one("gpt-x").attributes["gen_ai.provider.name"] == "azure.ai.openai"


def test_tools_say_what_they_are_and_how_they_hand_work_over(traces, run):
    truespan.instrument(capture_content=True)
    tools = [
        as_tool(agent("helper", "ok")),
        function_tool(lambda: 1, name_override="one", description_override="One."),
    ]
    turns = call("one"), ask("ask_helper"), call("transfer_to_writer")
    writer = agent("writer", "done", handoff_description="Writes.")
    run(agent("lead", *turns, tools=tools, handoffs=[writer]), "Write it up")

    def values(name, *keys):
        return [traces.one(name).attributes.get(f"gen_ai.{key}") for key in keys]

    assert values("one", "tool.type", "tool.description", "transfer.mode") == ["function", "One.", None]
    assert values("ask_helper", "transfer.target.name", "transfer.mode") == ["helper", "return_to_caller"]
    assert values("transfer_to_writer", "transfer.target.name", "transfer.mode") == ["writer", "pass_control"]
    assert values("writer", "agent.description") == ["Writes."]
    assert traces.one("helper").attributes["truespan.input"] == "go"
    assert traces.one("writer").attributes["truespan.input"] == "Write it up"


def test_trace_metadata_gives_the_user_the_tags_and_only_the_named_keys(traces, run):
    truespan.instrument(metadata=["tenant"])
    config = RunConfig(trace_metadata={"user_id": "u1", "tags": ["beta"], "tenant": "acme", "key": "secret"})
    run(agent("lead", call("add"), "done", tools=[add]), run_config=config)
    assert {span.attributes.get("user.id") for span in traces.steps} == {"u1"}
    lead = traces.one("lead")
    assert (lead.attributes["truespan.tags"], lead.attributes["truespan.metadata.tenant"]) == (
        ("beta",),
        "acme",
    )
    assert "secret" not in lead.to_json()


@pytest.mark.parametrize("sampler", [ALWAYS_ON, ALWAYS_OFF])
def test_a_sampled_out_run_encodes_no_prompt_or_reply(run, sampler):
    seen = []
    truespan.instrument(
        Traces(sampler=sampler).provider, capture_content=True, redact=lambda text: seen.append(text) or text
    )
    run(Agent(name="lead", instructions="Be brief.", model=served(chat("Hi."))))

    content = {"Be brief.", "Hi."}
    assert content & set(seen) == (content if sampler is ALWAYS_ON else set())
