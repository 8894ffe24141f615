"""The format, the size cap, and files that are not as they were written."""

import errno
import gc
import io
import os
import shutil
import threading
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from truespan.cli import main
from truespan.export.journal import directory, log, records
from truespan.export.journal.dead_journal import DeadJournal
from truespan.export.journal.journal import Journal
from truespan.export.otlp_json import request_line

from ...setup.apps import KILLED, by_name, outcomes
from ...support.traces import Traces, wait_until
from ..delivered import Endpoint, burst, delivering

# Written by a process that was killed in `apps.work`. It must open for good: never write it anew.
FIXTURE = Path(__file__).parent / "fixtures" / "version-1.journal"
LINES = FIXTURE.read_bytes().splitlines(keepends=True)


def unsent_journal(path):
    """A journal whose one destination settles nothing by itself, and its provider."""
    journal = Journal(directory.Directory(str(path)), list, ["endpoint"])
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(journal)
    return journal, provider


def end_of(name):
    return next(n for n, line in enumerate(LINES) if b'["E"' in line and name.encode() in line)


@pytest.fixture
def recover(tmp_path, capsys):
    """Recovers the given files. Returns the exit code, the messages but for the summary, and the outcomes."""

    def recover(*files):
        (tmp_path / "j").mkdir(exist_ok=True)
        for number, data in enumerate(files):
            (tmp_path / "j" / f"{number}.journal").write_bytes(data)
        code = main(["recover", str(tmp_path / "j"), "--output", str(tmp_path / "out.jsonl")])
        messages = [line for line in capsys.readouterr().err.splitlines() if "recovered spans:" not in line]
        return code, messages, outcomes(tmp_path / "out.jsonl")

    return recover


def test_a_version_1_journal_opens(recover, tmp_path):
    assert recover(FIXTURE.read_bytes()) == (0, [], KILLED)

    lookup = by_name(tmp_path / "out.jsonl")["execute_tool lookup"]
    assert lookup["status"] == {"code": 2, "message": "not found"}
    assert [event["name"] for event in lookup["events"]] == ["exception"]
    # It holds no counts, and none is made up.
    lead = by_name(tmp_path / "out.jsonl")["invoke_agent lead"]["attributes"]
    assert lead["truespan.has_failed_delegation"] is True and "truespan.failed_steps" not in lead


def test_a_copy_with_other_line_ends_opens(recover):
    assert recover(b"".join(line.rstrip() + b"\r\n" for line in LINES)) == (0, [], KILLED)


def test_a_torn_last_record_costs_only_itself(recover):
    code, (message,), found = recover(FIXTURE.read_bytes()[:-30])

    assert code == 0 and "the last record is cut off" in message
    assert found == {name: outcome for name, outcome in KILLED.items() if "crawl" not in name}


def test_a_span_whose_end_is_torn_is_unknown(recover):
    found = recover(b"".join(LINES[: end_of("search") + 1])[:-30])[2]

    assert found["execute_tool search"] == "unknown/process_died"
    assert found["invoke_agent lead"] == "error/process_died"


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line.replace(b"success", b"succ\xff\xfes"),
        lambda line: line.replace(b"success", b"unknown"),
        lambda line: b"\0" * len(line),
        lambda line: line[:60],
    ],
)
def test_a_span_whose_end_is_damaged_is_unknown_and_the_rest_is_whole(recover, tmp_path, damage):
    at = end_of("search")
    code, (message,), found = recover(b"".join([*LINES[:at], damage(LINES[at]), *LINES[at + 1 :]]))

    assert code == 0 and f"is damaged at line {at + 1}" in message
    assert found == {**KILLED, "execute_tool search": "unknown/process_died"}
    assert [path.name for path in (tmp_path / "j").iterdir()] == ["0.journal.damaged"]


def test_a_damaged_header_costs_no_span(recover):
    assert recover(b"\xff" * 30 + FIXTURE.read_bytes()[30:])[2] == KILLED


@given(st.integers(0, len(b"".join(LINES))), st.integers(0, 600), st.binary(max_size=40))
def test_no_damage_raises_or_makes_a_success(at, length, noise):
    data = b"".join(LINES)
    damaged = data[:at] + noise + data[at + length :]
    found_in_file = DeadJournal("file", io.BytesIO(damaged + b"\n"))

    found = {span.name: span.attributes.get("truespan.outcome") for span in found_in_file.spans()}
    successes = {"execute_tool search", "invoke_agent exported earlier"}
    assert {name for name, outcome in found.items() if outcome == "success"} <= successes


