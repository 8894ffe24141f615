"""What the shared scenarios leave out: content, redaction, links, `audit`, and switching on and off."""

import functools
import json

import pytest

from truespan.analysis.audit import audit

from .harness import played, run_in
from .probe import SECRET

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(1800)]

PYDANTIC_AI, AGENT_FRAMEWORK = (
    pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("pydantic_ai", "agent_framework")
)
both = pytest.mark.parametrize("name", [PYDANTIC_AI, AGENT_FRAMEWORK])
pydantic_ai = pytest.mark.parametrize("name", [PYDANTIC_AI])


@functools.cache
def probed(name):
    return json.loads(run_in(name, "-m", "tests.frameworks.probe", name).stdout)


def named(spans, name):
    return [span for span in spans if span["name"] == name]


@both
def test_every_patch_finds_its_target(name):
    assert probed(name)["missing"] == (
        ["_cancel_task"] if name == "pydantic_ai" else []
    )  # for older versions


@both
def test_a_failure_has_its_reason_and_no_content_goes_out_by_default(name):
    spans = probed(name)["default"]

    (send,) = named(spans, "execute_tool send")
    assert send["status"]["description"] == "cannot sign in as jo@example.com"
    assert SECRET not in json.dumps(spans)


@both
def test_content_and_reasons_are_redacted(name):
    text = json.dumps(probed(name)["redacted"])

    assert "the word is ***" in text and "cannot sign in as ***" in text
    assert SECRET not in text and "jo@example.com" not in text


@both
def test_a_resume_links_to_its_pause_and_takes_over_its_failure(name):
    paused, resumed = named(probed(name)["resume"], "invoke_agent lead")

    assert paused["attributes"]["truespan.waiting_for"] == ["send"]
    assert [link["context"]["span_id"] for link in resumed["links"]] == [paused["context"]["span_id"]]
    assert resumed["attributes"]["truespan.has_unrecovered_delegation"] is True


@both
def test_no_hook_outlasts_uninstrument(name):
    spans = probed(name)["uninstrumented"]

    assert not named(spans, "execute_tool nobody")
    assert bool(spans) == (name == "agent_framework")


@pydantic_ai
def test_its_content_follows_capture_content(name):
    (lookup,) = named(probed(name)["captured"], "execute_tool lookup")

    assert lookup["attributes"]["gen_ai.tool.call.result"] == f"the word is {SECRET}"


@pydantic_ai
def test_a_run_has_its_user_and_only_the_metadata_that_was_named(name):
    spans = probed(name)["default"]

    assert named(spans, "invoke_agent lead")[0]["attributes"]["truespan.metadata.tenant"] == "acme"
    assert {span["attributes"]["user.id"] for span in spans} == {"jo"}


@pydantic_ai
def test_an_agent_is_still_named_after_its_variable(name):
    assert named(probed(name)["unnamed"], "invoke_agent concierge")


@pydantic_ai
def test_the_applications_own_choice_of_tracing_stands(name):
    (outer,) = probed(name)["elsewhere"]

    assert outer["attributes"]["truespan.outcome"] == "success"
    assert probed(name)["opted_out"] == []


FAILURES, PAUSES = "failures_shown_as_healthy", "pauses_shown_as_errors"
_BLOCKED = {FAILURES: {"scripted", "researcher"}}
FINDINGS = {
    "pydantic_ai": {
        "reply_flagged": {FAILURES: {"scripted"}},
        "reply_failed": {FAILURES: {"ask", "researcher", "scripted"}},
        "tool_returns_its_failure_as_text": {FAILURES: {"lookup"}},
        "model_blocked": {FAILURES: {"scripted"}},
        "sub_agent_blocked": _BLOCKED,
        "mcp_result_passed_on": {FAILURES: {"lookup"}},
        "pause_in_older_format": {PAUSES: {"send"}},
    },
    "agent_framework": {
        "model_blocked": {FAILURES: {"scripted", "lead"}},
        "sub_agent_blocked": _BLOCKED,
        **{f"tool_returns_failure:{mode}": {FAILURES: {"lookup"}} for mode in ("text", "dict", "content")},
        "budget_exhausted": {FAILURES: {"lead"}},
        "sub_agent_out_of_budget": {FAILURES: {"researcher"}},
        "lead_repeats_the_limits_sentence": {FAILURES: {"researcher"}},
        "pause_in_sub_agent": {PAUSES: {"ask", "send"}},
    },
}


def wrong_statuses(play):
    found = audit(play.spans).to_json()["findings"]
    names = {kind: {row["name"] for row in found[kind]["by_name"]} for kind in (FAILURES, PAUSES)}
    return {kind: each for kind, each in names.items() if each}


@both
def test_audit_finds_what_the_frameworks_own_spans_show_and_no_more(name):
    plays = played(name, "alone")

    assert {title: wrong_statuses(play) for title, play in plays.items()} == {
        title: FINDINGS[name].get(title) or FINDINGS[name].get(title.partition(":")[0], {}) for title in plays
    }


@both
def test_audit_finds_no_wrong_status_in_what_we_export(name):
    assert not [title for title, play in played(name, "beside").items() if wrong_statuses(play)]
