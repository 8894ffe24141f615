"""The commands with standard streams that fail, and in an environment that gets in their way."""

import contextlib
import json
import os
import subprocess
import sys
import time

import pytest

from truespan.cli import main

from ..support.otlp import request, span
from ..support.processes import spans_in_file
from .test_translate import LINES

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a shell and /dev/full")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    (tmp_path / "run.jsonl").write_text("a log line\n" + "".join(LINES))
    (tmp_path / "orphan.json").write_text(json.dumps(request(span("orphan", 1, 2))))


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def shell(arguments, **options):
    command = ["sh", "-c", f'exec "$0" -m truespan {arguments}', sys.executable]
    return subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0, **options)


def ended(process):
    messages = process.communicate(timeout=60)[1].decode()
    assert "Traceback" not in messages and "Exception ignored" not in messages
    return process.returncode, messages


@pytest.mark.parametrize(("redirection", "cause"), [(">/dev/full", "No space left"), (">&-", "it is closed")])
@pytest.mark.parametrize(
    "command", ["show orphan.json", "audit orphan.json", "translate run.jsonl", "translate run.jsonl -o -"]
)
def test_output_that_cannot_be_written_is_a_failure_with_a_cause(command, redirection, cause):
    code, messages = ended(shell(f"{command} {redirection}"))

    assert code in (1, 2) and cause in messages


@pytest.mark.parametrize(("command", "code"), [("show", 0), ("audit", 1)])
def test_a_reader_that_leaves_does_not_change_the_exit_code(unread_pipe, command, code):
    assert ended(shell(f"{command} orphan.json", stdout=unread_pipe)) == (code, "")


def test_a_reader_that_leaves_does_not_cut_the_demo_s_file_short(unread_pipe):
    pytest.importorskip("truespan.cli.demo.team", exc_type=ImportError)

    assert ended(shell("demo -o spans.jsonl", stdout=unread_pipe)) == (0, "")
    assert len({each["traceId"] for each in spans_in_file("spans.jsonl")}) == 5


@pytest.mark.parametrize(("options", "code"), [("", 0), ("-o -", 1)])
def test_an_endless_pipe_is_not_read_on_for_nobody(unread_pipe, options, code):
    process = shell(f"translate - {options}", stdin=subprocess.PIPE, stdout=unread_pipe)
    deadline = time.monotonic() + 30
    with contextlib.suppress(BrokenPipeError):
        while process.poll() is None and time.monotonic() < deadline:
            process.stdin.write("".join(LINES).encode())
            time.sleep(0.02)

    assert time.monotonic() < deadline
    assert ended(process)[0] == code


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_a_message_that_cannot_be_written_costs_no_span(redirection):
    assert ended(shell(f"translate run.jsonl -o spans.jsonl {redirection}"))[0] == 0
    outcomes = [each["attributes"]["truespan.outcome"] for each in spans_in_file("spans.jsonl")]
    assert outcomes == ["error", "success"]


def test_a_disabled_sdk_is_named_and_the_output_is_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    (tmp_path / "spans.jsonl").write_text("earlier")

    assert main(["translate", "run.jsonl", "-o", "spans.jsonl"]) == 2
    assert "OTEL_SDK_DISABLED" in capsys.readouterr().err
    assert (tmp_path / "spans.jsonl").read_text() == "earlier"
