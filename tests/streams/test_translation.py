"""`truespan.translate()`."""

import gzip
import json
import random
import time

import pydantic
import pytest

import truespan

from ..support.traces import Traces
from . import test_ag_ui as ag_ui
from .support import FIXTURES, translated
from .test_progress import CALL, DONE, START, result

EVENTS = [START, CALL, result(False, "rate limit exceeded"), DONE]
TREE = ["run lead success", "  tool search error"]


class Model(pydantic.BaseModel, extra="allow"):
    pass


@pytest.mark.parametrize(
    "form",
    [
        json.dumps,
        lambda event: json.dumps(event, indent=2),
        lambda event: f"\ufeff{json.dumps(event)}\r\n".encode(),
        lambda event: f": ping\nevent: progress\ndata: {json.dumps(event)}\n\n",
        lambda event: Model(**event),
    ],
)
def test_an_event_may_be_text_bytes_or_a_model(form):
    assert translated([form(event) for event in EVENTS]).tree() == TREE


@pytest.mark.parametrize("pieces", [lambda text: [text], str.splitlines, lambda text: text.splitlines(True)])
def test_a_server_sent_event_may_have_several_data_lines_fed_together_or_apart(pieces):
    events = ("data: " + json.dumps(event, indent=1).replace("\n", "\r\ndata: ") for event in EVENTS)

    assert translated(pieces("\r\n\r\n".join(events))).tree() == TREE


def test_each_span_is_exported_as_it_closes_with_its_arrival_times(traces):
    with truespan.translate() as stream:
        stream.feed(START)
        stream.feed(CALL)
        time.sleep(0.05)
        stream.feed(result(True))

        (search,) = traces.steps
        assert search.end_time - search.start_time >= 5 * 10**7
        assert "truespan.estimated_time" not in search.attributes
    assert traces.tree() == ["run lead unknown", "  tool search success"]


def test_a_recording_without_times_is_flagged_and_keeps_its_order():
    traces = translated(EVENTS)

    lead, search = traces.one("lead"), traces.one("search")
    assert lead.start_time < search.start_time < search.end_time < lead.end_time
    assert lead.attributes["truespan.estimated_time"] and search.attributes["truespan.estimated_time"]


def test_a_stream_inside_a_step_is_its_delegation_and_feeds_the_turn(traces):
    with truespan.watch() as turn, truespan.run("front"):
        truespan.translate([START, CALL, {"kind": "error", "run": "r1", "message": "provider unavailable"}])

    assert traces.tree() == ["run front success", "  delegation lead error", "    tool search error"]
    assert [(step.name, step.outcome) for step in turn.steps] == [
        ("front", "success"),
        ("lead", "error"),
        ("search", "error"),
    ]
    assert turn.annotate("Fine.") != "Fine."


def test_a_turn_needs_no_sdk():
    with truespan.watch() as turn:
        truespan.translate(FIXTURES / "js-parallel_delegations_in_one_node.jsonl.gz")

    assert ("analyst", "model overloaded") in [(step.name, step.reason) for step in turn.steps]


def test_a_traceparent_is_joined(traces):
    truespan.translate(EVENTS, traceparent=f"00-{'a' * 32}-{'b' * 16}-01")

    assert {span.context.trace_id for span in traces.steps} == {int("a" * 32, 16)}
    assert traces.one("lead").parent.span_id == int("b" * 16, 16)


def test_the_source_s_exception_passes_through_and_ends_every_step(traces):
    def events():
        yield from (START, CALL)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        truespan.translate(events())

    assert traces.tree() == ["run lead unknown", "  tool search unknown"]


def test_what_is_no_event_is_listed_and_never_raised():
    problems = [f"the stream event {number}: not an event; skipped" for number in (1, 2, 3, 4)]

    assert translated([None, "listening", object(), {"level": "info"}, *EVENTS], problems).tree() == TREE


def test_a_stream_of_the_wrong_kind_gets_one_message():
    (problem,) = truespan.translate([{"choices": []}] * 3).problems

    assert "looks like a model's chat completions" in problem


def test_misuse_is_named(tmp_path):
    async def events():
        yield START

    for wrong in (START, events()):
        with pytest.raises(TypeError, match=r"stream\.feed"):
            truespan.translate(wrong)
    with pytest.raises(ValueError, match="cannot be read"):
        truespan.translate(tmp_path / "missing.jsonl")
    with pytest.raises(ValueError, match="traceparent 'abc' is not valid"):
        truespan.translate(traceparent="abc")


def _lines(name):
    data = (FIXTURES / name).read_bytes()
    return [
        json.loads(line) for line in (gzip.decompress(data) if name.endswith(".gz") else data).splitlines()
    ]


def _spoil(value, chance):
    """Give one field, at any depth, a value of another type."""
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], (dict, list)) and value[key] and chance.random() < 0.7:
        _spoil(value[key], chance)
    else:
        value[key] = chance.choice([None, True, -1, 1e400, "", "\ud800", [], [[]], {}, {"a": {}}, [1]])


@pytest.mark.parametrize(
    "events",
    [
        pytest.param(EVENTS, id="tinyagents"),
        pytest.param(
            [
                ag_ui.START,
                *ag_ui.CALL,
                ag_ui.SUBAGENT,
                ag_ui.RESULT,
                ag_ui.PYDANTIC_AI,
                ag_ui.SNAPSHOT,
                ag_ui.DONE,
            ],
            id="AG-UI",
        ),
        *(
            pytest.param(_lines(name), id=name)
            for name in ("truespan-v1.jsonl", "js-hand_off.jsonl.gz", "core-0.3-agent_recovers.jsonl.gz")
        ),
    ],
)
def test_whatever_the_damage_and_disorder_every_span_ends_once(events, strict):
    text = json.dumps(events)
    for seed in range(40):
        chance, spoiled = random.Random(seed), json.loads(text)
        for event in chance.sample(spoiled, len(spoiled) // 3):
            _spoil(event, chance)
        spoiled.insert(chance.randrange(len(spoiled)), spoiled.pop(chance.randrange(len(spoiled))))
        traces, started = Traces(), []
        traces.provider._active_span_processor._span_processors[0].on_start = (
            lambda span, started=started, **_: started.append(span)
        )

        truespan.translate(spoiled, tracer_provider=traces.provider)

        traces.tree()
        assert len(traces.spans) == len(started), seed
        assert not strict, seed
