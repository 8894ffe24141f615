"""Each observed span goes out once, redacted, whatever races its end or cuts its wait short."""

import asyncio
import contextlib
import gc
import signal
import threading

import pytest
from opentelemetry import trace
from opentelemetry.trace import StatusCode

import truespan
from truespan.core.outcomes import INTERRUPTED, SUCCESS, Kind
from truespan.repair import observed, open_spans
from truespan.runtime import ambient
from truespan.runtime.step import TrackedStep
from truespan.runtime.tracker import live

from ..setup.apps import NO_TIMER, run
from ..support.processes import spans_in_file
from ..support.traces import outcome
from .test_observed import Library, library

AGENT, TOOL = ({"gen_ai.operation.name": name} for name in ("invoke_agent", "execute_tool"))
HOLDS_A_SPAN = """
from truespan.repair import observed
observed._HOLD_SECONDS = 600
truespan.configure(output="out.jsonl", journal="j")
def span(operation):
    return tracer.start_as_current_span(f"{operation} lead", attributes={"gen_ai.operation.name": operation})
with span("invoke_workflow"):
    with span("invoke_agent"):
        pass
"""


def hide(text):
    return text.replace("hunter2", "***")


def under(lib, parent, name, attributes=None):
    return lib.tracer.start_span(name, trace.set_span_in_context(parent), attributes=attributes)


def fail(span):
    span.set_status(StatusCode.ERROR, "down")
    span.end()


def test_a_flush_exports_the_spans_that_are_held():
    lib = library(wraps=True)
    with lib.span("invoke_workflow", "lead"):
        with lib.agent("lead"), contextlib.suppress(asyncio.CancelledError), lib.tool("crawl"):
            raise asyncio.CancelledError
        assert truespan.flush()
        assert {span.name: outcome(span) for span in lib.spans} == {
            "execute_tool crawl": "cancelled",
            "invoke_agent lead": "success",
        }

    assert len(lib.spans) == 3


def test_a_held_span_did_not_die_with_its_process(tmp_path):
    run(HOLDS_A_SPAN + "    import gc; gc.collect(); die()", tmp_path, check=-signal.SIGKILL, env=NO_TIMER)
    run("truespan.configure(output='out.jsonl', journal='j'); truespan.flush(60)", tmp_path)

    spans = spans_in_file(tmp_path / "out.jsonl")
    assert sorted((each["name"], each["attributes"].get("truespan.outcome")) for each in spans)[:2] == [
        ("invoke_agent lead", "success"),
        ("invoke_workflow lead", "error"),
    ]


def test_a_forked_child_leaves_held_spans_to_its_parent(tmp_path):
    run(HOLDS_A_SPAN + "    if not os.fork():\n        sys.exit()\n    os.wait()", tmp_path)

    names = sorted(each["name"] for each in spans_in_file(tmp_path / "out.jsonl"))
    assert names == ["invoke_agent lead", "invoke_workflow lead"]


def test_an_end_that_overtakes_a_forced_end_is_redacted_and_agrees_with_its_step(monkeypatch):
    lib = library(wraps=True, redact=hide)
    agent = lib.tracer.start_span("invoke_agent lead", attributes=AGENT)
    tool = under(lib, agent, "execute_tool log_in", {**TOOL, "input.value": "hunter2"})
    copy_of = observed.copy_of
    monkeypatch.setattr(observed, "copy_of", lambda span, **changes: tool.end() or copy_of(span, **changes))
    fail(agent)

    assert lib.tree() == ["run lead error", "  tool log_in error"]
    assert "hunter2" not in lib.one("log_in").to_json()


def test_a_span_that_started_before_the_processor_was_added_is_redacted():
    lib = Library()
    with lib.tool("log_in", password="hunter2"):
        truespan.instrument(lib.provider, redact=hide)

    assert lib.one("log_in").attributes["password"] == "***"


@pytest.mark.parametrize("uninstruments", [False, True])
def test_a_late_result_is_redacted_or_left_out(uninstruments):
    lib = library(wraps=True, redact=hide)
    with contextlib.suppress(OSError), truespan.run("lead"):
        theirs = lib.tracer.start_span("execute_tool theirs", attributes=TOOL)
        ours = live.start(Kind.TOOL, "ours")
        raise OSError("down")
    if uninstruments:
        truespan.uninstrument()
    theirs.set_attribute("output.value", "hunter2")
    theirs.end()
    ours.raised(OSError("hunter2"))

    assert len(lib.all("truespan.late_result")) == (0 if uninstruments else 2)
    assert not any("hunter2" in span.to_json() for span in lib.spans)


