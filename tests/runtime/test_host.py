"""The application's values, hooks and memory are as they would be without us."""

import asyncio
import concurrent.futures
import gc
import json
import tracemalloc

import pytest
from opentelemetry import context

import truespan
from truespan.core.steps import Step

from ..support.traces import outcome

SIZE = "truespan.output.size"


class Hostile:
    touched = ()

    def touch(self, *args):
        Hostile.touched += (args,)
        raise RuntimeError("its own code ran")

    __str__ = __repr__ = __eq__ = __bool__ = __len__ = __iter__ = __getattr__ = touch
    __class__ = type = content = property(touch)
    __hash__ = None


class HostileList(list):
    __iter__ = __len__ = __getitem__ = __repr__ = Hostile.touch


@pytest.mark.parametrize(
    "make",
    [
        Hostile,
        lambda: [Hostile()],
        lambda: {"type": Hostile(), "isError": Hostile()},
        lambda: HostileList([Hostile()]),
    ],
)
def test_with_capture_off_none_of_a_results_code_runs(traces, make):
    Hostile.touched, value = (), make()

    assert truespan.tool("query")(lambda: value)() is value

    assert Hostile.touched == ()
    assert outcome(traces.one("query")) == "success" and SIZE not in traces.one("query").attributes


def test_plain_data_is_measured_as_its_json(traces):
    value = {"rows": [1, 2.5, None, "é\n"], 3: (True,)}
    truespan.tool("query")(lambda: value)()

    assert traces.one("query").attributes[SIZE] == len(json.dumps(value, ensure_ascii=False))


@pytest.mark.parametrize("capture", [False, True])
@pytest.mark.parametrize(
    "make", [lambda: {"blob": "x" * 30_000_000}, lambda: [[0] * 1000] * 20_000, lambda: b"x" * 30_000_000]
)
def test_a_huge_result_costs_little_memory(traces, capture, make):
    truespan.instrument(traces.provider, capture_content=capture)
    value = make()
    tracemalloc.start()
    truespan.tool("dump")(lambda: value)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 8_000_000 and outcome(traces.one("dump")) == "success"
    assert traces.one("dump").attributes.get("gen_ai.tool.call.result", "…").endswith("…")


def test_work_inside_a_hook_is_not_traced(traces):
    scrub = truespan.tool("scrub")(lambda text: "clean")
    truespan.instrument(
        traces.provider, capture_content=True, redact=scrub, classify=lambda *_: scrub("") and None
    )
    with truespan.watch(lambda step: scrub("")) as turn:
        truespan.tool("search")(lambda: "secret")()

    assert traces.tree() == ["tool search success"] and len(turn.steps) == 1


@pytest.mark.parametrize("option", ["redact", "classify"])
def test_an_async_hook_is_warned_of_at_set_up(traces, caplog, option):
    async def hook(*args):
        return "clean"

    truespan.instrument(traces.provider, capture_content=True, **{option: hook})
    assert f"{option} is an async def function" in caplog.text
    truespan.tool("search")(lambda: "secret")()
    assert outcome(traces.one("search")) == "success"


def test_suppress_instrumentation_is_honoured(traces):
    token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
    with truespan.run("lead"), truespan.tool("search"):
        pass
    context.detach(token)

    assert not traces.spans


@pytest.mark.parametrize("watched", [False, True])
def test_a_job_that_schedules_its_next_run_keeps_no_ended_step(traces, watched):
    async def poll(left, done):
        with truespan.watch() if watched else truespan.tool("fetch"), truespan.run("poll"):
            if left:
                tasks.append(asyncio.create_task(poll(left - 1, done)))
                del tasks[:-1]
            else:
                gc.collect()
                done.set_result(
                    sum(issubclass(type(each), (Step, truespan.Turn)) for each in gc.get_objects())
                )

    async def main():
        await poll(500, done := asyncio.get_running_loop().create_future())
        return await done

    tasks = []
    gc.collect()
    before = sum(issubclass(type(each), (Step, truespan.Turn)) for each in gc.get_objects())
    assert asyncio.run(main()) - before < 20


class Awaitable:
    size = 3

    def __await__(self):
        return fail().__await__()


async def fail():
    await asyncio.sleep(0)
    raise OSError("down")


@pytest.mark.parametrize("make", [fail, Awaitable, lambda: asyncio.ensure_future(fail())])
def test_a_callable_that_returns_an_awaitable_ends_when_that_does(traces, make):
    async def main():
        made = []
        result = truespan.tool("fetch")(lambda: made.append(make()) or made[0])()
        assert not traces.spans and isinstance(result, type(made[0]))
        assert result is made[0] or not asyncio.isfuture(result)
        with pytest.raises(OSError):
            await result

    asyncio.run(main())
    assert traces.tree() == ["tool fetch error"]


def test_a_returned_future_stays_the_same_object_and_ends_its_step(traces):
    future = concurrent.futures.Future()
    assert truespan.tool("fetch")(lambda: future)() is future
    future.set_result("rows")

    assert traces.one("fetch").attributes[SIZE] == 4


def test_an_awaitable_that_is_never_awaited_is_unknown(traces):
    truespan.tool("fetch")(lambda: fail())().close()
    gc.collect()

    assert traces.tree() == ["tool fetch unknown"]


def in_trio():
    trio = pytest.importorskip("trio")

    async def main():
        with trio.move_on_after(0.01), truespan.run("lead"):
            await trio.sleep_forever()

    trio.run(main)


def in_anyio():
    anyio = pytest.importorskip("anyio")

    async def main():
        with anyio.move_on_after(0.01), truespan.run("lead"):
            await anyio.sleep_forever()

    anyio.run(main)


def killed_greenlet():
    gevent = pytest.importorskip("gevent")
    greenlet = gevent.spawn(truespan.run("lead")(lambda: gevent.sleep(30)))
    gevent.sleep(0)
    greenlet.kill()


def gevent_timeout():
    gevent = pytest.importorskip("gevent")
    with gevent.Timeout(0.01, False), truespan.run("lead"):
        gevent.sleep(30)


@pytest.mark.parametrize("cancel", [in_trio, in_anyio, killed_greenlet, gevent_timeout])
def test_each_runtimes_cancellation_is_cancelled_with_a_reason_for_people(traces, cancel):
    cancel()

    assert traces.tree() == ["run lead cancelled"]
    assert traces.one("lead").status.description.startswith(("cancelled", "timed out"))
    assert "scope" not in traces.one("lead").events[0].attributes["exception.message"]
