"""The fixtures are what `langgraph dev` (langgraph-api 0.16.7) sent for agents from `scenarios.cast`."""

import gzip
import json

import pytest
from langgraph_sdk.schema import StreamPart
from langgraph_sdk.sse import SSEDecoder

import truespan

from .support import FIXTURES, translated

TREES = {
    "recovers": [
        "run lead success",
        "  tool ask error",
        "    delegation researcher error",
        "      tool fetch_report error",
    ],
    "fails": ["run lead error", "  tool fetch_report error"],
    "pauses": [
        "run lead interrupted",
        "  tool ask interrupted",
        "    delegation mailer interrupted",
        "      tool send_email interrupted",
    ],
    "stops": ["run lead interrupted"],
    "stops_without_updates": ["run lead unknown"],
}


def lines(name):
    return gzip.decompress((FIXTURES / f"server-{name}.sse.gz").read_bytes()).splitlines()


def parts(name):
    return list(filter(None, map(SSEDecoder().decode, lines(name))))


def saved(tmp_path, records):
    (path := tmp_path / "parts.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


FORMS = {
    "the response": lambda name, _: FIXTURES / f"server-{name}.sse.gz",
    "its lines": lambda name, _: lines(name),
    "StreamParts": lambda name, _: parts(name),
    "typed parts": lambda name, _: [{"type": p.event, "ns": [], "data": p.data} for p in parts(name)],
    "saved StreamParts": lambda name, tmp_path: saved(tmp_path, parts(name)),
    "saved fields": lambda name, tmp_path: saved(tmp_path, [p._asdict() for p in parts(name)]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", TREES)
def test_the_events_mode_has_the_true_outcomes(tmp_path, name, form):
    assert translated(FORMS[form](name, tmp_path)).tree() == TREES[name]


def test_the_server_s_error_ends_a_run_that_has_no_error_event():
    stream = [each for each in parts("fails") if each.data.get("event") != "on_chain_error"]

    traces = translated(parts("recovers") + stream)

    assert traces.tree() == TREES["recovers"] + TREES["fails"]
    assert traces.all("lead")[-1].status.description == "rate limit exceeded"


@pytest.mark.parametrize("form", FORMS)
def test_any_other_mode_is_refused_by_name_with_the_mode_to_use(tmp_path, form):
    try:
        (message,) = truespan.translate(FORMS[form]("other_modes", tmp_path)).problems
    except ValueError as error:
        message = str(error)

    assert "(values, messages, updates)" in message and 'stream_mode=["events", "updates"]' in message


def test_another_format_s_event_is_read_whatever_its_server_calls_it():
    stream = [
        StreamPart("message", {"type": "RUN_STARTED", "runId": "r1"}),
        StreamPart("error", {"type": "RUN_ERROR", "message": "down"}),
    ]

    assert translated(stream).tree() == ["run agent error"]
