"""Agno, smolagents and the Anthropic SDK's tool runner, which truespan knows only by their spans."""

import subprocess

import pytest

import truespan

from ..support.processes import ROOT
from .support import peer_python, story

pytestmark = pytest.mark.peers

# Model-labelled: the hidden failures, and the sub-agents that the notice names.
STORIES = {
    "healthy": ([], []),
    "tool_raises": (["broken"], []),
    "unknown_tool": (["nothing"], []),
    "bad_arguments": (["lookup"], []),
    "sub_agent_dies": (["model"], ["researcher"]),
    "sub_agent_at_limit": (["researcher"], ["researcher"]),
}
DIFFERENCES = {
    "agno": {"sub_agent_at_limit": (["lookup"], [])},  # the call is refused, and the agent then answers
    "smolagents": {"bad_arguments": (["unknown"], [])},  # no span names the tool
    "anthropic": {"unknown_tool": ([], [])},  # it looks like a call that the application answered
    "anthropic_with_content": {},
}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    directory = tmp_path_factory.mktemp("observed")
    for set_up in ("alone", "instrument"):
        (directory / set_up).mkdir()
        command = [peer_python("observed"), "-m", "tests.peers.observed_agents", set_up, directory / set_up]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    return directory


@pytest.mark.parametrize("name", STORIES)
@pytest.mark.parametrize("library", DIFFERENCES)
def test_the_turn_and_both_files_tell_what_happened(exports, library, name):
    hidden, notice = (STORIES | DIFFERENCES[library])[name]
    turn = truespan.Turn.from_json((exports / f"instrument/{library}.{name}.turn").read_text())

    assert len(turn.hidden_failures) == len(hidden)
    assert ("researcher could not finish" in turn.annotate("Fine.")) == bool(notice)
    assert story(exports / f"instrument/{library}.{name}") == ("success", hidden, notice)
    if (library, name) == ("smolagents", "sub_agent_dies"):
        hidden = ["researcher"]  # its span never ends, so its model call is in no run
    assert story(exports / f"alone/{library}.{name}") == ("success", hidden, notice)


@pytest.mark.parametrize(
    "name",
    ["anthropic.answered_by_hand", "anthropic_with_content.answered_by_hand", "anthropic.unknown_tool"],
)
def test_a_call_with_no_span_and_no_sign_of_failure_is_unknown(exports, name):
    turn = truespan.Turn.from_json((exports / f"instrument/{name}.turn").read_text())

    assert [step.outcome for step in turn.steps if step.outcome != "success"] == ["unknown"]
    assert story(exports / f"alone/{name}") == ("success", [], [])
