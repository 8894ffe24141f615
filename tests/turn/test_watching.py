import asyncio
import contextlib
import contextvars
import dataclasses
import gc
import importlib.util
import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import NoOpTracer

import truespan
from truespan import Finished, Started
from truespan.core.outcomes import ForcedEnd, lost
from truespan.runtime.tracker import live

from ..scenarios import SCENARIOS
from ..support.processes import ROOT, script
from ..support.traces import Traces
from .support import QUESTION, ask, fail, failure_notice, lead, notices, outcomes, succeed

FAILED_HAND_OFF = ["run lead success", "tool ask_researcher error", "delegation researcher error"]


def test_watch_alone_sees_an_agent_with_no_warning_and_traces_nothing_outside():
    pytest.importorskip("langchain")
    result = script(
        """
        from opentelemetry import trace
        import truespan
        from tests.support.traces import Traces
        from tests.turn.support import QUESTION, ask, lead, outcomes

        agent = lead(ask("bad"), "Fine.")
        with truespan.watch() as turn:
            agent.invoke(QUESTION)
        traces = Traces()
        trace.set_tracer_provider(traces.provider)
        agent.invoke(QUESTION)
        print(outcomes(turn), len(traces.spans))
        """,
        cwd=ROOT,
    )
    assert (result.stdout, result.stderr) == (f"{FAILED_HAND_OFF} 0\n", "")


@pytest.mark.parametrize(
    "name", ["timeout", "failing_sibling", "failed_delegation_is_caught", "interrupt_inside_a_delegation"]
)
def test_watch_alone_has_the_outcomes_that_the_spans_would_have(name):
    scenario = SCENARIOS[name]
    with truespan.watch() as turn:
        scenario.play(scenario.modes[0], NoOpTracer())
    expected = [" ".join(line.split()[:3]) for line in scenario.tree]
    assert sorted(outcomes(turn)) == sorted(
        expected + [f"node {node} error" for node in scenario.failed_nodes]
    )


def test_watch_alone_sees_an_openai_agents_run():
    if importlib.util.find_spec("agents") is None:
        pytest.skip("needs openai-agents")
    result = script(
        """
        import runpy, agents, truespan
        truespan.configure = lambda *args, **kwargs: None
        with truespan.watch() as turn:
            runpy.run_path("examples/openai_agents_team.py", run_name="__main__")
        print(turn.annotate(""))
        """,
        cwd=ROOT,
    )
    assert result.stdout.splitlines()[-1] == failure_notice(reason="the model is overloaded")


def test_a_plain_worker_loads_no_framework_and_a_late_import_is_watched():
    result = script(
        """
        import sys, truespan
        with truespan.watch() as turn:
            print("langchain_core" in sys.modules)
            from langchain_core.language_models import FakeListChatModel
            FakeListChatModel(responses=["Fine."]).invoke("Go")
        print(*(step.kind for step in turn.steps))
        """
    )
    assert (result.stdout, result.stderr) == ("False\nmodel\n", "")


def test_a_turn_does_not_depend_on_sampling():
    traces = Traces(sampler=ALWAYS_OFF)
    truespan.instrument(traces.provider)
    with truespan.watch() as turn:
        lead(ask("bad"), "Fine.").invoke(QUESTION)
    assert outcomes(turn) == FAILED_HAND_OFF and not traces.spans


def test_concurrent_turns_never_see_each_others_steps():
    agents = [lead(ask(topic), "Fine.") for topic in ("bad", "good")]

    def on_a_thread(number):
        with truespan.watch() as turn:
            agents[number % 2].invoke(QUESTION)
        return turn

    async def in_a_task(number):
        async with truespan.watch() as turn:
            await agents[number % 2].ainvoke(QUESTION)
        return turn

    async def in_tasks():
        return await asyncio.gather(*map(in_a_task, range(8)))

    with ThreadPoolExecutor(8) as pool:
        turns = [*pool.map(on_a_thread, range(8)), *asyncio.run(in_tasks())]
    assert [notices(turn) for turn in turns] == [[failure_notice()], []] * 8
    assert {len(turn.steps) for turn in turns} == {6}


def test_an_outer_turn_sees_an_inner_turns_steps_and_nothing_is_seen_after_the_block():
    with truespan.watch() as outer, truespan.run("lead"), truespan.watch() as inner:
        succeed("writer")
    succeed("later")
    assert [(step.name, step.parent_id) for step in inner.steps] == [("writer", None)]
    assert [step.name for step in outer.steps] == ["lead", "writer"]


def test_each_step_is_delivered_as_it_starts_and_ends_and_the_failure_shows_at_once():
    seen = []
    with (
        truespan.watch(lambda step: seen.append((step.label, turn.has_failure))) as turn,
        truespan.run("lead"),
    ):
        with truespan.tool("lookup") as lookup:
            lookup.set_output("Acme")
        fail("researcher")
    assert seen == [
        ("lead is working", False),
        ("lookup is running", False),
        ("lookup finished", False),
        ("researcher is working", False),
        ("researcher could not finish", True),
        ("lead finished", True),
    ]
    run, lookup, _ = turn.steps
    assert (lookup.parent_id, lookup.output_size, lookup.output) == (run.id, 4, None)
    assert 0 <= lookup.duration <= run.duration
    assert json.loads(json.dumps(dataclasses.asdict(lookup)))["outcome"] == "success"


