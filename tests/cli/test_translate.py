import gzip
import io
import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

import truespan
from truespan.cli import main, progress

from ..streams.support import FIXTURES
from ..streams.test_progress import CALL, DONE, START, result
from ..support.processes import spans_in_file, truespan_command
from ..support.traces import wait_until

SAMPLES = {
    "truespan": (FIXTURES / "truespan-v1.jsonl").read_text(encoding="utf-8"),
    "LangChain": gzip.decompress((FIXTURES / "js-hand_off.jsonl.gz").read_bytes()).decode(),
}
LINES = [json.dumps(event) + "\n" for event in (START, CALL, result(False, "rate limit exceeded"), DONE)]
STEPS = [("execute_tool search", "error", "rate limit exceeded"), ("invoke_agent lead", "success", None)]
UNNAMED_GRAPH = [
    {"event": "on_chain_start", "run_id": "g", "name": "LangGraph", "parent_ids": []},
    {"event": "on_chain_start", "run_id": "n", "name": "plan", "parent_ids": ["g"], "tags": ["graph:step:1"]},
]

SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode(),
    "no last line feed": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "array": lambda text: f"[{','.join(text.splitlines())}]".encode(),
    "indented array": lambda text: json.dumps(list(map(json.loads, text.splitlines())), indent=2).encode(),
    "SSE": lambda text: "".join(f"event: e\ndata: {line}\n\n" for line in text.splitlines()).encode(),
}


def steps_in(path):
    return [
        (span["name"], span["attributes"]["truespan.outcome"], span["status"].get("message"))
        for span in spans_in_file(path)
    ]


@pytest.fixture
def translate(tmp_path, capsys, monkeypatch):
    """Runs the command on some content. Gives its exit code, its steps and its messages."""
    monkeypatch.chdir(tmp_path)

    def run(content, *options):
        (tmp_path / "run.jsonl").write_bytes(
            content if isinstance(content, bytes) else "".join(content).encode()
        )
        code = main(["translate", "run.jsonl", "--output", "spans.jsonl", *options])
        steps = steps_in("spans.jsonl") if os.path.exists("spans.jsonl") else None
        return code, steps, capsys.readouterr().err

    return run


@pytest.fixture
def piped(tmp_path):
    """The command, reading a pipe that the test writes to."""
    command = [sys.executable, "-m", "truespan", "translate", "-", "-o", tmp_path / "spans.jsonl"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(LINES[0].encode())
        wait_until((tmp_path / "spans.jsonl").exists)
        yield process
        process.kill()


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("way", SAVED)
def test_how_a_file_was_saved_makes_no_difference(translate, sample, way):
    clean = translate(SAMPLES[sample])

    assert translate(SAVED[way](SAMPLES[sample])) == clean
    assert clean[0] == 0 and len(clean[1]) >= 5 and not clean[2]


@pytest.mark.parametrize("number", [1, 3, 5])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"kind": "token", "run": "r1", "te', "not JSON (cut off?)"),
        ("[INFO] listening", "not a JSON object"),
        ('{"level": "info", "event": "listening"}', "not an event"),
        ('{"kind": "tool_call", "run": null}', '"run" is missing, or is not a string'),
    ],
)
def test_a_bad_line_is_reported_by_number_and_the_rest_is_read(translate, line, cause, number):
    lines = [*LINES[: number - 1], line + "\n", *LINES[number - 1 :]]

    assert translate(lines) == (0, STEPS, f"truespan: run.jsonl line {number}: {cause}; skipped\n")


def test_damage_in_a_token_event_is_reported_too(translate):
    token = '{"event": "on_llm_stream", "data": {"chunk": {"content": "a"}}, "run_id": "m"}\n'
    damaged = [token.replace('"a"', '"a'), token.replace('"a"', ""), token[:-3] + "\n", token[:58] + token]
    lines = [line for each in damaged for line in (token, token, each)]

    _, _, messages = translate(lines)

    assert re.findall(r"line (\d+): not JSON", messages) == ["3", "6", "9", "12"]


