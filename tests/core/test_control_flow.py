"""Control flow is known by its class, and not by a name that an application may use too."""

import asyncio

import pytest
from langgraph.errors import GraphInterrupt

from truespan.conventions.control_flow import outcome_of_recorded, verdict_of_exception

NAMES = ["CancelledError", "GraphInterrupt", "ParentCommand", "WaitingForEvent", "HumanFeedbackPending"]


@pytest.mark.parametrize("name", [*NAMES, "BaseExceptionGroup"])
def test_an_applications_exception_of_the_same_name_is_an_error(name):
    members = {"__module__": "shop.errors", "exceptions": [GeneratorExit()]}
    verdict = verdict_of_exception(type(name, (Exception,), members)("out of stock"))
    assert (verdict.outcome, verdict.reason) == ("error", "out of stock")
    assert outcome_of_recorded([name, f"shop.errors.{name}"]) == "error"


def test_a_subclass_of_control_flow_is_control_flow():
    assert verdict_of_exception(type("Pause", (GraphInterrupt,), {})()).outcome == "interrupted"
    assert verdict_of_exception(type("Stop", (asyncio.CancelledError,), {})()).outcome == "cancelled"


def test_a_bare_name_on_a_span_takes_its_package_from_the_exception_event():
    assert outcome_of_recorded(["WaitingForEvent"]) == "error"
    assert outcome_of_recorded(["WaitingForEvent", "workflows.runtime.WaitingForEvent"]) == "interrupted"
    assert outcome_of_recorded(["GraphInterrupt", "ValueError"]) == "error"