def test_a_forced_end_is_delivered_while_its_thread_still_works_and_a_late_success_changes_nothing():
    started, release, seen = threading.Event(), threading.Event(), []

    def work():
        with truespan.delegation("researcher"):
            started.set()
            release.wait()

    with truespan.watch(seen.append) as turn, contextlib.suppress(OSError), truespan.run("lead"):
        thread = threading.Thread(target=contextvars.copy_context().run, args=(work,))
        thread.start()
        started.wait()
        raise OSError("disk full")
    before_release = [(step.name, step.outcome, step.forced_end) for step in seen[2:]]
    release.set()
    thread.join()
    assert before_release == [("researcher", "error", "parent_failed"), ("lead", "error", None)]
    assert notices(turn) == [failure_notice(reason="disk full")]


@pytest.mark.parametrize(
    ("capture", "name", "input", "label"),
    [
        (True, "web_search", {"query": "acme\nsales"}, "Search failed acme sales"),
        (True, "searchDocs", "key sk-123", "Search failed key ***"),
        (True, "search", {"query": "x" * 9000}, "Search failed"),
        (False, "web_search", {"query": "acme sales"}, "Search failed"),
        (True, "research", {"query": "acme"}, "research failed"),
        (True, "{name}", None, "{name} failed"),
    ],
)
def test_labels_have_an_error_voice_and_content_needs_capture(traces, capture, name, input, label):
    truespan.instrument(capture_content=capture, redact=lambda text: text.replace("sk-123", "***"))
    with truespan.watch() as turn, truespan.tool(name, input=input) as step:
        step.set_output("no hits")
        step.fail("down")
    assert (turn.steps[0].label, turn.steps[0].output) == (label, "no hits" if capture else None)


def test_an_on_change_that_raises_costs_neither_the_run_nor_a_step(caplog):
    with truespan.watch(lambda step: 1 / 0) as turn:
        fail("researcher")
    assert outcomes(turn) == ["delegation researcher error"] and "on_change raised" in caplog.text


def test_a_failure_that_has_no_step_adds_one():
    with pytest.raises(KeyError), truespan.watch() as turn:
        raise KeyError("thread")
    assert [(step.label, step.reason) for step in turn.steps] == [("This turn could not finish", "'thread'")]
    with truespan.watch() as turn, truespan.Recorder() as recorder:
        recorder.record(Finished("never started", "error", reason="boom"))
    assert [step.reason for step in turn.steps if step.failed] == ["boom"]


def test_a_real_result_replaces_unknown():
    step = truespan.delegation("researcher")
    with truespan.watch() as turn, step:
        live.close(lost(ForcedEnd.SHUTDOWN))
        assert outcomes(turn) == ["delegation researcher unknown"]
        step.fail("boom")
    assert outcomes(turn) == ["delegation researcher error"]


def test_a_reader_gets_every_change_from_any_thread_until_the_block_ends():
    async def main():
        async def read():
            async for step in turn:
                labels.append(step.label)
                heard.set()

        labels, heard = [], asyncio.Event()
        async with truespan.watch() as turn:
            await asyncio.to_thread(fail, "researcher")
            reader = asyncio.create_task(read())
            await heard.wait()
            await asyncio.to_thread(succeed, "writer")
        await reader
        return labels

    assert asyncio.run(main()) == [
        "researcher is working",
        "researcher could not finish",
        "writer is working",
        "writer finished",
    ]


def test_reading_inside_the_block_ends_when_the_run_does():
    async def main():
        async with truespan.watch() as turn:
            task = asyncio.create_task(lead(ask("bad"), "Fine.").ainvoke(QUESTION))
            changes = [step async for step in turn]
            await task
        return changes

    changes = asyncio.run(main())
    assert len(changes) == 12 and changes[-1].label == "lead finished"


def test_a_held_cancellation_is_delivered_once_and_before_the_block_ends():
    seen = []
    with truespan.run("lead"):
        with (
            truespan.watch(seen.append),
            contextlib.suppress(KeyboardInterrupt),
            truespan.delegation("writer"),
        ):
            raise KeyboardInterrupt
        assert [step.outcome for step in seen] == [None, "cancelled"]
    assert len(seen) == 2


def test_background_work_goes_on_reporting_after_the_block():
    with truespan.Recorder() as recorder:
        with truespan.watch() as turn:
            recorder.record(Started(1, "delegation", "indexer"))
        assert turn.steps[0].outcome is None
        recorder.record(Finished(1, "error", reason="boom"))
    assert turn.has_failure


def test_nothing_keeps_a_turn_once_the_application_lets_go():
    def on_change(step):
        pass

    with truespan.watch(on_change):
        lead(ask("bad"), "Fine.").invoke(QUESTION)
    reference = weakref.ref(on_change)
    del on_change
    gc.collect()
    assert reference() is None


def test_misuse_is_refused_with_its_fix():
    async def on_change(step):
        pass

    with pytest.raises(TypeError, match="async for step in turn"):
        truespan.watch(on_change)
    with pytest.raises(TypeError, match="carrier must be a mapping"):
        truespan.watch(carrier="00-abc")
    with truespan.watch() as turn, pytest.raises(RuntimeError, match="once for each turn"), turn:
        pass