@pytest.mark.parametrize(
    ("data", "message", "left"),
    [
        (b"truespan-journal 2\nwho knows\n", "format version 2", "0.journal"),
        (b"\x89PNG\r\n\x1a\n\0\0", "nothing in it can be read", "0.journal.damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_kept(recover, tmp_path, data, message, left):
    code, (said,), found = recover(data, FIXTURE.read_bytes())

    assert code == 2 and message in said and found == KILLED
    assert {path.name: path.read_bytes() for path in (tmp_path / "j").iterdir()} == {left: data}


def test_other_files_are_left_alone_and_an_empty_journal_is_no_error(recover, tmp_path):
    (tmp_path / "j").mkdir()
    shutil.copy(FIXTURE, tmp_path / "j" / "notes.txt")
    os.mkfifo(tmp_path / "j" / "pipe.journal")
    code, (message,), found = recover(b"", records.HEADER)

    assert (code, found) == (0, {}) and "nothing to recover" in message
    assert sorted(os.listdir(tmp_path / "j")) == ["notes.txt", "pipe.journal"]


def test_a_missing_directory_is_named(tmp_path, capsys):
    assert main(["recover", str(tmp_path / "typo"), "-o", str(tmp_path / "out.jsonl")]) == 2
    assert "typo: No such file or directory" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_read_only_directory_is_recovered_with_one_message(recover, monkeypatch):
    """Permissions do not bind root, so the system calls are made to refuse."""
    real_open = os.open

    def refuse(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(os, "unlink", refuse)
    monkeypatch.setattr(
        os, "open", lambda p, flags, *a: refuse() if flags & os.O_RDWR else real_open(p, flags)
    )
    code, (message,), found = recover(FIXTURE.read_bytes())
    monkeypatch.undo()

    assert code == 0 and "Read-only file system" in message and found == KILLED


def test_an_ended_span_comes_back_as_it_was():
    traces = Traces(span_limits=SpanLimits(max_events=1, max_span_attributes=7))
    state = trace.TraceState([("vendor", "x")])
    remote = trace.SpanContext(2**127, 2**63, True, trace.TraceFlags(1), state)
    values = {"text": "語\n", "int": -(2**63), "float": 1.0, "nan": float("nan"), "yes": True, "list": [1, 2]}
    tracer = traces.provider.get_tracer("scope", "1.2", "https://example.com/schema", {"a": 1})
    context = trace.set_span_in_context(trace.NonRecordingSpan(remote))
    with tracer.start_as_current_span(
        "rich", context, trace.SpanKind.SERVER, values, [trace.Link(remote, values)]
    ) as span:
        span.set_attributes({"bytes": b"ab", "one too many": 1})
        span.add_event("first"), span.add_event("second", values)
        span.set_status(trace.StatusCode.OK)
    tracer.start_span("plain").end()

    for span in traces.spans:
        origin = records.origin_line(1, (span.resource, span.instrumentation_scope), dict)
        (back,) = DeadJournal(
            "file", io.BytesIO(records.HEADER + origin + records.span_line(records.END, span, 1))
        ).spans()
        assert request_line([back]) == request_line([span])


@pytest.mark.parametrize(("piece", "count"), [(b"\0", 50_000_000), (b"junk\n", 30_000)])
def test_much_damage_is_read_in_little_memory(piece, count):
    at, junk = end_of("search"), piece * count
    file = io.BytesIO(b"".join([*LINES[:at], junk, *LINES[at:]]))
    tracemalloc.start()
    try:
        names = {span.name for span in DeadJournal("file", file).spans()}
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert names == KILLED.keys() and peak < max(len(junk) / 2, 200_000)


def test_the_file_stays_under_its_cap_with_room_for_failures(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(log, "MAX_FILE_BYTES", 100_000)
    endpoint = Endpoint()
    endpoint.accepts = lambda spans: False
    with delivering(endpoint, journal=tmp_path) as (tracer, pipeline):
        for _ in range(20):
            burst(tracer, 100)
            pipeline.journal._heartbeat()
            assert sum(path.stat().st_size for path in tmp_path.glob("*.journal")) <= 100_000

    (path,) = tmp_path.iterdir()
    spans = list(DeadJournal("file", io.BytesIO(path.read_bytes())).spans())
    assert sum(not span.status.is_ok for span in spans) == 20 < len(spans)
    assert caplog.text.count("it has reached its size limit") == 1


def test_no_new_file_is_begun_in_a_directory_at_its_cap(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(directory, "MAX_BYTES", 1000)
    (tmp_path / "old.journal.damaged").write_bytes(b"x" * 1000)
    endpoint = Endpoint()
    with delivering(endpoint, journal=tmp_path) as (tracer, _):
        names, _ = burst(tracer, 5)
        assert len(list(tmp_path.iterdir())) == 1

    assert endpoint.names == names and caplog.text.count("at its size limit") == 1


def test_rewriting_under_load_keeps_exactly_what_is_not_forgotten(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "_MIN_GARBAGE", 2000)
    journal, provider = unsent_journal(tmp_path)
    tracer, kept = provider.get_tracer("application"), []

    def work():
        for number in range(1500):
            span = tracer.start_span("work")
            if number % 50:
                span.end()
            if number % 25:
                journal.settle("endpoint", [span.context.span_id])
            else:
                kept.append(span)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        journal._heartbeat()
    (path,) = tmp_path.glob("*.journal")
    found_in_file = DeadJournal("file", io.BytesIO(path.read_bytes()))
    journal.close()

    found = {s.context.span_id: s.status.is_ok for s in found_in_file.spans() if s.name == "work"}
    assert found == {span.context.span_id: span.end_time is not None for span in kept}
    assert not found_in_file.damaged_lines


def test_exported_and_leaked_spans_leave_the_disk(tmp_path):
    journal, provider = unsent_journal(tmp_path)
    provider.get_tracer("application").start_span("leaked")
    with provider.get_tracer("application").start_as_current_span("exported") as span:
        pass
    journal.settle("endpoint", [span.context.span_id])
    gc.collect()

    (path,) = tmp_path.glob("*.journal")
    wait_until(lambda: b"leaked" not in path.read_bytes() and b"exported" not in path.read_bytes())
    journal.close()
    assert not list(tmp_path.iterdir())


def test_a_directory_that_is_removed_is_made_again(tmp_path):
    with delivering(Endpoint(), journal=tmp_path / "j") as (tracer, _), tracer.start_as_current_span("open"):
        shutil.rmtree(tmp_path / "j")
        (path,) = wait_until(lambda: list(tmp_path.glob("j/*.journal")))
        assert b'"open"' in path.read_bytes()
