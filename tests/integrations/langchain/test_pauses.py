"""A pause keeps the story."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import truespan

from ...scenarios import cast
from ...scenarios.cast import agent, call
from ...scenarios.non_failures import THREAD
from ...scenarios.playing import ASYNC, QUESTION, SYNC, Run


def lead():
    tools = [cast.as_tool(cast.failing_researcher(), catch=True), cast.send_email()]
    return agent("lead", tools, call("ask"), call("send_email"), "Sent.", checkpointer=InMemorySaver())


@pytest.mark.parametrize("mode", SYNC + ASYNC)
def test_a_resume_links_to_its_pause_and_keeps_its_failed_hand_off(traces, mode):
    graph = lead()
    Run(mode)(graph, config=THREAD)
    with truespan.watch() as turn:
        Run(mode)(graph, Command(resume=True), THREAD)

    paused, resumed = traces.all("lead")
    assert paused.attributes["truespan.waiting_for"] == ("send_email",)
    assert [link.context.span_id for link in resumed.links] == [paused.context.span_id]
    assert resumed.attributes["truespan.has_failed_delegation"] is True
    assert "researcher" in turn.annotate("Sent.").lower()


def test_a_new_question_or_another_thread_takes_over_nothing(traces):
    graph = agent("lead", [cast.search()], "Fine.", checkpointer=InMemorySaver())
    lead().invoke(QUESTION, THREAD)
    graph.invoke(QUESTION, {"configurable": {"thread_id": "other"}})
    graph.invoke(QUESTION, THREAD)
    graph.invoke(None, THREAD)

    for span in traces.all("lead")[1:]:
        assert not span.links and span.attributes["truespan.failed_steps"] == 0


def test_a_run_names_the_call_that_waits_inside_its_delegation(traces):
    mailer = agent("mailer", [cast.send_email()], call("send_email"))
    tools = [cast.as_tool(mailer), cast.search()]
    agent("lead", tools, [call("ask"), call("search")], checkpointer=InMemorySaver()).invoke(QUESTION, THREAD)

    assert traces.one("lead").attributes["truespan.waiting_for"] == ("send_email",)


def test_a_run_that_stops_before_its_tools_names_them(traces):
    options = {"checkpointer": InMemorySaver(), "interrupt_before": ["tools"]}
    agent("lead", [cast.search()], call("search"), **options).invoke(QUESTION, THREAD)

    assert traces.one("lead").attributes["truespan.waiting_for"] == ("search",)


def test_a_resumes_question_is_the_persons_answer(traces):
    truespan.instrument(capture_content=True)
    graph = lead()
    graph.invoke(QUESTION, THREAD)
    graph.invoke(Command(resume={"approved": True}), THREAD)

    assert traces.all("lead")[-1].attributes["truespan.input"] == '{"approved": true}'
