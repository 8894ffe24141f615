import pytest

from truespan import Finished, Recorder, Started

RUN = Started("r", "run", "lead")
TOOL = Started("t", "tool", "search", parent_id="r")
FAILED = Finished("t", "error", reason="rate limit exceeded")
DONE = Finished("r", "success")
TREE = ["run lead success", "  tool search error"]


def record(*events):
    with Recorder() as recorder:
        for event in events:
            recorder.record(event)


def test_a_finished_event_needs_an_outcome():
    with pytest.raises(TypeError):
        Finished("t")
    with pytest.raises(TypeError, match="needs an outcome"):
        Finished("t", None)


def test_a_wrong_kind_is_named():
    with pytest.raises(ValueError, match="not 'agent'"):
        Started("r", "agent", "lead")


@pytest.mark.parametrize(
    ("events", "tree"),
    [
        pytest.param([RUN, TOOL, FAILED, DONE], TREE, id="in order"),
        pytest.param(
            [RUN, RUN, TOOL, FAILED, TOOL, Finished("t", "success"), DONE, DONE], TREE, id="duplicates"
        ),
        pytest.param([RUN, FAILED, TOOL, DONE], TREE, id="a finish before its start"),
        pytest.param([RUN, DONE, TOOL, FAILED], TREE, id="a start after its parent's end"),
        pytest.param([RUN, TOOL, FAILED, DONE] * 2, TREE * 2, id="ids used again by the next run"),
        pytest.param([TOOL, FAILED], ["tool search error"], id="an unknown parent"),
        pytest.param([FAILED, DONE], ["tool unknown error"], id="finishes that never start"),
        pytest.param([RUN, TOOL, DONE], ["run lead success", "  tool search unknown"], id="no finish"),
        pytest.param([RUN, Finished("r", "ok")], ["run lead unknown"], id="a word that is no outcome"),
    ],
)
def test_disorder_has_a_defined_result(traces, events, tree):
    record(*events)

    assert traces.tree() == tree


def test_events_carry_their_times_and_usage(traces):
    record(
        Started("m", "model", "small", time_ns=10**18),
        Finished("m", "success", time_ns=10**18 + 5, output="four", input_tokens=7, output_tokens=2),
    )

    span = traces.one("chat small")
    assert (span.start_time, span.end_time) == (10**18, 10**18 + 5)
    assert span.attributes["gen_ai.usage.input_tokens"] == 7 and span.attributes["truespan.output.size"] == 4