def test_unknown_types_are_skipped_and_counted(translate):
    new = '{"kind": "thinking", "run": "r1"}\n'

    code, steps, messages = translate([new, *LINES[:2], new, *LINES[2:]])

    assert (code, steps) == (0, STEPS)
    assert "skipped 2 events of unknown type: thinking (2, first at line 1)" in messages


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"[]\n", "is empty"),
        (b"name,outcome\nsearch,error\n", "looks like a CSV table"),
        (b"<!doctype html><p>502", "looks like an HTML page"),
        (b"{'event': 'on_chain_start'}\n", "looks like Python's repr"),
        (b'{"resourceSpans": []}\n' * 3, "looks like OTLP JSON, which is already traces (try truespan show)"),
        (b'{"data": [{"traceID": "1", "spans": []}]}', "looks like Jaeger's JSON"),
        (b'{"result": {"resourceSpans": []}}', "looks like OTLP JSON"),
        (b'{"batches": []}', "looks like Tempo's JSON"),
        (b'starting\n{"level": "info"}\n', "looks like a JSON log"),
        (b'{"events": [{"type": "RUN_STARTED"}]}', "looks like events wrapped in an object"),
        (b'{"name": "truespan", "private": true}', "looks like JSON objects with the keys name, private"),
    ],
)
def test_the_wrong_kind_of_file_is_named_once_and_the_output_is_left_alone(translate, content, message):
    translate(LINES)

    code, steps, messages = translate(content)

    assert (code, steps) == (2, STEPS)
    assert messages.startswith(f"truespan: run.jsonl: {message}") and messages.count("\n") == 1


@pytest.mark.parametrize(
    ("value", "limit"),
    [(lambda: "[" * 10**5 + "]" * 10**5, "500 levels"), (lambda: '"' + "x" * (33 << 20) + '"', "32 MiB")],
)
def test_past_a_limit_reading_stops_and_what_came_before_is_kept(translate, value, limit):
    code, steps, messages = translate([*LINES[:3], f'{{"a": {value()}}}\n', LINES[3]])

    assert (code, steps) == (2, [STEPS[0], ("invoke_agent lead", "unknown", None)])
    assert "run.jsonl line 4" in messages and limit in messages


def nested_steps(depth):
    for n in range(depth):
        kind = "delegation" if n else "run"
        yield {"truespan": 1, "event": "started", "id": n, "parent_id": n - 1, "kind": kind, "name": "a"}
    for n in reversed(range(depth)):
        yield {"truespan": 1, "event": "finished", "id": n, "outcome": "error", "reason": "down"}


def nested_chains(depth):
    for n in range(depth):
        yield {"event": "on_chain_start", "run_id": str(n), "parent_ids": [str(n - 1)]}


def nested_subagents(depth):
    for n in range(depth):
        yield {"type": "SUBAGENT_STARTED", "subagentRunId": n + 1, "parentSubagentRunId": n}


def test_steps_at_the_limit_of_depth_are_translated(translate):
    code, steps, messages = translate(json.dumps(list(nested_steps(2000))))

    assert (code, steps, messages) == (0, [("invoke_agent a", "error", "down")] * 2000, "")


@pytest.mark.parametrize("nested", [nested_steps, nested_chains, nested_subagents])
def test_steps_past_the_limit_of_depth_are_refused_at_once(translate, nested):
    code, steps, messages = translate(json.dumps(event) + "\n" for event in nested(10_000))

    assert code == 2 and re.search(r"line 200[01]: steps are nested over 2,000 deep", messages)
    assert len(steps) == (0 if nested is nested_chains else 2001)


def test_a_fed_stream_that_is_too_deep_is_one_problem():
    (problem,) = truespan.translate(nested_steps(3000)).problems

    assert "event 2001: steps are nested over 2,000 deep" in problem


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_only_its_owner_can_read_the_output(translate):
    translate(LINES)

    assert os.stat("spans.jsonl").st_mode & 0o777 == 0o600


