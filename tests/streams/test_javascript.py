"""LangChain JS. The fixtures are recordings of scenarios.mjs, with paths in stacks changed to /app/."""

import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..support.processes import ROOT, spans_in_file
from .support import FIXTURES, translated

PARALLEL = """
run lead success
  tool ask_analyst error
    delegation analyst error
      model ScriptedModel error
  tool ask_researcher success
    delegation researcher success
      tool search success
"""
TREES = {
    "uncaught": """
run lead error
  tool fetch_report error
""",
    "parallel_delegations": PARALLEL,
    "parallel_delegations_in_one_node": PARALLEL,
    "nested_delegations": """
run lead success
  tool ask success
    delegation manager success
      tool consult success
        delegation researcher success
          tool search success
""",
    "failure_swallowed_by_the_tool": """
run lead success
  tool ask success
    delegation analyst unknown
      model ScriptedModel unknown
""",
    "hand_off": """
run team success
  delegation researcher success
    tool search success
  delegation triage success
    tool transfer_to_researcher success
""",
    "interrupt_and_resume": """
run lead interrupted
  tool send_email interrupted
run lead success
  tool send_email success
""",
    "silent_death_then_another_run": """
run lead unknown
  tool fetch_report error
run lead success
  tool search success
run lead unknown
  model ScriptedModel unknown
run nightly success
  tool search success
""",
    "runs_side_by_side": """
run lead success
  tool search success
run lead success
  tool fetch_report error
""",
    "retries_run_out": """
run lead success
  tool ask error
    delegation analyst error
      model ScriptedModel error
      model ScriptedModel error
""",
    "a_retry_works": """
run lead success
  model ScriptedModel unknown
""",
    "model_call_limit": """
run lead error
  tool search success
""",
    "tool_call_limit": """
run lead error
  tool search success
  tool search error
""",
    "ended_on_purpose": "run lead success",
    "withheld_reply": """
run lead error
  model ScriptedModel error
""",
    "answers_after_its_last_tool_fails": """
run lead success
  tool fetch_report error
""",
    "last_tool_works": """
run lead success
  tool search success
""",
    "plain_chain": "run answer success",
}
RECORDED = [path.name.removeprefix("js-").removesuffix(".jsonl.gz") for path in sorted(FIXTURES.glob("js-*"))]


@pytest.mark.parametrize("name", RECORDED)
def test_a_recording_has_its_true_outcomes_and_parents(name):
    assert translated(FIXTURES / f"js-{name}.jsonl.gz").tree() == TREES[name].strip().splitlines()


def test_a_tool_s_pause_shows_without_the_run_s_chunks():
    lines = gzip.decompress((FIXTURES / "js-interrupt_and_resume.jsonl.gz").read_bytes()).splitlines()

    traces = translated([line for line in lines if b"on_chain_stream" not in line])

    assert traces.tree() == TREES["interrupt_and_resume"].strip().splitlines()


def test_an_error_loses_its_stack_and_keeps_its_class():
    span = translated(FIXTURES / "js-silent_death_then_another_run.jsonl.gz").one("fetch_report")

    assert (span.status.description, span.attributes["error.type"]) == ("rate limit exceeded", "TypeError")


@pytest.mark.parametrize(
    ("error", "outcome", "reason"),
    [
        (
            "This operation was aborted\n\nAbortError: This operation was aborted\n    at x",
            "cancelled",
            "This operation was aborted",
        ),
        (
            "no\n\nGraphInterrupt: quoted\n\nError: no\n\nGraphInterrupt: quoted\n    at x",
            "error",
            "no\n\nGraphInterrupt: quoted",
        ),
        ("a thrown string", "error", "a thrown string"),
        ({}, "error", "no reason given"),
    ],
)
def test_only_the_head_of_the_stack_names_the_class(error, outcome, reason):
    start = {"event": "on_tool_start", "name": "crawl", "run_id": "a"}

    (span,) = translated([start, {**start, "event": "on_tool_error", "data": {"error": error}}]).steps

    assert (span.attributes["truespan.outcome"], span.status.description) == (outcome, reason)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    directory = tmp_path_factory.mktemp("node") / "example"
    shutil.copytree(ROOT / "examples/langchain-js", directory, ignore=shutil.ignore_patterns("node_modules"))
    shutil.copy(Path(__file__).with_name("scenarios.mjs"), directory)
    subprocess.run(
        ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=directory, check=True
    )
    return directory


@pytest.mark.node
@pytest.mark.parametrize("name", TREES)
def test_a_real_run_has_its_true_outcomes_and_parents(example, name):
    events = subprocess.check_output(["node", "scenarios.mjs", name], cwd=example).splitlines()

    assert translated(events).tree() == TREES[name].strip().splitlines()


@pytest.mark.node
def test_the_example_piped_into_translate_gives_its_trace_with_real_times(example):
    output = example / "spans.jsonl"
    command = [sys.executable, "-m", "truespan", "translate", "-", "--output", output]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as translate:
        # More than a pipe holds, so that the agent starts only once the command is reading.
        translate.stdin.write(b"\n" * 2**20)
        translate.stdin.flush()
        subprocess.run(["node", "agent.mjs"], cwd=example, stdout=translate.stdin, check=True)

    assert translate.returncode == 0
    spans = {span["name"].split()[1]: span for span in spans_in_file(output)}
    line = [spans[name] for name in ("lead", "ask_researcher", "researcher", "search")]
    assert [span["attributes"]["truespan.outcome"] for span in line] == [
        "success",
        "error",
        "error",
        "success",
    ]
    assert [span.get("parentSpanId") for span in line] == [None, *(span["spanId"] for span in line[:-1])]
    assert spans["researcher"]["status"]["message"] == "rate limit exceeded"
    assert "truespan.estimated_time" not in spans["search"]["attributes"]
    assert int(spans["search"]["endTimeUnixNano"]) - int(spans["search"]["startTimeUnixNano"]) > 10**8
