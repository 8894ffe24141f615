"""Real runs, recorded with `astream_events`, against what the live adapter made of the same run."""

import json
import sys

import pytest
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM
from langchain_core.prompts import PromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.tracers.event_stream import _AstreamEventsCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver

import truespan

from ..scenarios import SCENARIOS, cast
from ..scenarios.non_failures import THREAD
from ..scenarios.playing import QUESTION
from ..support.traces import outcome
from .support import FIXTURES, SERIALISATIONS, recorded, translated

# On Python 3.10, an agent's model calls do not reach its stream.
HAS_MODELS = sys.version_info >= (3, 11)
IS_OLD = "on_chain_error" not in vars(_AstreamEventsCallbackHandler) or not HAS_MODELS
needs_error_events = pytest.mark.skipif(IS_OLD, reason="these streams lack errors or model calls")

# The reader of the stream is what stops, so the stream does not say how these ended.
CUT_SHORT = {"timeout", "reader_leaves_during_a_delegation"}
# Only a model's own events show the failed call.
IN_THE_REPLY = {
    "last_tool_call_does_not_parse",
    "one_of_two_tool_calls_does_not_parse",
    "providers_tool_fails",
}
# These race the stream's end.
RACY = {"ctrl_c", "step_timeout_leaves_a_thread"}
NAMES = [name for name, each in SCENARIOS.items() if "astream_events" in each.modes and name not in RACY]


def play(name, tracer=None, **options):
    if not SCENARIOS[name].is_available:
        pytest.skip(f"needs {SCENARIOS[name].needs}")
    return recorded(SCENARIOS[name].function, tracer, **options)


def names(steps):
    return sorted(span.name for span in steps if HAS_MODELS or not span.name.startswith("chat"))


def details(traces):
    """All that the spans say, but for times, the exception's class, and what no event carries."""
    ignored = ("truespan.estimated_time", "error.type", "gen_ai.tool.description")
    return sorted(
        (
            span.name,
            span.status.description or "",
            [str(a) for a in sorted(span.attributes.items()) if a[0] not in ignored],
        )
        for span in traces.steps
    )


@needs_error_events
@pytest.mark.parametrize("name", [name for name in NAMES if name not in CUT_SHORT])
def test_a_recording_gives_the_spans_that_the_live_adapter_gave(traces, name):
    for serialisation, events in play(name, traces.tracer).items():
        translation = translated(events)

        assert translation.tree(models=True) == traces.tree(models=True), serialisation
        assert details(translation) == details(traces), serialisation


# An older stream has no event for a parser that raises, and so lacks its step.
@pytest.mark.parametrize("name", [n for n in NAMES if "parser" not in n] if IS_OLD else sorted(CUT_SHORT))
def test_what_a_stream_does_not_show_is_unknown_and_never_wrong(traces, name):
    streams = play(name, traces.tracer)
    truth = {(span.name, outcome(span)) for span in traces.steps}
    if IS_OLD:  # with no sibling's error to explain it, `str` leaves a cancellation a bare failure
        truth |= {(step, "error") for step, ending in truth if ending == "cancelled"}

    for events in streams.values():
        steps = translated(events).steps
        if HAS_MODELS or name not in IN_THE_REPLY:
            assert names(steps) == names(traces.steps)
        assert all((span.name, outcome(span)) in truth or outcome(span) == "unknown" for span in steps)


@pytest.mark.parametrize(
    "name", ["tool_node_catches_the_error", "interrupt_inside_a_delegation", "agent_recovers"]
)
def test_a_stream_with_no_error_events_still_shows_its_failures(name):
    assert translated(FIXTURES / f"core-0.3-{name}.jsonl.gz").tree() == SCENARIOS[name].tree


@needs_error_events
def test_an_exception_keeps_its_class_where_the_serialisation_has_it():
    streams = play("raised_tool")

    types = {
        name: translated(each).one("fetch_report").attributes["error.type"] for name, each in streams.items()
    }

    assert types == {
        **dict.fromkeys(("dumps", "default_repr", "objects"), "RuntimeError"),
        **dict.fromkeys(("default_str", "model_dump"), "_OTHER"),
    }


@needs_error_events
def test_an_exception_with_no_text_is_no_cancellation():
    lead = cast.agent("lead", [cast.make_tool("crawl", cast.raising(TimeoutError()))], cast.call("crawl"))

    for events in recorded(lambda run: run(lead, raises=TimeoutError)).values():
        assert translated(events).tree() == ["run lead error", "  tool crawl error"]