def test_control_characters_do_not_reach_the_terminal(tmp_path, capsys):
    evil = "\x1b[2J\x9b\x07\r\u202e"
    events = [
        {**START, "agent": evil},
        {**CALL, "tool": evil},
        result(False, f"no{evil}"),
        {**DONE, "kind": evil},
    ]
    (tmp_path / "run.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))

    assert main(["translate", str(tmp_path / "run.jsonl")]) == 0

    printed = capsys.readouterr()
    assert "execute_tool" in printed.out and "unknown type" in printed.err
    assert not set("\x1b\x9b\x07\r\u202e") & set(printed.out + printed.err)


@pytest.mark.parametrize("flags", ["01", "00"])
def test_a_traceparent_is_joined(translate, flags):
    translate(LINES, "--traceparent", f"00-{'a' * 32}-{'b' * 16}-{flags}")

    search, lead = spans_in_file("spans.jsonl")
    assert (search["traceId"], lead["traceId"], lead["parentSpanId"]) == ("a" * 32, "a" * 32, "b" * 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--traceparent", "abc"], "the traceparent 'abc' is not valid"),
        (["--output", "./run.jsonl"], "./run.jsonl is the input"),
        (["--output", "missing/spans.jsonl"], "cannot write missing/spans.jsonl"),
    ],
)
def test_bad_usage_is_named_and_the_input_is_safe(translate, tmp_path, options, message):
    code, _, messages = translate(LINES, *options)

    assert code == 2 and message in messages
    assert (tmp_path / "run.jsonl").read_text() == "".join(LINES)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_shows_progress_only_on_a_terminal(translate, monkeypatch, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
    stderr.isatty = lambda: is_terminal

    translate([LINES[0], *[json.dumps({"kind": "token", "run": "r1", "text": "x" * 1000}) + "\n"] * 1200])

    assert ("read 1 MB (" in stderr.getvalue()) is is_terminal
    assert ("\r\x1b[K" in stderr.getvalue()) is is_terminal


@pytest.mark.parametrize(
    ("event", "name"),
    [
        ({"type": "RUN_STARTED", "runId": "r1"}, "support"),
        ({"kind": "token", "run": "r1"}, "support"),
        ({"truespan": 1, "event": "started", "id": 1, "kind": "run"}, "support"),
        (UNNAMED_GRAPH, "support"),
        (START, "lead"),
    ],
)
def test_the_name_option_is_for_a_run_that_has_none(translate, event, name):
    assert translate(json.dumps(event), "--name", "support")[1][-1] == (
        f"invoke_agent {name}",
        "unknown",
        None,
    )


def test_spans_go_to_an_endpoint(translate, receiver):
    assert translate(LINES, "--endpoint", receiver.endpoint) == (0, STEPS, "")
    assert [span.name for span in receiver.spans] == ["execute_tool search", "invoke_agent lead"]


def test_an_endpoint_that_refuses_is_named_and_the_file_is_whole(translate, receiver):
    tries = []
    receiver.respond = lambda body: tries.append(body) or 400

    code, steps, messages = translate(LINES * 5, "--endpoint", receiver.endpoint)

    assert (code, steps, len(tries)) == (1, STEPS * 5, 1)
    assert f"10 spans did not reach {receiver.endpoint}, which refused them (HTTP 400)" in messages


def test_a_live_pipe_s_spans_leave_as_they_close_with_arrival_times(piped, tmp_path):
    piped.stdin.write(LINES[1].encode())
    time.sleep(0.5)
    piped.stdin.write(LINES[2].encode())

    (search,) = wait_until(lambda: spans_in_file(tmp_path / "spans.jsonl"))

    assert int(search["endTimeUnixNano"]) - int(search["startTimeUnixNano"]) > 10**8
    assert "truespan.estimated_time" not in search["attributes"]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_being_terminated_ends_and_exports_what_is_open(piped, tmp_path):
    piped.stdin.write("".join(LINES[1:3]).encode())
    wait_until(lambda: spans_in_file(tmp_path / "spans.jsonl"))

    piped.terminate()

    assert piped.wait(30) == 128 + signal.SIGTERM
    assert steps_in(tmp_path / "spans.jsonl") == [STEPS[0], ("invoke_agent lead", "unknown", None)]


def test_a_recording_copied_into_a_pipe_has_estimated_times(tmp_path):
    truespan_command("translate", "-", "-o", tmp_path / "spans.jsonl", input="".join(LINES), check=0)

    assert [
        span["attributes"]["truespan.estimated_time"] for span in spans_in_file(tmp_path / "spans.jsonl")
    ] == [True] * 2
