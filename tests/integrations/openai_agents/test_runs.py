import asyncio
import contextlib
import gc
import weakref

import pytest

pytest.importorskip("agents")

import agents
from agents import (
    GuardrailFunctionOutput,
    InputGuardrail,
    InputGuardrailTripwireTriggered,
    MaxTurnsExceeded,
    ModelBehaviorError,
    OutputGuardrail,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
    SQLiteSession,
    function_tool,
)
from agents.testing import ModelStep, assistant_message
from opentelemetry import context as otel_context

import truespan
from truespan.integrations.openai_agents import calls
from truespan.runtime.tracker import live

from ...support.processes import script
from ...support.traces import outcome, wait_until
from .support import Hang, add, agent, as_tool, ask, broken, call, error_type, read_stream, reason

CONVERSATION = "gen_ai.conversation.id"

either_way = pytest.mark.parametrize("start", [Runner.run, read_stream], ids=["run", "run_streamed"])


def check(tripped):
    return lambda *_: GuardrailFunctionOutput(None, tripped)


def test_guardrails_that_pass_change_nothing(traces, run):
    inputs, outputs = [InputGuardrail(check(False))], [OutputGuardrail(check(False))]
    run(agent("lead", "done", input_guardrails=inputs, output_guardrails=outputs))
    assert traces.tree() == ["run lead success"]


@pytest.mark.parametrize("parallel", [True, False])
def test_an_input_guardrail_that_trips_fails_the_run_by_its_name(traces, run, parallel):
    guardrail = InputGuardrail(check(True), "no_homework", run_in_parallel=parallel)
    with pytest.raises(InputGuardrailTripwireTriggered):
        run(agent("lead", "done", input_guardrails=[guardrail]))
    assert traces.tree()[0] == "run lead error"
    assert reason(traces.one("lead")).endswith(": no_homework")


def test_a_guardrail_that_trips_after_the_answer_still_fails_the_run(traces, run):
    async def slow(*_):
        while not traces.all("ScriptedModel"):
            await asyncio.sleep(0.002)
        await asyncio.sleep(0.02)
        return GuardrailFunctionOutput(None, True)

    with pytest.raises(InputGuardrailTripwireTriggered):
        run(agent("lead", "done", input_guardrails=[InputGuardrail(slow)]))
    assert traces.tree() == ["run lead error"]


def test_a_guardrail_that_raises_is_named_by_the_model_call_that_it_cancels(traces, run):
    hang = Hang()

    async def faulty(*_):
        await hang.wait()
        raise OSError("moderation is down")

    with pytest.raises(OSError, match="moderation"):
        run(agent("lead", hang.turn, input_guardrails=[InputGuardrail(faulty)]))
    assert traces.tree() == ["run lead error", "  model ScriptedModel cancelled"]
    assert reason(traces.one("ScriptedModel")) == "cancelled: moderation is down"


def test_an_output_guardrail_that_trips_fails_the_run_and_keeps_the_answer_out(traces, run):
    truespan.instrument(capture_content=True)
    with pytest.raises(OutputGuardrailTripwireTriggered):
        run(agent("lead", "secret", output_guardrails=[OutputGuardrail(check(True), "no_secrets")]))
    assert traces.tree() == ["run lead error"]
    assert "truespan.output" not in traces.one("lead").attributes


def test_the_turn_limit_fails_the_run_but_not_its_tools(traces, run):
    with pytest.raises(MaxTurnsExceeded):
        run(agent("lead", call("add"), call("add"), tools=[add]), max_turns=2)
    assert traces.tree() == ["run lead error", "  tool add success", "  tool add success"]
    assert reason(traces.one("lead")) == "Max turns (2) exceeded"


def test_an_answer_in_the_last_turn_is_a_success(traces, run):
    run(agent("lead", call("add"), "done", tools=[add]), max_turns=2)
    assert traces.tree() == ["run lead success", "  tool add success"]


