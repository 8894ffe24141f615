"""What a scenario is, and the six ways to run one."""

import asyncio
import importlib.util
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field

SYNC = ("invoke", "stream", "batch")
ASYNC = ("ainvoke", "astream", "astream_events")
QUESTION = {"messages": [{"role": "user", "content": "How is Acme doing?"}]}

SCENARIOS = {}


class Run:
    """Runs a graph to its end in one mode."""

    def __init__(self, mode, tracer=None, callbacks=None):
        self.mode = mode
        self.tracer = tracer
        self._config = {"callbacks": callbacks} if callbacks else {}

    def __call__(self, graph, input=QUESTION, config=None, *, raises=(), cancel_when=None, then=None):
        """A timeout strikes once the event `cancel_when` is set. `then` comes before the loop closes."""
        # An instrumentation that breaks a middleware's jump would otherwise loop for minutes.
        config = {"recursion_limit": 120, **self._config, **(config or {})}
        try:
            if self.mode in ASYNC:
                asyncio.run(self._run_async(graph, input, config, cancel_when, then))
            elif self.mode == "invoke":
                graph.invoke(input, config)
            elif self.mode == "batch":
                graph.batch([input], config)
            else:
                list(graph.stream(input, config))
        except raises:
            return
        assert not raises, f"expected {raises}"

    def stream(self, graph, input, config=None):
        config = config or self._config
        if self.mode == "astream_events":
            return graph.astream_events(input, config, version="v2")
        return getattr(graph, self.mode)(input, config)

    async def _run_async(self, graph, input, config, cancel_when, then):
        async def read():
            if self.mode == "ainvoke":
                await graph.ainvoke(input, config)
            else:
                async for _ in self.stream(graph, input, config):
                    pass

        try:
            if cancel_when is None:
                return await read()
            task = asyncio.ensure_future(read())
            await until(lambda: cancel_when.is_set() or task.done())
            await asyncio.wait_for(task, 0.001)
        finally:
            if then:
                then()


async def until(condition):
    for _ in range(6000):
        if condition():
            return
        await asyncio.sleep(0.005)
    raise AssertionError("timed out")


@dataclass
class Scenario:
    name: str
    group: str
    function: Callable
    # Each step as `kind name outcome`, indented under its parent. Model calls that succeed are left out.
    tree: list
    # For a step's name: a part of the reason of each failed span with that name.
    reasons: dict = field(default_factory=dict)
    # For a step's name: the `error.type` of each failed span with that name.
    types: dict = field(default_factory=dict)
    # The tree leaves nodes out. These are the names of the node spans that end as `error`.
    failed_nodes: list = field(default_factory=list)
    modes: tuple = SYNC + ASYNC
    needs: tuple = ()

    @property
    def is_available(self):
        return all(importlib.util.find_spec(package) for package in self.needs)

    def play(self, mode, tracer, callbacks=None):
        self.function(Run(mode, tracer, callbacks))


def scenario(tree, **options):
    def register(function):
        group = function.__module__.rpartition(".")[2]
        lines = textwrap.dedent(tree).strip().splitlines()
        SCENARIOS[function.__name__] = Scenario(function.__name__, group, function, lines, **options)
        return function

    return register
