"""What truespan costs as a process grows: plain spans, many open runs, very many runs, concurrent runs."""

import asyncio
import contextvars
import gc
import json
import resource
import statistics
import sys
import time

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import truespan
from tests.scenarios import cast, crowd
from tests.scenarios.playing import QUESTION
from tests.support.traces import Traces

from .peers.cost import Sink
from .peers.forking import in_fork
from .peers.timing import figure
from .usage import peak_megabytes

_OTHER_RUNS = 10_000
_CONCURRENT_RUNS = 1000


def _provider(wrap=lambda processor: processor):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(wrap(BatchSpanProcessor(Sink(), max_queue_size=100_000)))
    return provider


def _cpu(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def _plain_spans(provider):
    tracer = provider.get_tracer("application")
    attributes = {f"key{number}": "value" for number in range(5)}
    for _ in range(100):
        with tracer.start_as_current_span("request", attributes=attributes):
            for _ in range(4):
                with tracer.start_as_current_span("query", attributes=attributes):
                    pass
    provider.force_flush()


def processor_overhead(rounds):
    """The share that the processor adds to spans that have nothing to do with agents."""
    stock, ours = _provider(), _provider(truespan.DelegationSpanProcessor)
    gc.freeze()
    return statistics.median(_cpu(_plain_spans, ours) / _cpu(_plain_spans, stock) for _ in range(rounds)) - 1


def _open_run(tools):
    """A run with open tools, in a context of its own. Returns what makes it fail."""
    context, run = contextvars.copy_context(), truespan.run("lead")
    context.run(run.__enter__)
    steps = [truespan.tool("search") for _ in range(tools)]
    for step in steps:
        context.run(contextvars.copy_context).run(step.__enter__)
    error = RuntimeError("failed")
    return lambda: (context.run(run.__exit__, RuntimeError, error, None), steps)


def end_of_run(rounds):
    """The cost of failing a run: among many others to alone, and with 100 open tools to 10."""
    provider = _provider()
    truespan.instrument(provider)
    gc.disable()

    def cost(tools):
        provider.force_flush()
        return statistics.median(_cpu(_open_run(tools)) for _ in range(rounds))

    cost(10)
    alone = cost(10)
    others = [_open_run(1) for _ in range(_OTHER_RUNS)]
    crowded = cost(10)
    return crowded / alone, cost(100) / crowded, len(others)


def memory(runs):
    """Peak memory and live objects after a fifth of the runs, and after all."""
    provider = _provider()
    truespan.instrument(provider)
    search, reached = cast.search(), []

    async def hang():
        reached.pop().set()
        await asyncio.Event().wait()

    def graph_of(tool):
        async def work(state):
            await tool.ainvoke({})

        return cast.graph("lead", [("work", work)])

    finishing, hanging = graph_of(search), graph_of(cast.make_tool("crawl", lambda: None, hang))

    async def run(number):
        if number % 20 == 0:  # cancelled in its tool
            reached.append(event := asyncio.Event())
            task = asyncio.ensure_future(hanging.ainvoke({"messages": []}))
            await event.wait()
            task.cancel()
            await asyncio.wait([task])
        elif number % 20 == 10:  # its reader walks away
            await anext(finishing.astream(QUESTION, stream_mode="values"))
        else:
            await finishing.ainvoke({"messages": []})

    async def reading_after(count):
        for number in range(count):
            await run(number)
        await asyncio.sleep(1)
        provider.force_flush()
        gc.collect()
        return peak_megabytes(resource.getrusage(resource.RUSAGE_SELF)), len(gc.get_objects())

    async def readings():
        return await reading_after(runs // 5), await reading_after(runs - runs // 5)

    return asyncio.run(readings())


def right_trees(on_threads, runs):
    traces = Traces()
    truespan.instrument(traces.provider)
    crowd.play(runs, on_threads)
    return crowd.count_right(traces.spans)


def timed_rows(quick):
    rounds, forks = (5, 2) if quick else (150, 12)
    # Processes differ more than their rounds do.
    share = figure([in_fork(processor_overhead, rounds // 5) for _ in range(forks)])
    rows = [["CPU that the processor adds to a plain span", f"{share:.1%}"]]
    crowded, tenfold, others = in_fork(end_of_run, rounds)
    rows.append([f"Ending a run among {others:,} open ones, to ending it alone", f"{crowded:.2f}"])
    rows.append(["Ending a run with 100 open tools, to one with 10", f"{tenfold:.1f}"])
    return rows


def untimed_rows(quick):
    """The rows that other work on the machine cannot change, and whether every tree was right."""
    runs, crowd_size = (1000, 50) if quick else (50_000, _CONCURRENT_RUNS)
    rows = []
    early, late = in_fork(memory, runs)
    span = f"after {runs // 5:,} and {runs:,} runs"
    rows.append([f"Peak memory {span}, MB", f"{early[0]:.1f} and {late[0]:.1f}"])
    rows.append([f"Live objects {span}", f"{early[1]:,} and {late[1]:,}"])
    right = {on: in_fork(right_trees, on == "threads", crowd_size) for on in ("tasks", "threads")}
    rows += [[f"Right trees of {crowd_size:,} runs at once, on {on}", n] for on, n in right.items()]
    return rows, set(right.values()) == {crowd_size}


if __name__ == "__main__":
    print(json.dumps(untimed_rows(quick="--quick" in sys.argv)))
