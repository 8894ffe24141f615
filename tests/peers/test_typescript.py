"""`report` on what the real TypeScript libraries export. The scenarios are in typescript/play.mjs."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from .support import story

pytestmark = pytest.mark.node

# Model-labelled: the run's outcome, its hidden failures, and the sub-agents that its notice would name.
STORIES = {
    "healthy": ("success", [], []),
    "tool_throws": ("success", ["broken"], []),
    "returned_failure": ("success", ["soft"], []),
    "bad_arguments": ("success", ["lookup"], []),
    "bad_arguments_mended": ("success", [], []),
    "unknown_tool": ("success", ["nothing"], []),
    "retried": ("success", [], []),
    "other_work": ("success", ["flaky"], []),
    "lead_dies": ("error", [], []),
    "sub_agent_dies": ("success", ["model"], ["researcher"]),
    "sub_agent_at_limit": ("success", ["researcher"], ["researcher"]),
    # The spans of these two are alike.
    "lead_at_limit": ("unknown", [], []),
    "stops_on_purpose": ("unknown", [], []),
    "waits_for_approval": ("interrupted", [], []),
    "aborted": ("cancelled", [], []),
}
# An aborted stream looks like one that its reader left.
STREAMED = {"aborted": ("unknown", [], [])}
# With no inputs and outputs recorded, less is found, and nothing false.
PRIVATE = {
    **dict.fromkeys(("returned_failure", "bad_arguments", "unknown_tool", "other_work"), STORIES["healthy"]),
    "sub_agent_at_limit": ("success", [], ["researcher"]),
}
DIFFERENCES = {
    ("vercel6", "plain"): {},
    ("vercel6", "streamed"): STREAMED,
    ("vercel6", "private"): PRIVATE,
    ("vercel7", "plain"): {},
    ("vercel7", "streamed"): STREAMED,
    ("vercel7", "private"): {**PRIVATE, "aborted": ("error", [], [])},  # it hides the exception's type too
    ("mastra", "plain"): {},
    ("mastra", "streamed"): {},
    ("langgraph", "plain"): {
        "lead_at_limit": ("error", [], []),
        "stops_on_purpose": STORIES["healthy"],
        "aborted": None,  # the run's span is never exported
    },
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("node") / "typescript"
    shutil.copytree(Path(__file__).with_name("typescript"), directory)
    flags = ["--no-audit", "--no-fund", "--ignore-scripts", "--no-package-lock", "--legacy-peer-deps"]
    subprocess.run(["npm", "install", *flags], cwd=directory, check=True)
    return directory


def exports_of(project, library):
    exports = project / "exports" / library
    if not exports.exists():
        exports.mkdir(parents=True)
        result = subprocess.run(["node", "play.mjs", library, exports], cwd=project, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
    return exports


def sped_up(path, times, directory):
    """The export of a machine that is so many times as fast. Its starts are still whole milliseconds."""
    export = json.loads(path.read_text())
    spans = [span for each in export["resourceSpans"] for s in each["scopeSpans"] for span in s["spans"]]
    first = min(int(span["startTimeUnixNano"]) for span in spans)
    for span in spans:
        start, end = (int(span[key]) for key in ("startTimeUnixNano", "endTimeUnixNano"))
        new_start = first + (start - first) // times // 1_000_000 * 1_000_000
        span.update(startTimeUnixNano=str(new_start), endTimeUnixNano=str(new_start + (end - start) // times))
    (directory / path.name).write_text(json.dumps(export))
    return directory / path.name


@pytest.mark.timeout(900)
@pytest.mark.parametrize("times", [1, 3, 10, 1000])
@pytest.mark.parametrize(("library", "mode"), DIFFERENCES)
def test_each_scenario_is_judged_as_it_happened_at_any_speed(project, tmp_path, library, mode, times):
    exports = exports_of(project, library)
    expected = {name: each for name, each in (STORIES | DIFFERENCES[library, mode]).items() if each}

    found = {name: story(sped_up(exports / f"{mode}.{name}", times, tmp_path)) for name in expected}

    assert found == expected
