"""The application sees the same events with truespan as without."""

import asyncio
import gc

import pytest
from langchain_core.callbacks import BaseCallbackHandler, CallbackManagerForLLMRun
from langchain_core.language_models import FakeListChatModel, FakeListLLM, FakeStreamingListLLM
from langchain_core.runnables import RunnableLambda
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON

import truespan
import truespan.langchain
from truespan.integrations.langchain.call_scopes import tree

from ...scenarios import cast
from ...scenarios.playing import QUESTION
from ...support.traces import Traces


def completions(model):
    async def complete(_, config):
        return (await model.agenerate(["one", "two"], callbacks=config["callbacks"])).generations

    return RunnableLambda(complete)


RUNNABLES = {
    "completion": lambda: (FakeListLLM(responses=["yes"]), "Well?"),
    "streamed completion": lambda: (FakeStreamingListLLM(responses=["yes"]), "Well?"),
    "two prompts": lambda: (completions(FakeListLLM(responses=["yes"])), ""),
    "agents": lambda: (cast.agent("lead", [cast.as_tool(cast.researcher())], cast.call("ask"), ""), QUESTION),
}


def events_of(runnable, input):
    async def read():
        events = runnable.astream_events(input, version="v2")
        return [(e["event"], e["name"], len(e["parent_ids"]), sorted(e["data"])) async for e in events]

    return asyncio.run(read())


@pytest.mark.parametrize("name", RUNNABLES)
def test_the_applications_event_stream_is_unchanged(name):
    without = events_of(*RUNNABLES[name]())
    traces = Traces()
    truespan.instrument(traces.provider)

    assert sorted(events_of(*RUNNABLES[name]())) == sorted(without)
    starts = [event for event, *_ in without if event in ("on_llm_start", "on_chat_model_start")]
    # On Python 3.10, an agent's model calls do not all reach its stream.
    calls = 4 if name == "agents" else len(starts)
    assert len([span for span in traces.spans if span.attributes["truespan.kind"] == "model"]) == calls > 0


@pytest.mark.parametrize("sampler", [ALWAYS_ON, ALWAYS_OFF])
def test_a_sampled_out_run_encodes_no_prompt_reply_or_result(sampler):
    seen = []
    truespan.instrument(
        Traces(sampler=sampler).provider, capture_content=True, redact=lambda text: seen.append(text) or text
    )
    search = cast.make_tool("search", lambda: "Found it.")
    messages = [("user", "Earlier."), ("user", "Well?")]

    cast.agent("lead", [search], cast.call("search"), "Fine.").invoke({"messages": messages})

    content = {"Earlier.", "Found it.", "Fine."}
    assert content & set(seen) == (content if sampler is ALWAYS_ON else set())


def spy(touched):
    """Like a lazy query: any use of it is work that the application did not ask for."""

    def use(name):
        def method(self, *args):
            touched.append(name)
            raise RuntimeError(name)

        return method

    names = ("repr", "str", "eq", "bool", "len", "iter", "getattr", "contains")
    members = {f"__{name}__": use(name) for name in names}
    return type("Rows", (), {**members, "content": property(use("content")), "type": property(use("type"))})()


SHAPES = {
    "bare": lambda value: value,
    "in a list": lambda value: [value],
    "in a dict": lambda value: {"type": value, "content": value, "messages": [value]},
    "like a message": lambda value: {"type": value, "tool_call_id": "c1", "status": value, "role": value},
    "like a command": lambda value: {"goto": value, "graph": value, "update": value},
    "like a reply": lambda value: {"messages": [{"type": "ai", "tool_calls": value}]},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_none_of_a_results_code_runs(traces, shape):
    touched = []
    result = SHAPES[shape](spy(touched))

    assert cast.make_tool("orders", lambda: result).invoke({}) is result
    assert traces.tree() == ["tool orders success"] and not touched


class Tokens(truespan.langchain.CallbackHandler):
    def on_llm_new_token(self, token, **kwargs):
        self.heard.append(token)


def stream(mode, callbacks):
    async def read():
        return [chunk async for chunk in model.astream("Well?", {"callbacks": callbacks})]

    model = FakeListChatModel(responses=["fine"])
    return asyncio.run(read()) if mode == "async" else list(model.stream("Well?", {"callbacks": callbacks}))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_only_the_first_token_is_sent_to_us_and_every_token_to_the_application(traces, monkeypatch, mode):
    theirs, asked = BaseCallbackHandler(), []
    theirs.heard, get_open = [], tree.get_open
    theirs.on_llm_new_token = lambda token, **_: theirs.heard.append(token)
    monkeypatch.setattr(tree, "get_open", lambda key: asked.append(key) or get_open(key))
    stream(mode, [theirs])

    assert "".join(theirs.heard) == "fine" and len(asked) == 1
    assert traces.steps[0].attributes["truespan.outcome"] == "success"


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_subclass_of_our_handler_hears_every_token(traces, mode):
    handler = Tokens()
    handler.heard = []
    stream(mode, [handler])

    assert "".join(handler.heard) == "fine"


def test_a_later_patch_of_the_run_manager_sees_every_token(traces, monkeypatch):
    heard, inner = [], CallbackManagerForLLMRun.on_llm_new_token

    def patched(manager, token, **kwargs):
        heard.append(token)
        return inner(manager, token, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(CallbackManagerForLLMRun, "on_llm_new_token", patched)
        stream("sync", [])

    assert "".join(heard) == "fine"


def test_a_model_that_keeps_the_token_method_does_not_pile_up_managers(traces):
    def managers():
        return sum(type(each) is CallbackManagerForLLMRun for each in gc.get_objects())

    class Keeper(FakeListLLM):
        def _call(self, prompt, stop=None, run_manager=None, **kwargs):
            send, before = run_manager.on_llm_new_token, managers()
            for token in "many tokens":
                send(token)
            return str(managers() - before)

    assert int(Keeper(responses=[]).invoke("Well?")) <= 1