@pytest.mark.parametrize(
    ("name", "options", "tree"),
    [
        (
            "deepagents_task",
            {"include_types": ["tool"]},
            ["tool task success", "  delegation researcher success", "    tool search success"],
        ),
        (
            "failed_task_ends_the_run",
            {"include_types": ["tool"]},
            ["tool task error", "  delegation researcher error", "    tool fetch_report error"],
        ),
        ("deepagents_task", {"exclude_names": ["researcher"]}, SCENARIOS["deepagents_task"].tree),
        ("deepagents_task", {"exclude_names": ["model", "tools"]}, SCENARIOS["deepagents_task"].tree),
    ],
)
@needs_error_events
def test_a_filtered_stream_keeps_its_shape(name, options, tree):
    assert translated(play(name, **options)["dumps"]).tree() == tree


def test_middlewares_stand_in_is_no_answer_in_a_stream_with_no_model_calls():
    for events in play("model_retries_run_out", exclude_types=["chat_model"]).values():
        assert translated(events).tree() == [
            "run lead success",
            "  tool ask unknown",
            "    delegation scout unknown",
        ]


@needs_error_events
def test_that_a_tool_returned_does_not_show_that_its_unseen_agent_succeeded():
    researcher = cast.researcher()

    async def ask():
        return (await researcher.ainvoke(QUESTION))["messages"][-1].content

    lead = cast.agent("lead", [cast.make_tool("ask", lambda: None, ask)], cast.call("ask"), "Done.")

    events = recorded(lambda run: run(lead), include_types=["tool"])["dumps"]

    assert translated(events).tree() == [
        "tool ask success",
        "  delegation researcher unknown",
        "    tool search success",
    ]


@needs_error_events
@pytest.mark.parametrize(
    "name", ["structured_answer_is_asked_for_again", "structured_answer_beside_a_failed_tool"]
)
def test_a_stream_with_no_model_calls_shows_its_structured_answers(name):
    for events in play(name, exclude_types=["chat_model"]).values():
        assert translated(events).tree() == SCENARIOS[name].tree


def test_a_hand_off_to_an_agent_that_is_filtered_out_is_no_failure():
    events = play("swarm_hand_off", exclude_names=["researcher"])["dumps"]

    assert not [line for line in translated(events).tree() if line.endswith("error")]


@pytest.mark.parametrize("mode", ["updates", ["updates", "values"]])
@pytest.mark.parametrize("subgraphs", [False, True])
def test_a_pause_shows_in_any_stream_mode_that_has_updates(mode, subgraphs):
    options = {"checkpointer": InMemorySaver(), "interrupt_before": ["tools"]}
    lead = cast.agent("lead", [cast.search()], cast.call("search"), **options)

    for events in recorded(
        lambda run: run(lead, config=THREAD), stream_mode=mode, subgraphs=subgraphs
    ).values():
        assert translated(events).tree() == ["run lead interrupted"]


@needs_error_events
def test_a_pause_that_the_stream_mode_hides_is_no_success():
    options = {"checkpointer": InMemorySaver(), "interrupt_before": ["tools"]}
    lead = cast.agent("lead", [cast.search()], cast.call("search"), **options)

    for events in recorded(lambda run: run(lead, config=THREAD), stream_mode="custom").values():
        assert translated(events).tree() == ["run lead unknown"]


