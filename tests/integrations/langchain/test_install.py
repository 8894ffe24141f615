"""Global installation, the plain handler, and the patches."""

import functools
import importlib
import inspect

import pytest

import truespan
from truespan.integrations.langchain.patches import PATCHES
from truespan.langchain import CallbackHandler
from truespan.runtime.tracker import live

from ...scenarios import SCENARIOS, cast
from ...scenarios.playing import ASYNC, QUESTION, SYNC, Run

MOVED_OR_NEW = ("chains.base", "agents.agent", "pregel.loop", "astream_events", "_arun_with_timeout")
SUCCESS = ["run researcher success", "  tool search success"]


def patched_functions():
    for patch in PATCHES.patches:
        *classes, name = patch.name.split(".")
        try:
            yield vars(functools.reduce(getattr, classes, importlib.import_module(patch.module)))[name]
        except (ModuleNotFoundError, KeyError):  # these have moved between versions, or are new
            assert any(word in f"{patch.module}.{name}" for word in MOVED_OR_NEW)


@pytest.fixture
def not_global(traces):
    truespan.uninstrument()
    live.writer.use(traces.provider)
    yield traces
    PATCHES.undo()


def test_every_patch_finds_its_target_keeps_its_shape_and_is_undone(not_global, caplog):
    originals = list(patched_functions())

    truespan.instrument(not_global.provider)
    truespan.instrument(not_global.provider)
    for original, patched in zip(originals, patched_functions(), strict=True):
        assert patched.__wrapped__ is original
        for test in (inspect.isasyncgenfunction, inspect.isgeneratorfunction, inspect.iscoroutinefunction):
            assert test(patched) == test(original)
    assert "cannot see" not in caplog.text

    truespan.uninstrument()
    assert list(patched_functions()) == originals


@pytest.mark.parametrize("name", ["agent_as_a_subgraph", "unknown_tool", "interrupt_and_resume"])
def test_callbacks_alone_give_the_same_tree(traces, name):
    PATCHES.undo()
    SCENARIOS[name].play("invoke", traces.tracer)

    assert traces.tree() == SCENARIOS[name].tree


def test_nothing_is_traced_after_uninstrument(not_global):
    cast.researcher().invoke(QUESTION)

    assert not not_global.spans


@pytest.mark.parametrize("mode", SYNC + ASYNC)
def test_the_plain_handler_traces_only_the_runs_it_is_given(not_global, mode):
    Run(mode)(cast.researcher(), config={"callbacks": [CallbackHandler()]})
    Run(mode)(cast.researcher())

    assert not_global.tree() == SUCCESS


def test_handlers_beside_the_global_one_double_nothing(traces):
    cast.researcher().invoke(QUESTION, {"callbacks": [CallbackHandler(), CallbackHandler()]})

    assert traces.tree() == SUCCESS
    assert len(traces.spans) == 4
