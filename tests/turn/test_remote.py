import asyncio
import contextlib
import json
import multiprocessing
import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from opentelemetry import propagate
from opentelemetry.trace import SpanKind

import truespan

from ..support.processes import script, spans_in_file
from ..support.traces import wait_until
from . import worker
from .support import fail, failure_notice, notices, outcomes, succeed, turn_with_failure, unknown_notice

REPORT = (Path(__file__).parent / "fixtures" / "report-v1.json").read_text()


def in_a_pool(call, task, output):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(worker.work, task, call.carrier, output).result()


def in_a_subprocess(call, task, output, timeout=None):
    command = [sys.executable, worker.__file__, task, output]
    return subprocess.run(command, env=call.environ, capture_output=True, check=True, timeout=timeout).stdout


def post(port, call, task, timeout=120):
    request = urllib.request.Request(f"http://127.0.0.1:{port}", task.encode(), call.carrier)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=timeout) as reply:
        return reply.read()


def over_http(call, task, output):
    command = [sys.executable, worker.__file__, "serve", output]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            return post(int(server.stdout.readline()), call, task)
        finally:
            server.kill()


def delegate(send, **options):
    with (
        truespan.watch() as turn,
        truespan.run("lead"),
        contextlib.suppress(Exception),
        truespan.remote("researcher", **options) as call,
    ):
        call.merge(send(call))
    return turn


TRANSPORTS = pytest.mark.parametrize("transport", [in_a_pool, in_a_subprocess, over_http])


@TRANSPORTS
def test_a_workers_failed_sub_agent_reaches_the_answer_in_one_trace(traces, tmp_path, transport):
    output = str(tmp_path / "worker.jsonl")
    turn = delegate(lambda call: transport(call, "sub-agent fails", output))
    assert outcomes(turn) == [
        "run lead success",
        "delegation researcher success",
        "run researcher success",
        "delegation checker error",
    ]
    assert [step.parent_id for step in turn.steps[1:]] == [step.id for step in turn.steps[:-1]]
    assert notices(turn) == [failure_notice("checker", "no sources")]
    # The worker exports its own spans, and the caller does not export them again.
    assert traces.tree() == ["run lead success", "  delegation researcher success"]
    assert traces.one("lead").attributes["truespan.has_failed_delegation"] is True
    here, (checker, run) = traces.one("researcher").context, spans_in_file(output)
    assert {checker["traceId"], run["traceId"]} == {f"{here.trace_id:032x}"}
    assert run["parentSpanId"] == f"{here.span_id:016x}"


@TRANSPORTS
def test_a_killed_worker_is_an_error(traces, tmp_path, transport):
    turn = delegate(lambda call: transport(call, "die", str(tmp_path / "worker.jsonl")))
    assert traces.tree() == ["run lead success", "  delegation researcher error"]
    (notice,) = notices(turn)
    assert notice.startswith("Note: researcher could not finish")
    if transport is in_a_subprocess:
        assert turn.steps[1].reason == "the worker was killed by signal 9"


def test_a_worker_that_failed_but_answered_normally_is_an_error_with_no_sdk_here(tmp_path):
    turn = delegate(lambda call: over_http(call, "raise", str(tmp_path / "worker.jsonl")))
    assert notices(turn) == [failure_notice(reason="out of budget")]


def test_a_worker_that_hangs_is_an_error(tmp_path):
    turn = delegate(lambda call: in_a_subprocess(call, "hang", str(tmp_path / "worker.jsonl"), timeout=0.3))
    assert notices(turn) == [failure_notice(reason="the worker did not answer in time")]


def test_a_worker_that_cannot_be_reached_is_an_error():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        turn = delegate(lambda call: post(not_listening.getsockname()[1], call, "any", timeout=2))
    assert outcomes(turn)[1:] == ["delegation researcher error"]


def test_the_deadline_is_witnessed_while_the_caller_waits_and_a_late_report_corrects_the_turn(traces):
    with truespan.watch() as turn, truespan.remote("researcher", timeout=0.05) as call:
        wait_until(lambda: traces.spans and turn.has_failure)
        assert turn.steps[0].reason == "the worker did not answer within 0.05 s"
        call.merge(REPORT)
    assert traces.tree() == ["delegation researcher error"] and traces.one("truespan.late_result")
    assert notices(turn) == [failure_notice("checker", "no sources")]


def test_an_async_timeout_inside_the_block_is_an_error_in_words():
    async def main():
        async with truespan.remote("researcher"):
            await asyncio.wait_for(asyncio.Event().wait(), 0.01)

    with pytest.raises(asyncio.TimeoutError), truespan.watch() as turn:
        asyncio.run(main())
    assert notices(turn) == [failure_notice(reason="the worker did not answer in time")]


def changed(**fields):
    return {**json.loads(REPORT), **fields}


@pytest.mark.parametrize(
    "report",
    [None, b"", REPORT[:-30], "{}", 7, changed(version=2), changed(steps=None), changed(steps=[None])],
    ids=range(8),
)
def test_a_missing_or_damaged_report_never_reads_as_no_failures(traces, report):
    turn = delegate(lambda call: report)
    assert traces.tree() == ["run lead success", "  delegation researcher unknown"]
    assert notices(turn) == [unknown_notice()]
    assert ("damaged" if report else "no report") in turn.steps[1].reason


