"""Tests that run in A2A's environment. The server is in this process, so that they can set it up."""

import asyncio
import contextlib
import gc
import json
import os
import subprocess
import sys
import weakref

import httpx
import pytest
from a2a.client import ClientCallContext
from a2a.helpers import new_text_message
from a2a.types import GetTaskRequest
from opentelemetry import context as otel_context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind

import truespan
import truespan.a2a
from truespan.core import guard
from truespan.core.hooks import SUPPRESSED

from ..cast import ANSWER, DOWN
from ..plays._a2a_server import SECRET, Researcher, application
from ..plays.a2a import Caller

URL = "http://127.0.0.1"


@pytest.fixture(autouse=True)
def exported():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    truespan.instrument(provider)
    guard.strict = []
    yield exporter.get_finished_spans
    truespan.uninstrument()
    assert guard.strict == []


def play(scene, mode="sent", executor=None):
    async def main():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(application(URL, executor))) as http:
            return await scene(Caller(URL, mode, http))

    return asyncio.run(main())


def watched(text, **options):
    """The turn, and the task as the server keeps it."""

    async def scene(caller):
        with truespan.watch() as turn:
            await caller.ask(text)
        return turn, caller.task_id and await caller.client.get_task(GetTaskRequest(id=caller.task_id))

    return play(scene, **options)


def test_by_default_a_server_tells_its_caller_nothing():
    turn, task = watched("writer_fails complete")

    assert not task.metadata
    assert [(row.name, row.outcome) for row in turn.steps] == [("researcher", "success")]


def test_a_report_has_no_content_and_only_redacted_reasons():
    truespan.instrument(capture_content=True, redact=lambda text: text.replace("overloaded", "***"))
    truespan.a2a.send_reports()

    turn, task = watched("writer_fails writer_answers complete")

    report = task.metadata["truespan.report"]
    assert [step.get("reason") for step in json.loads(report)["steps"]] == ["model ***", None, None, None]
    assert not [text for text in (SECRET, "balance", "overloaded", "call-1", "output") if text in report]
    assert [row.name for row in turn.steps] == ["researcher", "writer", "search", "writer", "search"]


def test_reports_need_no_other_set_up():
    truespan.uninstrument()
    truespan.a2a.send_reports()

    async def scene(caller):
        await caller.ask("writer_fails complete")
        return await caller.client.get_task(GetTaskRequest(id=caller.task_id))

    assert "model overloaded" in play(scene).metadata["truespan.report"]


@pytest.mark.parametrize("report", ["{", 7, {"format": "truespan.report", "version": 1, "steps": [3]}])
def test_a_damaged_report_leaves_the_outcome_to_the_task(report):
    class Damaging(Researcher):
        async def execute(self, context, queue):
            message = new_text_message(ANSWER)
            message.metadata["truespan.report"] = report
            await queue.enqueue_event(message)

    turn, _ = watched("", executor=Damaging())

    assert [row.outcome for row in turn.steps] == ["success"]


@pytest.mark.parametrize("mode", ["sent", "streamed", "polled"])
@pytest.mark.parametrize("capture", [True, False])
def test_the_question_and_the_answer_are_kept_only_by_opt_in(exported, mode, capture):
    truespan.instrument(capture_content=capture)

    watched("complete", mode=mode)

    assert {span.kind for span in exported()} == {SpanKind.CLIENT, SpanKind.INTERNAL}
    for span in exported():
        content = span.attributes.get("input.value"), span.attributes.get("output.value")
        assert content == (("complete", ANSWER) if capture else (None, None))


@pytest.mark.parametrize("in_runs", [True, False])
def test_a_background_task_gives_a_notice_only_in_the_turn_that_learns_of_its_failure(exported, in_runs):
    async def scene(caller):
        notices = []
        for act in (lambda: caller.launch("fail"), caller.wait, caller.poll):
            with truespan.watch() as turn, truespan.run("lead") if in_runs else contextlib.nullcontext():
                await act()
            notices.append(turn.annotate(""))
        return notices

    launched, learnt, later = play(scene, "polled")

    assert (launched, later) == ("", "")
    assert DOWN in learnt
    delegations = [span.attributes for span in exported() if span.kind is SpanKind.CLIENT]
    assert [(each["truespan.outcome"], each.get("truespan.detached")) for each in delegations] == [
        ("unknown", True),
        ("error", None),
    ]


def test_a_reader_that_breaks_off_and_answers_at_once_gets_no_notice():
    async def scene(caller):
        with truespan.watch() as turn:
            async for _ in caller.send("complete"):
                break
            return turn.annotate(ANSWER), turn.steps[0].outcome

    assert play(scene, "streamed") == (ANSWER, "interrupted")


def test_a_poll_that_finds_the_answer_makes_good_a_lost_stream():
    class Late(Researcher):
        async def obey(self, order, updater):
            self.updater = updater

    async def scene(caller):
        with truespan.watch() as turn:
            await caller.ask("later")
            lost = turn.annotate("")
            await executor.updater.complete()
            await caller.wait()
        return lost, turn.annotate("")

    lost, found = play(scene, "streamed", executor := Late())

    assert "not known whether researcher finished" in lost
    assert found == ""


def test_the_callers_own_call_context_is_sent_and_not_changed():
    class Echo(Researcher):
        async def execute(self, context, queue):
            headers.update(context.call_context.state["headers"])
            await queue.enqueue_event(new_text_message(ANSWER))

    headers, context = {}, ClientCallContext(service_parameters={"X-Tenant": "acme"})

    play(lambda caller: caller.launch("", context), executor=Echo())

    assert {"x-tenant", "traceparent"} <= headers.keys()
    assert context.service_parameters == {"X-Tenant": "acme"}


def test_a_suppressed_task_has_no_span(exported):
    async def scene(caller):
        otel_context.attach(otel_context.set_value(SUPPRESSED, True))
        await caller.ask("fail")

    play(scene)

    assert exported() == ()


@pytest.mark.parametrize("mode", ["streamed", "polled"])
def test_a_remembered_task_does_not_keep_its_turn(mode):
    turn, _ = watched("complete", mode=mode)
    rows = weakref.ref(turn._store)

    del turn
    gc.collect()

    assert rows() is None


def test_the_server_is_traced_if_reports_are_asked_for_before_the_sdk_is_imported():
    source = """
import truespan.a2a
truespan.a2a.send_reports()
from a2a.server.request_handlers import DefaultRequestHandler
print(hasattr(DefaultRequestHandler._setup_active_task, "__wrapped__"))
"""
    assert subprocess.check_output([sys.executable, "-c", source]) == b"True\n"


def test_the_older_tracing_stays_on_for_who_asks_for_it():
    source = (
        "import truespan; truespan.instrument(); import a2a.utils.telemetry as t; print(t.trace.__name__)"
    )
    asked = os.environ | {"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "true"}

    assert subprocess.check_output([sys.executable, "-c", source], env=asked) == b"opentelemetry.trace\n"


@pytest.mark.parametrize("mode", ["sent", "streamed", "polled"])
def test_a_reply_links_to_the_pause_on_each_side(exported, mode):
    async def scene(caller):
        await caller.ask("ask")
        await caller.ask("complete")

    play(scene, mode)

    for kind in ("delegation", "run"):
        paused, resumed = (span for span in exported() if span.attributes["truespan.kind"] == kind)
        assert [link.context.span_id for link in resumed.links] == [paused.context.span_id]
        assert not paused.links
