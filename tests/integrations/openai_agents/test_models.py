import asyncio
import json

import pytest

pytest.importorskip("agents")

import httpx
from agents import (
    Agent,
    Model,
    ModelBehaviorError,
    ModelProvider,
    ModelResponse,
    ModelRetrySettings,
    ModelSettings,
    ModelTimeoutError,
    OpenAIChatCompletionsModel,
    RunConfig,
    Usage,
)
from agents.testing import ModelStep, assistant_message
from openai import AsyncOpenAI
from openai.types.responses import Response, ResponseError, ResponseFailedEvent

import truespan

from .support import RUNNERS, Hang, add, agent, call, error_type, reason

USAGE = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")


def tokens(span):
    return tuple(map(span.attributes.get, USAGE))


def test_a_model_call_has_its_tokens_and_no_invented_zeros(traces, run):
    usage = Usage(requests=1, input_tokens=12, output_tokens=3, total_tokens=15)
    run(agent("lead", ModelStep([call("add")], usage), "done", tools=[add]))
    counted, silent = traces.all("ScriptedModel")
    assert (tokens(counted), tokens(silent)) == ((12, 3), (None, None))
    assert silent.attributes["truespan.output.size"] == len("done")


def test_a_custom_model_is_named_as_it_was_asked_for_and_its_spans_nest(traces):
    class Local(Model, ModelProvider):
        stream_response = None

        def get_model(self, name):
            return self

        async def get_response(self, *args, **kwargs):
            traces.tracer.start_span("POST").end()
            return ModelResponse([assistant_message("hi")], Usage(input_tokens=5, output_tokens=1), None)

    RUNNERS["run"](Agent(name="lead", model="tiny-1"), run_config=RunConfig(model_provider=Local()))
    span = traces.parent(traces.one("POST"))
    assert (span.name, tokens(span)) == ("chat tiny-1", (5, 1))
    assert "gen_ai.provider.name" not in span.attributes


def test_an_openai_model_has_its_name_provider_and_cached_tokens(traces, run):
    def answer(request):
        usage = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}
        body = {"id": "1", "created": 1, "model": "gpt-x", "usage": usage}
        usage["prompt_tokens_details"] = {"cached_tokens": 4}
        message = {"role": "assistant", "content": "hello"}
        body["choices"] = [{"index": 0, "finish_reason": "stop", "message": message, "delta": message}]
        if json.loads(request.content).get("stream"):
            return httpx.Response(200, text=f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n")
        return httpx.Response(200, json=body)

    http = httpx.AsyncClient(transport=httpx.MockTransport(answer))
    client = AsyncOpenAI(api_key="none", base_url="http://model.invalid", http_client=http)
    assert run(Agent(name="lead", model=OpenAIChatCompletionsModel("gpt-x", client))).final_output == "hello"
    span = traces.one("gpt-x")
    assert tokens(span) == (9, 2)
    assert span.attributes["gen_ai.usage.cache_read.input_tokens"] == 4
    assert span.attributes["gen_ai.provider.name"] == "openai"


def test_a_model_error_fails_the_run_and_reaches_the_caller_as_it_was(traces, run):
    error = ConnectionError("overloaded")
    with pytest.raises(ConnectionError) as raised:
        run(agent("lead", error))
    assert raised.value is error
    assert traces.tree() == ["run lead error", "  model ScriptedModel error"]


def retrying(**options):
    retry = ModelRetrySettings(max_retries=1, policy=lambda _: True, backoff={"initial_delay": 0})
    return ModelSettings(retry=retry, **options)


def test_each_attempt_of_a_retried_call_is_a_step(traces, run):
    run(agent("lead", ConnectionError("overloaded"), "done", model_settings=retrying()))
    assert traces.tree(models=True) == [
        "run lead success",
        "  model ScriptedModel error",
        "  model ScriptedModel success",
    ]


def test_a_model_that_times_out_is_cancelled_with_that_reason(traces, run):
    with pytest.raises(ModelTimeoutError) as raised:
        run(agent("lead", Hang().turn, model_settings=ModelSettings(timeout=0.2)))
    assert traces.tree() == ["run lead error", "  model ScriptedModel cancelled"]
    assert reason(traces.one("ScriptedModel")) == str(raised.value)


def test_a_stream_that_reports_failure_is_an_error(traces):
    response = Response.model_construct(id="r", error=ResponseError(code="server_error", message="melted"))
    event = ResponseFailedEvent.model_construct(type="response.failed", response=response)
    with pytest.raises(ModelBehaviorError):
        RUNNERS["run_streamed"](agent("lead", ModelStep.stream([event])))
    assert traces.tree() == ["run lead error", "  model ScriptedModel error"]
    span = traces.one("ScriptedModel")
    assert (reason(span), error_type(span)) == ("melted", "response.failed")


def test_a_stream_that_ends_early_is_an_error_and_its_spans_nest(traces):
    async def events(_):
        with traces.tracer.start_as_current_span("POST"):
            await asyncio.sleep(0)
            yield ResponseFailedEvent.model_construct(type="response.queued")
            traces.tracer.start_span("read").end()

    with pytest.raises(ModelBehaviorError):
        RUNNERS["run_streamed"](agent("lead", ModelStep.stream(events)))
    assert traces.tree() == ["run lead error", "  model ScriptedModel error"]
    assert traces.parent(traces.one("read")).name == "POST"
    assert traces.parent(traces.one("POST")).name == "chat ScriptedModel"


def talk(run):
    lead = agent("lead", call("add", {"a": 4711}, "c1"), "it is 4713", tools=[add], instructions="Be 4700.")
    run(lead, "what is 4711 + 2?")


def test_content_is_off_by_default(traces, run):
    talk(run)
    texts = [each for span in traces.spans for each in span.attributes.values() if type(each) is not float]
    assert "47" not in str(texts)


def test_captured_content_is_complete_and_redacted(traces, run):
    truespan.instrument(capture_content=True, redact=lambda text: text.replace("4711", "#"))
    talk(run)
    lead, tool = traces.one("lead").attributes, traces.one("add").attributes
    assert (lead["truespan.input"], lead["truespan.output"]) == ("what is # + 2?", "it is 4713")
    assert (tool["gen_ai.tool.call.arguments"], tool["gen_ai.tool.call.result"]) == ('{"a":#}', "4713")
    first, second = (span.attributes for span in traces.all("ScriptedModel"))
    asked = {"type": "tool_call", "id": "c1", "name": "add", "arguments": '{"a":#}'}
    (reply,) = json.loads(first["gen_ai.output.messages"])
    assert reply["parts"] == [asked] and reply["finish_reason"] in ("tool_call", "tool_calls")
    prompt = json.loads(second["gen_ai.input.messages"])
    assert [message["role"] for message in prompt] == ["user", "assistant", "tool"]
    assert prompt[-1]["parts"] == [{"type": "tool_call_response", "id": "c1", "response": "4713"}]
    assert json.loads(second["gen_ai.system_instructions"]) == [{"type": "text", "content": "Be 4700."}]
    (defined,) = json.loads(second["gen_ai.tool.definitions"])
    assert (defined["type"], defined["name"], [*defined["parameters"]["properties"]]) == (
        "function",
        "add",
        ["a", "b"],
    )