def test_an_answer_of_the_wrong_type_fails_the_run_without_being_quoted(traces, run):
    with pytest.raises(ModelBehaviorError):
        run(agent("lead", "hunter2", output_type=int))
    assert traces.tree() == ["run lead error", "  tool int error"]
    assert not [span for span in traces.spans if "hunter2" in span.to_json()]


def team(hang, **how):
    helper = agent("helper", call("hang"), tools=[hang.tool])
    clerk = agent("clerk", ask("ask_helper"), tools=[as_tool(helper, **how)])
    return agent("lead", call("transfer_to_clerk"), handoffs=[clerk])


def stopped_team(word):
    return [
        f"run lead {word}",
        "  tool transfer_to_clerk success",
        f"  delegation clerk {word}",
        f"    tool ask_helper {word}",
        f"      delegation helper {word}",
        f"        tool hang {word}",
    ]


@either_way
@pytest.mark.parametrize("how", [{}, {"on_stream": lambda event: None}], ids=["plain", "on_stream"])
@pytest.mark.parametrize("by", ["cancel", "timeout"])
def test_a_cancelled_run_cancels_all_that_is_open(traces, start, by, how):
    async def main():
        hang = Hang()
        task = asyncio.ensure_future(start(team(hang, **how), "hi"))
        await hang.wait()
        if by == "cancel":
            task.cancel()
        with pytest.raises((asyncio.CancelledError, asyncio.TimeoutError)):
            await asyncio.wait_for(task, 0.01 if by == "timeout" else None)

    asyncio.run(main())
    assert traces.tree() == stopped_team("cancelled")


@pytest.mark.parametrize("how", [{}, {"on_stream": lambda event: None}], ids=["plain", "on_stream"])
def test_a_stream_stopped_on_purpose_is_interrupted(traces, how):
    async def main():
        hang = Hang()
        result = Runner.run_streamed(team(hang, **how), "hi")
        await hang.wait()
        result.cancel()
        async for _ in result.stream_events():
            pass

    asyncio.run(main())
    assert traces.tree() == stopped_team("interrupted")


def test_a_stream_stopped_for_a_timeout_is_cancelled(traces):
    async def main():
        hang = Hang()
        result = Runner.run_streamed(agent("lead", hang.turn), "hi")
        await hang.wait()
        try:
            await asyncio.wait_for(asyncio.Event().wait(), 0.001)
        except asyncio.TimeoutError:
            result.cancel()
        await asyncio.wait([result.run_loop_task])

    asyncio.run(main())
    assert traces.tree() == ["run lead cancelled", "  model ScriptedModel cancelled"]


@pytest.mark.parametrize(
    ("first", "tree"),
    [(call("add"), ["run lead interrupted", "  tool add success"]), ("done", ["run lead success"])],
)
def test_a_stop_after_the_turn_interrupts_only_a_run_with_no_answer(traces, first, tree):
    async def main():
        result = Runner.run_streamed(agent("lead", first, "done", tools=[add]), "hi")
        async for event in result.stream_events():
            if event.type == "raw_response_event":
                result.cancel("after_turn")

    asyncio.run(main())
    assert traces.tree() == tree


def test_a_stream_that_nobody_reads_still_ends(traces):
    async def main():
        await Runner.run_streamed(agent("lead", call("add"), "done", tools=[add]), "hi").run_loop_task

    asyncio.run(main())
    assert traces.tree() == ["run lead success", "  tool add success"]


def test_a_stream_left_behind_by_its_event_loop_is_cancelled(traces):
    async def main():
        hang = Hang()
        Runner.run_streamed(team(hang), "hi")
        await hang.wait()

    asyncio.run(main())
    assert traces.tree() == stopped_team("cancelled")


def test_a_span_opened_in_a_tool_nests_under_it(traces, run):
    @function_tool
    def in_thread() -> str:
        traces.tracer.start_span("query").end()
        return ""

    @function_tool
    async def in_task() -> str:
        with truespan.tool("inner"):
            return ""

    run(agent("lead", [call("in_thread"), call("in_task")], "done", tools=[in_thread, in_task]))
    assert traces.parent(traces.one("query")).name == "execute_tool in_thread"
    assert traces.parent(traces.one("inner")).name == "execute_tool in_task"


