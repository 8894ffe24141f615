"""The Claude Agent SDK beside other tracers, and its CLI's output through `translate`."""

import json

import pytest

import truespan

from ..support.processes import truespan_command
from .harness import FRAMEWORKS, played, run_in
from .judging import faults_with_truespan

NAME = "claude_agent_sdk"
pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(1800), pytest.mark.xdist_group(NAME)]
TRACEPARENT = f"00-{'1' * 32}-{'2' * 16}-01"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    directory = tmp_path_factory.mktemp("claude")
    run_in(NAME, "-m", f"tests.frameworks.inside.{NAME}", directory, TRACEPARENT)
    return directory


def test_a_recording_has_the_same_outcomes_and_notice_as_a_live_run(recorded, traces):
    with truespan.watch() as turn:
        assert truespan.translate(recorded / "frames.jsonl").problems == []

    assert traces.tree() == [
        "run claude success",
        "  tool Agent error",
        "    delegation researcher error",
        "      tool Bash error",
        "  tool Agent success",
        "    delegation writer success",
    ]
    assert turn.annotate("").startswith("Note: researcher could not finish (service unavailable)")
    tokens = [span.attributes.get("gen_ai.usage.output_tokens") for span in traces.spans]
    assert list(filter(None, tokens)) == [25]
    assert not any("truespan.estimated_time" in span.attributes for span in traces.spans)


def test_a_recording_that_is_cut_off_is_unknown(recorded, traces):
    lines = (recorded / "frames.jsonl").read_text().splitlines()
    truespan.translate(lines[: next(n for n, line in enumerate(lines) if '"task_started"' in line) + 1])

    assert traces.tree() == [
        "run claude unknown",
        "  tool Agent unknown",
        "    delegation researcher unknown",
    ]


def test_beside_the_clis_own_spans_no_step_counts_twice(recorded, tmp_path):
    ours, own = tmp_path / "ours.jsonl", recorded / "own.jsonl"
    truespan_command(
        "translate", recorded / "frames.jsonl", "-o", ours, "--traceparent", TRACEPARENT, check=0
    )
    (both := tmp_path / "both.jsonl").write_text(ours.read_text() + own.read_text())
    alone, beside = (json.loads(truespan_command("report", "--json", each).stdout) for each in (ours, both))

    assert "claude_code.tool" in own.read_text() and "1" * 32 in own.read_text()
    assert beside == alone and alone["causes"]


def test_beside_openinference_no_step_or_token_counts_twice():
    plays = FRAMEWORKS[NAME].plays_of({"answers", "sub_agent_fails", "sub_agent_out_of_budget"})
    for title, play in played(NAME, "beside", plays).items():
        faults = [each for each in faults_with_truespan(play) if "input tokens" not in each]
        theirs = [span for span in play.spans if span.scope.startswith("openinference")]

        assert not faults, (title, play.tree())
        assert theirs and not any("truespan.kind" in span.attributes for span in theirs)
        assert not any("gen_ai.usage.input_tokens" in span.attributes for span in play.spans)