def test_retrievers_and_plain_models_are_steps():
    class Library(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return [Document("anvils"), Document("rockets")]

    chain = {"pages": Library()} | PromptTemplate.from_template("{pages}") | FakeListLLM(responses=["Fine."])

    for events in recorded(lambda run: run(chain.with_config(run_name="answer"), "Acme")).values():
        translation = translated(events)
        assert translation.tree(models=True) == [
            "run answer success",
            "  retrieval Library success",
            "  model FakeListLLM success",
        ]
        assert translation.one("Library").attributes["truespan.output.size"] == len("anvils\nrockets")


@needs_error_events
@pytest.mark.parametrize("serialisation", SERIALISATIONS)
def test_content_is_captured_as_it_is_live(traces, serialisation):
    truespan.instrument(capture_content=True)

    translation = translated(play("agent_as_a_tool")[serialisation])

    assert details(translation) == details(traces)


@needs_error_events
def test_no_lost_line_turns_a_failure_into_a_success_or_loses_a_step():
    events = play("failed_delegation_is_caught")["dumps"]
    whole = translated(events).steps
    failures = {span.name for span in whole if outcome(span) == "error"}

    for index in range(len(events)):
        traces = translated(events[:index] + events[index + 1 :])

        traces.tree()
        assert len(traces.steps) == len(whole), index
        assert not [span for span in traces.steps if span.name in failures and outcome(span) == "success"], (
            index
        )


def test_a_stream_may_stop_anywhere():
    events = play("nested_delegations")["dumps"]

    for count in range(1, len(events)):
        traces = translated(events[:count])

        assert all(line.endswith(("success", "unknown")) for line in traces.tree())
        assert all(outcome(span) == "unknown" for span in traces.all("lead"))


def test_a_node_that_gets_no_closing_event_is_an_unknown_step():
    events = [each for each in play("node_is_retried")["objects"] if each["event"] != "on_chain_error"]

    assert sorted(map(outcome, translated(events).all("charge"))) == ["success", "unknown", "unknown"]


@needs_error_events
def test_a_graph_that_complains_after_a_call_with_no_closing_event_is_unknown():
    events = play("graph_returns_its_failure_as_text")["objects"]

    traces = translated([each for each in events if not each["event"].endswith("_error")])

    assert outcome(traces.one("researcher")) == "unknown"


def test_repeated_lines_make_no_more_spans():
    events = play("agent_as_a_tool")["dumps"]

    assert translated([each for each in events for _ in range(2)]).tree(True) == translated(events).tree(True)


def test_interleaved_runs_stay_apart():
    first, second = play("agent_as_a_tool")["dumps"], play("unknown_tool")["dumps"]
    mixed = [each for pair in zip(first, second, strict=False) for each in pair] + first[len(second) :]

    assert translated(mixed).tree() == SCENARIOS["agent_as_a_tool"].tree + SCENARIOS["unknown_tool"].tree


def test_a_version_7_id_dates_a_recording_and_the_time_is_flagged():
    event = {"event": "on_tool_start", "name": "search", "run_id": "01977420-dc00-7000-8000-000000000000"}

    (span,) = translated([event]).steps

    assert span.start_time == 1_750_000_000 * 10**9 and span.attributes["truespan.estimated_time"]


@pytest.mark.parametrize(
    "wrap", [str, lambda text: {"lc": 1, "type": "not_implemented", "id": ["x"], "repr": text}]
)
def test_a_repr_is_never_evaluated(tmp_path, wrap):
    mark = tmp_path / "evaluated"
    code = f"open({str(mark)!r}, 'w')"
    start = {"event": "on_tool_start", "name": "search", "parent_ids": []}
    message = f"ToolMessage(content={code}, tool_call_id='1', status='error')"
    events = [
        {**start, "run_id": "a"},
        {
            **start,
            "run_id": "a",
            "event": "on_tool_end",
            "data": {"output": wrap(f"Command(update={{'m': [{message}]}})")},
        },
        {**start, "run_id": "b"},
        {**start, "run_id": "b", "event": "on_tool_error", "data": {"error": wrap(f"ValueError({code})")}},
    ]

    assert translated(events).tree() == ["tool search error"] * 2
    assert not mark.exists()


def test_a_result_that_quotes_a_failed_message_is_a_success():
    quote = "content='x' tool_call_id='1' status='error' \" ToolMessage(status='error')"
    lead = cast.agent("lead", [cast.make_tool("search", lambda: quote)], cast.call("search"), "Done.")

    for events in recorded(lambda run: run(lead)).values():
        assert translated(events).tree() == ["run lead success", "  tool search success"]


def test_runs_that_die_in_silence_do_not_pile_up(monkeypatch, traces):
    monkeypatch.setattr("truespan.streams.langchain.MAX_OPEN_RUNS", 5)
    start = json.loads(play("agent_as_a_tool")["dumps"][0]) | {"metadata": {"ls_integration": "langgraph"}}
    traces.exporter.clear()

    with truespan.translate() as stream:
        for number in range(20):
            stream.feed({**start, "run_id": str(number)})
        assert [span.attributes["truespan.forced_end"] for span in traces.steps] == ["max_age"] * 15
    assert len(traces.steps) == 20