def test_a_fault_in_amending_does_not_undo_redaction(wraps, monkeypatch, strict):
    lib = library(wraps, redact=hide)
    monkeypatch.setattr(observed, "amended", None)
    with lib.tool("log_in", password="hunter2"):
        pass

    assert lib.one("log_in").attributes["password"] == "***" and strict.pop()


def test_a_span_that_two_threads_recognise_at_once_is_one_step(lib, monkeypatch):
    both_asked, role_of = threading.Barrier(2), open_spans.role_of

    def slowly(attributes, scope, name):
        if name == "invoke_agent lead" and threading.current_thread() is not threading.main_thread():
            with contextlib.suppress(threading.BrokenBarrierError):
                both_asked.wait(5)
                both_asked.abort()
        return role_of(attributes, scope, name)

    monkeypatch.setattr(open_spans, "role_of", slowly)
    monkeypatch.setattr(open_spans, "_RECOGNITION_SECONDS", 30)
    agent = lib.tracer.start_span("invoke_agent lead")
    agent.set_attributes(AGENT)
    threads = [threading.Thread(target=lambda: fail(under(lib, agent, "execute_tool a", TOOL))) for _ in "ab"]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    agent.end()

    assert lib.one("lead").attributes["truespan.failed_steps"] == 2 and not len(live.ledger)


def test_many_bare_spans_that_fail_each_find_their_own_children(lib):
    agents = [lib.tracer.start_span(f"invoke_agent {n}") for n in range(3)]
    tools = [under(lib, under(lib, agent, "http"), f"execute_tool {n}") for n, agent in enumerate(agents)]
    for agent, tool in zip(agents[:2], tools, strict=False):
        agent.set_attributes(AGENT)
        tool.set_attributes(TOOL)
        fail(agent)
    tools[2].end()

    assert [outcome(lib.one(f"execute_tool {n}")) for n in range(3)] == ["error", "error", None]


def test_a_plain_span_that_fails_ends_a_delegation_that_started_bare(lib):
    lib.tracer.start_span("the scope's first").end()
    request = lib.tracer.start_span("request")
    under(lib, request, "invoke_agent researcher").set_attribute("truespan.kind", "delegation")
    fail(request)

    assert lib.tree() == ["delegation researcher error"]


def test_a_job_that_schedules_itself_under_a_long_lived_span_keeps_no_ended_steps(lib):
    with lib.tracer.start_as_current_span("worker") as last:
        for _ in range(200):
            last = under(lib, last, "invoke_agent job", AGENT)
            fail(under(lib, last, "execute_tool poll", TOOL))
            last.end()
        gc.collect()

        assert sum(type(each) is TrackedStep and each.name == "job" for each in gc.get_objects()) < 10


def test_a_chain_that_proves_to_be_the_run_knows_of_its_failed_hand_off(lib):
    def chain(name):
        return lib.tracer.start_as_current_span(name, attributes={"openinference.span.kind": "CHAIN"})

    with ambient.standing_for(None):
        plumbing = lib.tracer.start_span("request")
    with trace.use_span(plumbing, end_on_exit=True), chain("lead"):
        with contextlib.suppress(OSError), lib.agent("researcher"):
            raise OSError("down")

    assert lib.one("lead").attributes["truespan.has_unrecovered_delegation"]


@pytest.mark.parametrize(("operation", "counted"), [("chat", 1), ("embeddings", 2)])
def test_a_side_call_and_its_clients_span_are_one_call(lib, operation, counted):
    with truespan.watch() as turn:
        step = live.start(Kind.MODEL, "small")
        step.is_side_call = True
        context = ambient.context_inside(step)
        lib.tracer.start_span("client", context, attributes={"gen_ai.operation.name": operation}).end()
        step.finish(SUCCESS)

    assert len(turn.steps) == counted


def test_a_replayed_step_is_never_exported(lib, monkeypatch):
    monkeypatch.setattr(live, "is_replaying", lambda: True)
    with contextlib.suppress(OSError), truespan.run("lead"), lib.agent("researcher"):
        left_open = lib.tracer.start_span("execute_tool search", attributes=TOOL)
        raise OSError("evicted")
    left_open.end()
    lib.provider.shutdown()

    assert lib.spans == [] and not len(live.ledger)


def test_a_replayed_step_has_no_late_result(traces, monkeypatch):
    """Its record would take the id of a span in the execution that runs meanwhile."""
    run = live.start(Kind.RUN, "lead")
    tool = live.start(Kind.TOOL, "lookup", run)
    with monkeypatch.context() as evicted:
        evicted.setattr(live, "is_replaying", lambda: True)
        run.finish(INTERRUPTED)
    tool.finish(SUCCESS)

    assert not traces.spans
