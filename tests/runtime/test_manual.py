import asyncio
import contextvars
import gc
import threading
import weakref

import pytest
from opentelemetry import context, trace

import truespan
from truespan.runtime.tracker import live

from ..support.traces import outcome, wait_until


def leave_open(call):
    """Start a step as another task would, and return the function that ends it."""
    elsewhere = contextvars.copy_context()
    elsewhere.run(call.__enter__)
    return lambda: elsewhere.run(call.__exit__, None, None, None)


def test_a_handled_failure_does_not_climb(traces):
    with truespan.run("lead"), truespan.delegation("researcher"), truespan.tool("search") as call:
        call.fail("rate limit exceeded")

    assert traces.tree() == ["run lead success", "  delegation researcher success", "    tool search error"]
    assert traces.one("search").status.description == "rate limit exceeded"
    assert traces.one("lead").attributes["truespan.failed_steps"] == 1


def test_an_exception_passes_through_unchanged(traces):
    error = ValueError("no")
    with pytest.raises(ValueError) as raised, truespan.run("lead"), truespan.tool("search"):
        raise error

    assert raised.value is error
    assert traces.tree() == ["run lead error", "  tool search error"]


def test_decorators_serve_functions_and_coroutines_and_read_results(traces):
    @truespan.tool
    def lookup():
        return {"isError": True, "content": [{"type": "text", "text": "not found"}]}

    @truespan.delegation("researcher")
    async def research():
        return lookup()["isError"]

    async def main():
        async with truespan.run("lead", conversation_id="c1"):
            return await asyncio.gather(research(), research())

    assert asyncio.run(main()) == [True, True]
    assert (
        traces.tree()
        == ["run lead success"] + ["  delegation researcher success", "    tool lookup error"] * 2
    )
    assert {span.status.description for span in traces.all("lookup")} == {"not found"}
    assert {span.attributes["gen_ai.conversation.id"] for span in traces.spans} == {"c1"}


def test_a_generators_step_lasts_to_its_end_and_never_leaks_to_its_reader(traces):
    @truespan.run
    def lead():
        word = yield 1
        with truespan.tool(word):
            yield 2
        raise ValueError("late")

    stream = lead()
    assert (next(stream), stream.send("search")) == (1, 2)
    assert context.get_current() == {}
    with pytest.raises(ValueError, match="late"):
        next(stream)
    assert traces.tree() == ["run lead error", "  tool search success"]


def test_an_abandoned_async_generator_is_interrupted(traces):
    @truespan.run
    async def lead():
        with truespan.tool("search"):
            yield 1

    async def main():
        async for _ in lead():
            break

    asyncio.run(main())

    assert outcome(traces.one("lead")) == "interrupted"


@pytest.mark.parametrize(
    ("end", "child", "forced"),
    [
        (lambda run: run.fail("boom"), "error", "parent_failed"),
        (lambda run: run.interrupt(), "interrupted", "parent_ended"),
    ],
)
def test_open_steps_end_with_their_run_children_first(traces, end, child, forced):
    with truespan.run("lead") as run:
        with truespan.delegation("quick"):
            leave_open(truespan.tool("background"))
        end(run)

    assert [span.name.split()[1] for span in traces.spans] == ["quick", "background", "lead"]
    assert outcome(traces.one("background")) == child
    assert traces.one("background").attributes["truespan.forced_end"] == forced


def test_background_work_outlives_a_success_and_a_detached_delegation_a_failure(traces):
    with truespan.run("first"):
        ends = [leave_open(truespan.delegation("background"))]
    with truespan.run("second") as run:
        ends.append(leave_open(truespan.delegation("detached", detached=True)))
        run.fail("boom")
    assert len(traces.spans) == 2

    for end in ends:
        end()
    assert [outcome(span) for span in traces.spans[2:]] == ["success", "success"]


def test_a_cancelled_step_is_not_held_for_the_rest_of_a_run_that_goes_on(traces):
    with truespan.run("lead") as run:
        with pytest.raises(asyncio.CancelledError), truespan.tool("slow"):
            raise asyncio.CancelledError
        wait_until(lambda: traces.spans)
        run.fail("unrelated")

    assert traces.one("slow").status.description == "cancelled"


def test_a_run_that_goes_on_is_not_blamed_for_an_earlier_cancellation(traces):
    with truespan.run("lead") as run:
        with pytest.raises(asyncio.CancelledError), truespan.tool("slow"):
            raise asyncio.CancelledError
        with truespan.tool("next"):
            run.fail("unrelated")

    assert traces.one("slow").status.description == "cancelled"


def test_a_failed_request_span_ends_our_delegation_through_the_ledger(traces):
    with traces.tracer.start_as_current_span("GET /") as request:
        end = leave_open(truespan.delegation("researcher"))
        request.set_status(trace.StatusCode.ERROR, "worker timeout")
    end()

    assert traces.one("researcher").status.description == "worker timeout"
    assert len(traces.all("truespan.late_result")) == 1
    assert len(live.ledger) == 0


def test_a_trace_that_the_application_begins_is_its_own(traces):
    with truespan.run("lead") as run:
        with traces.tracer.start_as_current_span("job", context.Context()):
            end = leave_open(truespan.tool("work"))
        run.fail("boom")
    end()

    assert outcome(traces.one("work")) == "success"


def test_racing_ends_give_each_span_one_end(traces):
    for _ in range(200):
        with truespan.run("lead") as run:
            threads = [threading.Thread(target=leave_open(truespan.tool("work"))) for _ in range(3)]
            run.fail("boom")
            for thread in threads:
                thread.start()
        for thread in threads:
            thread.join()

    assert len(traces.tree()) == 800


def test_an_ended_step_keeps_nothing_of_the_application_alive(traces):
    class Secret(Exception):
        pass

    error = Secret()
    reference = weakref.ref(error)
    with truespan.run("lead") as run:
        straggler = leave_open(truespan.tool("work"))
        run.fail(error)
    del error
    gc.collect()

    assert reference() is None
    straggler()


def test_steps_work_with_no_sdk():
    with truespan.run("lead"), truespan.tool("search") as call:
        call.fail(None)
        assert len(live.ledger) == 2
    assert len(live.ledger) == 0
