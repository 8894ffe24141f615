"""The rules of `causes`, on rows alone."""

import pytest

from truespan.core.causes import causes, notices_due, outstanding
from truespan.core.outcomes import Kind, Outcome
from truespan.core.passing_on import quotes
from truespan.core.rows import Row

SECOND = 10**9


def step(kind, name, outcome, start, end, *children, reason="down", **more):
    """A step and those beneath it. Times are in seconds, and an id is the name and the start."""
    row = {
        "id": f"{name}@{start}",
        "kind": Kind(kind),
        "name": name,
        "outcome": outcome and Outcome(outcome),
        **more,
    }
    row.update(
        start_ns=int(start * SECOND),
        end_ns=int(end * SECOND),
        reason=None if outcome == "success" else reason,
    )
    return [row, *({"parent_id": row["id"], **each} for child in children for each in child)]


def rows(*trees):
    return sorted((Row(**each) for tree in trees for each in tree), key=lambda row: row.start_ns)


def lead(*children, outcome="success", **more):
    return rows(step("run", "lead", outcome, 0, 100, *children, **more))


def judged(steps, **options):
    found = causes(steps, **options)
    return {
        each.step.id: "hidden" if each.hidden else "made good" if each.made_good else "shown"
        for each in found
    }


def named(steps):
    return [row.id for row in outstanding(steps)]


def test_a_failure_is_hidden_only_in_a_run_that_succeeded():
    search = step("tool", "search", "error", 1, 2)
    assert judged(lead(search)) == {"search@1": "hidden"}
    assert (
        judged(lead(search, outcome="error")) == judged(lead(search, outcome=None)) == {"search@1": "shown"}
    )


def test_background_work_that_fails_after_its_run_is_not_hidden():
    assert judged(lead(step("delegation", "indexer", "error", 1, 200, detached=True))) == {
        "indexer@1": "shown"
    }
    assert judged(lead(step("delegation", "indexer", "error", 1, 2, detached=True))) == {
        "indexer@1": "hidden"
    }


@pytest.mark.parametrize(
    "stopped", [{"outcome": "cancelled"}, {"outcome": "error", "forced_end": "parent_failed"}]
)
def test_a_step_that_its_parents_failure_stopped_is_no_cause(stopped):
    search = step("tool", "search", start=1, end=100, **stopped)
    assert judged(lead(search, outcome="error")) == {"lead@0": "shown"}


@pytest.mark.parametrize(
    ("cancelled_at", "expected"), [(2.1, ["a@1"]), (3, ["a@1", "b@1"]), (1.9, ["a@1", "b@1"])]
)
def test_a_step_that_is_cancelled_just_after_a_sibling_failed_is_no_cause(cancelled_at, expected):
    steps = lead(step("tool", "a", "error", 1, 2), step("tool", "b", "cancelled", 1, cancelled_at))
    assert list(judged(steps)) == expected


def test_a_cancelled_step_is_missing_work_if_only_its_failed_sibling_was_retried():
    tries = (
        step("tool", "a", "error", 1, 2),
        step("tool", "b", "cancelled", 1, 2.1),
        step("tool", "a", "success", 3, 4),
    )
    assert judged(lead(*tries)) == {"a@1": "made good", "b@1": "hidden"}