def test_the_caller_keeps_its_context_during_and_after_a_run(traces):
    def lead():
        return agent("lead", call("transfer_to_clerk"), handoffs=[agent("clerk", RuntimeError("down"))])

    async def main():
        with traces.tracer.start_as_current_span("request"):
            before = otel_context.get_current()
            with pytest.raises(RuntimeError):
                await Runner.run(lead(), "hi")
            with pytest.raises(RuntimeError):
                async for _ in Runner.run_streamed(lead(), "hi").stream_events():
                    assert otel_context.get_current() is before
            assert otel_context.get_current() is before
            assert calls.current.get() is None

    asyncio.run(main())
    assert [traces.parent(span).name for span in traces.all("lead")] == ["request", "request"]


@either_way
def test_concurrent_runs_stay_apart(traces, start):
    @function_tool
    async def work(n: int) -> str:
        await asyncio.sleep(0.001 * (n % 5))
        if n % 2:
            raise ValueError(f"failed {n}")
        return ""

    async def main():
        leads = [agent(f"a{n}", call("work", {"n": n}, "same_id"), "done", tools=[work]) for n in range(20)]
        await asyncio.gather(*(start(lead, "hi") for lead in leads))

    asyncio.run(main())
    assert len({span.context.trace_id for span in traces.spans}) == len(traces.all("work")) == 20
    for span in traces.all("work"):
        n = int(traces.parent(span).attributes["gen_ai.agent.name"][1:])
        assert reason(span) == (f"failed {n}" if n % 2 else None)


def test_nothing_of_a_run_remains(traces, run):
    class Payload:
        pass

    def fail():
        payload = Payload()
        seen.extend(map(weakref.ref, (payload, calls.current.get())))
        raise ValueError("no")

    seen, open_before = [], len(live.ledger)
    run(agent("lead", call("fail"), "done", tools=[function_tool(fail)]))
    assert len(seen) == 2 and len(live.ledger) <= open_before
    wait_until(lambda: gc.collect() >= 0 and not any(each() for each in seen), 5)


def test_steps_nest_under_a_manual_run(traces, run):
    with truespan.run("service", conversation_id="c7"):
        run(agent("lead", call("add"), "done", tools=[add]))
    assert traces.tree() == ["run service success", "  delegation lead success", "    tool add success"]
    assert traces.one("add").attributes[CONVERSATION] == "c7"


def test_steps_reach_a_watcher(traces, run):
    helper = agent("helper", RuntimeError("overloaded"))
    with truespan.watch() as turn:
        run(agent("lead", [ask("ask_helper"), call("broken")], "done", tools=[as_tool(helper), broken]))
    steps = {(step.kind, step.name, step.outcome, step.reason) for step in turn.steps}
    assert ("delegation", "helper", "error", "overloaded") in steps
    assert ("tool", "broken", "error", "rate limit exceeded") in steps
    assert "overloaded" in turn.annotate("done")


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"conversation_id": "c1"},
        lambda: {"session": SQLiteSession("c1"), "run_config": RunConfig(group_id="other")},
        lambda: {"run_config": RunConfig(group_id="c1")},
        lambda: {"run_config": {"group_id": "c1"}},
    ],
    ids=["conversation", "session", "group", "dict"],
)
def test_the_conversation_id_is_on_every_step(traces, run, options):
    run(agent("lead", ask("ask_helper"), "done", tools=[as_tool(agent("helper", "ok"))]), **options())
    assert {span.attributes.get(CONVERSATION) for span in traces.steps} == {"c1"}


class Heard(agents.TracingProcessor):
    def __init__(self):
        self.spans = []

    def on_span_end(self, span):
        self.spans.append((span.span_data.type, span.error and span.error["message"]))

    on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None


