import asyncio
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import truespan
from truespan.conventions.control_flow import verdict_of_exception
from truespan.core.outcomes import read_outcome
from truespan.core.reasons import reason_from
from truespan.core.text import capped


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("Error: ValueError('no')\n Please fix your mistakes.", "ValueError('no')"),
        ("Error rates fell", "Error rates fell"),
        (ValueError("no"), "no"),
        (TimeoutError(), "TimeoutError"),
        ({"error": {"message": "quota"}}, "quota"),
        (SimpleNamespace(message="quota"), "quota"),
        ([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}], "a b"),
        ({"code": 7}, '{"code": 7}'),
        (404, "404"),
        (b"\xffx", "\ufffdx"),
        ("a\udcffb", "a?b"),
        (None, "no reason given"),
        ("Error:  ", "no reason given"),
        (Unprintable(), "Unprintable"),
        ("x" * 10_000_000, "x" * 299 + "…"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_reason_comes_from_anything(source, reason):
    assert reason_from(source) == reason


TEXT = st.text(st.characters(), max_size=400)
KEYS = st.sampled_from(["message", "error", "other"])


@given(
    st.recursive(
        st.none() | TEXT | st.binary() | st.floats(), lambda x: st.lists(x) | st.dictionaries(KEYS, x)
    )
)
def test_a_reason_is_short_encodable_and_never_empty(source):
    reason = reason_from(source)

    assert 1 <= len(reason) <= 300 and reason.encode()


@given(TEXT, st.integers(10, 100), st.booleans())
def test_a_cap_counts_bytes(text, limit, keep_end):
    assert len(capped(text, limit, keep_end=keep_end).encode()) <= limit


def test_redaction_comes_before_the_cut_that_would_halve_a_secret():
    truespan.instrument(redact=lambda text: text.replace("sk-0123456789", "***"))

    assert reason_from("x" * 292 + "sk-0123456789") == "x" * 292 + "***"


@pytest.mark.parametrize("value", ["ok", "SUCCESS", "", None, True, 0, ["success"]])
def test_a_status_that_is_not_known_is_unknown(value):
    assert read_outcome(value) == "unknown"


def test_control_flow_is_matched_by_family():
    from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand

    class NewKindOfPause(GraphBubbleUp):
        pass

    outcomes = {
        NewKindOfPause(): "interrupted",
        GraphInterrupt(): "interrupted",
        ParentCommand(None): "success",
        GeneratorExit(): "interrupted",
        asyncio.CancelledError(object()): "cancelled",
        KeyboardInterrupt(): "cancelled",
        SystemExit(0): "cancelled",
        TimeoutError(): "error",
    }
    assert {error: verdict_of_exception(error).outcome for error in outcomes} == outcomes


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups came with 3.11")
def test_a_groups_worst_member_speaks_for_it():
    group = BaseExceptionGroup("2 failed", [asyncio.CancelledError(), ValueError("the cause")])  # noqa: F821

    assert verdict_of_exception(group)[:3] == ("error", "the cause", "ValueError")