@pytest.mark.parametrize(
    ("kind", "reason", "goes_on", "reply_id", "is_cause"),
    [
        ("delegation", "search failed: down", True, None, False),
        ("delegation", "no sources", False, None, False),
        ("delegation", "no sources", True, None, True),
        ("delegation", "the download broke", True, None, True),
        ("delegation", "no sources", False, "reply", True),
        ("node", "no sources", False, None, True),
        ("node", "down", False, None, False),
    ],
)
def test_a_step_that_passes_on_a_childs_failure_is_no_cause(kind, reason, goes_on, reply_id, is_cause):
    children = [step("tool", "search", "error", 2, 3, reply_id=reply_id)]
    children += [step("tool", "read", "success", 4, 5)] * goes_on
    found = judged(lead(step(kind, "researcher", "error", 1, 9, *children, reason=reason)))
    assert "search@2" in found and ("researcher@1" in found) == is_cause


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        ("OSError('timeout')", "timeout", True),
        ("the tool said that the index is down today", "the index is do…", True),
        ("timeout budget exceeded", "timeout", False),
        ("order 14045 is missing", "404", False),
    ],
)
def test_a_short_reason_is_quoted_only_where_it_stands_apart(outer, inner, expected):
    assert quotes(outer, inner) is expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {}, "made good"),
        ({"task": 1}, {"task": 1}, "made good"),
        ({"task": 1}, {}, "made good"),
        ({}, {"task": 0}, "made good"),
        ({"task": 1}, {"task": 0}, "hidden"),
        ({}, {"name": "Search"}, "hidden"),
        ({}, {"kind": "retrieval"}, "hidden"),
        ({}, {"outcome": "unknown"}, "hidden"),
        ({}, {"start": 1.5}, "hidden"),
        ({"reply_id": "r", "call_id": "1"}, {"reply_id": "r", "call_id": "2"}, "hidden"),
        ({"reply_id": "r", "call_id": "1"}, {"reply_id": "r", "call_id": "1"}, "made good"),
    ],
)
def test_a_retry_is_a_later_success_of_the_same_kind_name_and_task(first, second, expected):
    retry = step(**{"kind": "tool", "name": "search", "outcome": "success", "start": 3, "end": 4, **second})
    assert judged(lead(step("tool", "search", "error", 1, 2, **first), retry)) == {"search@1": expected}


def test_one_success_makes_good_a_line_of_tries_and_not_two_side_by_side():
    retry = step("tool", "a", "success", 7, 8)
    in_line = lead(step("tool", "a", "error", 1, 2), step("tool", "a", "error", 3, 4), retry)
    side_by_side = lead(step("tool", "a", "error", 1, 4), step("tool", "a", "error", 3, 5), retry)
    assert list(judged(in_line).values()) == ["made good", "made good"]
    assert list(judged(side_by_side).values()) == ["hidden", "made good"]


def test_a_retried_delegation_makes_good_all_beneath_it_unless_its_tool_had_another_task():
    def play(task):
        agent = step("delegation", "researcher", "error", 2, 4, step("model", "m", "error", 2.5, 3))
        retry = step(
            "tool", "ask", "success", 6, 9, step("delegation", "researcher", "success", 7, 8), task=task
        )
        return lead(step("tool", "ask", "error", 1, 5, agent, target="researcher", task=1), retry)

    assert (judged(play(1)), named(play(1))) == ({"m@2.5": "made good"}, [])
    assert (judged(play(0)), named(play(0))) == ({"m@2.5": "hidden"}, ["researcher@2"])
    assert [is_partial for _, is_partial in notices_due(play(0))] == [True]


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        ("error", "error", "a@2"),
        ("error", "unknown", "a@1"),
        ("success", "error", "a@2"),
        ("error", "success", "a@1"),
    ],
)
def test_of_two_nested_delegations_of_one_name_the_worse_or_the_inner_is_named(outer, inner, expected):
    steps = lead(step("delegation", "a", outer, 1, 9, step("delegation", "a", inner, 2, 3)))
    assert [(row.id, is_partial) for row, is_partial in notices_due(steps)] == [(expected, False)]


def test_a_failed_run_is_hidden_only_among_the_runs_of_one_answer():
    steps = rows(step("run", "searcher", "error", 1, 2), step("run", "writer", "success", 3, 4))
    assert (judged(steps), judged(steps, one_answer=True)) == (
        {"searcher@1": "shown"},
        {"searcher@1": "hidden"},
    )


def test_a_deep_chain_needs_no_recursion():
    steps = [
        Row(id=str(n), parent_id=str(n - 1), kind=Kind.DELEGATION, name=f"agent {n}", outcome=Outcome.ERROR)
        for n in range(20_000)
    ]
    assert len(outstanding(steps)) == 20_000 and list(judged(steps)) == ["19999"]