@pytest.fixture
def sdk_tracing():
    """The SDK's tracing, switched on, into a list in place of its upload."""
    heard = Heard()
    agents.set_trace_processors([heard])
    agents.set_tracing_disabled(False)
    yield heard.spans
    agents.set_tracing_disabled(True)
    agents.set_trace_processors([])


def test_the_sdks_own_tracing_is_the_same_with_and_without_us(traces, run, sdk_tracing):
    def lead():
        return agent(
            "lead", call("broken"), call("transfer_to_b"), tools=[broken], handoffs=[agent("b", "ok")]
        )

    with agents.trace("chat", group_id="c1"):
        run(lead())
    assert traces.one("lead").attributes[CONVERSATION] == "c1"
    assert outcome(traces.one("broken")) == "error"
    with_us, sdk_tracing[:] = sdk_tracing[:], []
    truespan.uninstrument()
    run(lead())
    assert with_us == sdk_tracing != []


def test_a_run_that_switches_the_sdks_tracing_off_is_traced_and_it_stays_off(traces, run, sdk_tracing):
    run(agent("lead", call("broken"), "done", tools=[broken]), run_config=RunConfig(tracing_disabled=True))
    assert traces.tree() == ["run lead success", "  tool broken error"]
    assert sdk_tracing == []


@either_way
@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_an_exit_from_a_tool_cancels_all_above_it_before_the_loop_stops(traces, start, stop):
    @function_tool
    async def leave() -> str:
        raise stop(3)

    helper = as_tool(agent("helper", call("leave"), tools=[leave]))
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(start(agent("lead", ask("ask_helper"), tools=[helper]), "hi"))
    try:
        while not traces.all("leave"):
            with contextlib.suppress(stop):
                loop.run_until_complete(task)
        assert traces.tree() == [
            "run lead cancelled",
            "  tool ask_helper cancelled",
            "    delegation helper cancelled",
            "      tool leave cancelled",
        ]
        assert error_type(traces.one("lead")) == stop.__name__
    finally:
        while pending := asyncio.all_tasks(loop):
            for each in pending:
                each.cancel()
            with contextlib.suppress(stop):
                loop.run_until_complete(asyncio.wait(pending))
        loop.close()


def test_a_run_whose_loop_was_closed_under_it_is_unknown():
    result = script(
        """
        import asyncio, gc, truespan
        from agents import Agent, Runner
        from agents.testing import ModelStep, ScriptedModel
        truespan.configure()

        async def hang(_):
            loop.stop()
            await asyncio.Event().wait()

        loop = asyncio.new_event_loop()
        loop.create_task(Runner.run(Agent(name="lead", model=ScriptedModel([ModelStep.respond(hang)])), "hi"))
        loop.run_forever()
        loop.close()
        gc.collect()
        """,
        env={"OPENAI_AGENTS_DISABLE_TRACING": "1"},
    )
    assert "invoke_agent lead  unknown" in result.stderr
    assert "forced: shutdown" not in result.stderr


@pytest.mark.skipif(not hasattr(getattr(agents, "RunInputQueue", None), "steer"), reason="needs steering")
@either_way
def test_a_model_call_that_new_input_replaces_is_no_failure(traces, start):
    async def main():
        hang, queue = Hang(), agents.RunInputQueue()
        running = start(agent("lead", hang.turn, "done"), "hi", run_config=RunConfig(input_queue=queue))
        task = asyncio.ensure_future(running)
        await hang.wait()
        queue.steer("in French")
        await task

    asyncio.run(main())
    assert traces.tree() == ["run lead success", "  model ScriptedModel interrupted"]


@pytest.mark.skipif(not hasattr(ModelStep, "checkpoint_reason"), reason="needs checkpoints")
def test_a_run_that_its_model_pauses_at_a_checkpoint_is_interrupted(traces, run):
    with agents.trace("chat"):
        run(agent("lead", ModelStep(output=[assistant_message("So far")], checkpoint_reason="pause_turn")))
    assert traces.tree() == ["run chat interrupted", "  delegation lead interrupted"]