def test_a_block_that_never_merges_is_unknown_unless_it_reports_a_failure():
    with truespan.watch() as turn:
        with truespan.remote("researcher"):
            pass
        with truespan.remote("writer") as call:
            call.fail("HTTP 503")
    assert notices(turn) == [unknown_notice(), failure_notice("writer", "service unavailable")]


@pytest.mark.parametrize(
    ("said", "outcome"), [("cancelled", "error"), ("interrupted", "interrupted"), ("done", "unknown")]
)
def test_the_report_says_how_the_work_ended(said, outcome):
    assert delegate(lambda call: changed(outcome=said)).steps[1].outcome == outcome


def test_version_1_keeps_opening_and_merging_twice_adds_nothing(traces):
    turn = delegate(lambda call: call.merge(REPORT) or REPORT)
    assert traces.one("lead").attributes["truespan.failed_delegations"] == 1
    assert len(turn.steps) == 4 and notices(turn) == [failure_notice("checker", "no sources")]


def test_a_report_made_before_the_work_has_ended_claims_no_success():
    reports = []
    with truespan.watch() as turn, truespan.run("researcher") as run:
        run.fail("out of budget")
        reports.append(turn.report())
    with contextlib.suppress(OSError), truespan.watch() as turn:
        try:
            raise OSError("disk full")
        finally:
            reports.append(turn.report())
    for report in reports:
        caller = delegate(lambda call, report=report: report)
        assert notices(caller) == [unknown_notice()] and "before its work had ended" in caller.steps[1].reason


@pytest.mark.parametrize(("then", "expected"), [("writer", [failure_notice("checker")]), ("checker", [])])
def test_each_of_a_workers_several_outermost_agents_is_owned_up_to(then, expected):
    with truespan.watch() as turn:
        with truespan.run("checker") as run:
            run.fail("rate limit exceeded")
        with truespan.run(then):
            pass
    assert notices(delegate(lambda call: turn.report())) == expected


@pytest.mark.parametrize(("name", "outcome"), [("researcher", "error"), ("checker", "success")])
def test_a_workers_outermost_delegation_is_the_worker_only_if_it_has_its_name(name, outcome):
    report = turn_with_failure(name).report()
    turn = delegate(lambda call: report)
    assert turn.steps[1].outcome == outcome and notices(turn) == [failure_notice(name)]


def test_the_callers_capture_and_redact_apply_to_a_report(traces):
    truespan.instrument(redact=lambda text: text.replace("sk-123", "***"))
    step = {"kind": "tool", "name": "search", "outcome": "error", "reason": "sk-123", "query": "private"}
    turn = delegate(lambda call: changed(steps=[{**step, "output": "private"}]))
    assert turn.steps[-1].reason == "***" and "private" not in turn.to_json()


def test_a_report_stays_small_and_keeps_every_failure():
    with truespan.watch() as turn, truespan.run("researcher"):
        for _ in range(2000):
            with truespan.tool("read"):
                pass
        with truespan.tool("task"):
            fail("checker")
    report = turn.report()
    assert len(report) < 50_000 and json.loads(report)["omitted_steps"] == 1801
    assert notices(delegate(lambda call: report)) == [failure_notice("checker")]


def test_a_worker_in_the_callers_own_context_is_heard_once(traces):
    def send(call):
        with truespan.watch(carrier=call.carrier) as turn:
            fail("checker")
        succeed("writer")
        return turn.report()

    assert [step.name for step in delegate(send).steps] == ["lead", "researcher", "writer", "checker"]
    assert traces.parent(traces.one("checker")) is traces.one("researcher")


def test_a_servers_own_span_stays_the_parent_and_raw_headers_are_read(traces):
    with truespan.remote("researcher") as call:
        carrier = call.carrier
    headers = [(b"TraceParent", carrier["traceparent"].encode())]
    serving = traces.tracer.start_as_current_span("POST", propagate.extract(carrier), SpanKind.SERVER)
    with serving, truespan.watch(carrier=headers):
        succeed("under the server")
    with traces.tracer.start_as_current_span("another trace"), truespan.watch(carrier=headers):
        succeed("under the caller")
    assert traces.parent(traces.one("under the server")).name == "POST"
    assert traces.parent(traces.one("under the caller")) is traces.one("researcher")


def test_a_subprocess_does_not_inherit_a_stale_context(monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{'1' * 32}-{'1' * 16}-01")
    with truespan.remote("researcher") as call:
        assert "TRACEPARENT" not in call.environ and "PATH" in call.environ


def test_a_worker_forked_inside_a_turn_does_not_call_that_turns_on_change():
    result = script(
        """
        import multiprocessing, os, truespan

        def work(carrier):
            with truespan.tool("outside any watch"):
                pass
            with truespan.watch(carrier=carrier) as turn, truespan.run("worker"):
                pass
            return turn.report()

        def on_change(step, parent=os.getpid()):
            print(os.getpid() == parent, step.name, flush=True)

        with truespan.watch(on_change), truespan.remote("researcher") as call:
            with multiprocessing.get_context("fork").Pool(1) as pool:
                call.merge(pool.apply(work, [call.carrier]))
        """
    )
    assert result.stdout.splitlines() == ["True researcher", "True worker", "True researcher"]


def test_misuse_is_refused_with_its_fix(caplog):
    with pytest.raises(ValueError, match="positive number of seconds"):
        truespan.remote("researcher", timeout=0)
    with pytest.raises(TypeError, match="no decorator"):
        truespan.remote("researcher")(print)
    truespan.remote("researcher").merge(REPORT)
    assert "outside its remote() block" in caplog.text
