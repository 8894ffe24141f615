"""Tests that run in CrewAI's environment."""

import importlib

import pytest
from openinference.instrumentation.crewai import CrewAIInstrumentor

from truespan.runtime import ambient

from ..plays import crewai as plays  # it turns CrewAI's telemetry off, so CrewAI's names come from it
from ._chat_rules import *  # noqa: F403
from ._chat_rules import ANSWER, INSTRUCTIONS, QUESTION


@pytest.fixture(params=["whole", "streamed"])
def ask(url, request):
    from crewai import LLM

    def run(function):
        model = LLM(
            model="openai/gpt-4o",
            base_url=url,
            api_key="none",
            temperature=0.5,
            stream=request.param == "streamed",
        )
        lead = plays.Agent(
            role="lead", goal="Help", backstory=INSTRUCTIONS, llm=model, tools=[plays.tool(function)]
        )
        with plays.heard():
            return lead.kickoff(QUESTION).raw

    return run


def test_every_patch_finds_its_target(traced):
    from truespan.integrations.crewai import PATCHES  # it looks at CrewAI, which has to be loaded

    traced()

    for patch in PATCHES.patches:
        importlib.import_module(patch.module)

    # Only OpenInference gives this subclass methods of its own.
    assert {patch.module for patch in PATCHES.missing} == {"crewai.flow.flow"}


def test_a_crews_inputs_name_its_user_and_chosen_metadata(traced):
    traced(metadata=["tenant"])

    plays.crew(plays.agent("lead", ANSWER)).kickoff({"user_id": "u7", "tenant": "acme", "topic": "tides"})

    assert {span.attributes["user.id"] for span in traced.spans()} == {"u7"}
    assert traced.spans("run")[0].attributes["truespan.metadata.tenant"] == "acme"
    assert "tides" not in traced.text()


def test_a_delegation_names_its_target_and_returns_to_its_caller(traced):
    traced()

    plays.delegation("native")

    (tool,) = (span.attributes for span in traced.spans("tool"))
    assert tool["gen_ai.transfer.target.name"] == "researcher"
    assert tool["gen_ai.transfer.mode"] == "return_to_caller"


@pytest.mark.parametrize(("node_spans", "nodes"), [(True, ["node research", "node write"]), (False, [])])
def test_only_the_methods_of_the_users_flow_are_nodes(traced, node_spans, nodes):
    traced(node_spans=node_spans)

    plays.workflow("flow")

    assert [span.name for span in traced.spans("node")] == nodes


def test_a_resumed_flow_links_to_the_paused_one(traced):
    traced()

    plays.pause_and_resume("sync")

    paused, resumed = traced.spans("run")
    assert paused.attributes["truespan.waiting_for"] == ("draft",)
    assert [link.context.span_id for link in resumed.links] == [paused.context.span_id]


def test_a_method_that_blocks_for_feedback_waits_for_a_person(traced):
    waits = []

    class Person:
        def request_feedback(self, context, flow):
            waits.append(ambient.current_step().waits_for_person)
            return "yes"

    class Review(plays.Flow):
        @plays.start()
        @plays.human_feedback(message="Send it?", provider=Person())
        def draft(self):
            waits.append(ambient.current_step().waits_for_person)

    traced()

    Review().kickoff()

    assert waits == [False, True]


@pytest.mark.parametrize("set_up", ["peer_first", "peer_last", "event_listener"])
def test_nothing_is_doubled_beside_openinference(traced, set_up):
    if set_up == "peer_last":
        traced()
    CrewAIInstrumentor().instrument(
        tracer_provider=traced.provider, use_event_listener=set_up == "event_listener"
    )
    try:
        traced()
        plays.sub_agent_recovers("sync")
    finally:
        CrewAIInstrumentor().uninstrument()

    spans = [span for span in traced.spans() if span.attributes.get("truespan.kind") != "model"]
    kinds = ["run", "delegation", "tool", "delegation", "tool", "tool"]
    assert [span.attributes.get("truespan.kind") for span in spans] == kinds
    ours = [span.name for span in spans if span.instrumentation_scope.name == "truespan"]
    assert len(ours) == 6 if set_up == "event_listener" else ours == ["invoke_agent researcher"]
    assert len({span.context.trace_id for span in traced.spans()}) == 1


def test_tracing_goes_on_once_openinference_is_removed(traced):
    CrewAIInstrumentor().instrument(tracer_provider=traced.provider)
    traced()
    CrewAIInstrumentor().uninstrument()

    plays.delegation("native")
    plays.workflow("flow")

    assert [span.name for span in traced.spans("run")] == ["invoke_agent team"] * 2
