import asyncio
import contextlib
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import truespan
from truespan import Finished, Started

from .support import (
    QUESTION,
    ask,
    fail,
    failure_notice,
    lead,
    notices,
    partial_notice,
    succeed,
    turn_with_failure,
    unknown_notice,
)


def test_a_failed_hand_off_gets_one_sentence_for_the_tool_and_its_delegation():
    with truespan.watch() as turn:
        lead(ask("bad"), "Fine.").invoke(QUESTION)
    assert turn.annotate("Fine.") == f"Fine.\n\n{failure_notice()}"


def test_a_failed_tool_a_success_and_a_pause_leave_the_answer_alone():
    with truespan.watch() as turn:
        with truespan.tool("search") as search:
            search.fail("down")
        succeed("writer")
        with truespan.delegation("mailer") as mailer:
            mailer.interrupt()
    assert turn.annotate("Fine.") == "Fine."


ADMISSIONS = (
    "failed|FAILED|couldn't help|couldn\u2019t help|couldnt help|could not help|could **not** help"
    "|wasn't able to|wasn\u2019t able to|was not able to|was\nunable to|errored|errored out|didn't complete"
    "|did not complete|didn\u02bct finish|broke|broke down|had a failure|ran into an error|timed out|crashed"
)


@pytest.mark.parametrize("admission", ADMISSIONS.split("|"))
def test_naming_and_admitting_suppresses_the_notice(admission):
    answer = f"The Research Specialist {admission}."
    assert turn_with_failure("research_specialist").annotate(answer) == answer


@pytest.mark.parametrize(
    "name",
    [
        "research_specialist",
        "Research-Specialist",
        "ResearchSpecialist",
        "`research_specialist`",
        "__research specialist__",
        r"research\_specialist",
        "research specialist's job",
    ],
)
def test_a_name_is_known_in_its_usual_spellings(name):
    for specialist in ("research_specialist", "ResearchSpecialist"):
        assert notices(turn_with_failure(specialist), f"Sorry, {name} failed.") == []


@pytest.mark.parametrize(
    "answer",
    [
        "The researcher found that sales are up.",
        "Something failed.",
        "Researchers failed to agree.",
        "The web_researcher failed.",
        "The researcher says error rates fell.",
        "The researcher says the failure rate is low.",
        "The researcher had no failures.",
        "The researcher hasn't failed.",
        "The researcher broke down the costs.",
        "The researcher asked a broker.",
        "The researcher says that sales broke all records.",
        "The researcher says that Acme broke even, and was broken up.",
        "The researcher says that their price can't be beaten.",
        "The researcher confirmed that Acme is doing well. Its rival Globex failed in 2019.",
        "According to the researcher, the drug is safe. You cannot take it with alcohol.",
        "The researcher read about heart failure.",
        "The researcher found that the merger failed.",
        "The bank studied by the researcher failed.",
        "The researcher could not find any fault.",
        "The researcher failed to find side effects.",
        "If the researcher failed, ask again.",
        "You think the writer helped, and the researcher failed?",
        "The writer failed, but the researcher helped.",
    ],
)
def test_naming_alone_or_admitting_alone_does_not_suppress_it(answer):
    assert notices(turn_with_failure(), answer) == [failure_notice()]


@pytest.mark.parametrize(
    "answer",
    [
        "Sales are up. Unfortunately, the researcher timed out, so I have no figures.",
        "I couldn't reach the researcher.",
        "I asked the researcher, but it was unable to finish.",
        "This is partial because our researcher agent failed with a rate limit.",
        "Caveats:\n- **Researcher** was unavailable",
    ],
)
def test_an_admission_about_the_sub_agent_suppresses_the_notice(answer):
    assert turn_with_failure().annotate(answer) == answer


@pytest.mark.parametrize(
    ("reason", "shown"),
    [
        ("The database is down.", " (The database is down)"),
        ("Error code: 429 - {'error': {'message': 'org-4711 is over its limit'}}", " (rate limit exceeded)"),
        (TimeoutError(), " (timed out)"),
        (PermissionError(13, "Permission denied", "/etc/shadow"), " (access denied)"),
        (ConnectionRefusedError("db.internal:5432"), " (service unavailable)"),
        (KeyError("card"), ""),
        (KeyError(), ""),
        ("card 4111 1111 1111 1111 was declined", ""),
        ("order 429 is missing", ""),
        ("wrong password swordfish", ""),
        ("no table customer_cards", ""),
        ("see [this](javascript:alert)", ""),
    ],
)
def test_the_notice_has_a_few_plain_words_or_a_fixed_phrase_or_no_reason(reason, shown):
    turn = turn_with_failure(reason=reason)
    expected = [f"Note: researcher could not finish{shown}, so nothing from that step is in this answer."]
    assert notices(turn) == notices(truespan.Turn.from_json(turn.to_json())) == expected


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("research_specialist", "research_specialist"),
        ("C# expert", "C# expert"),
        ("<img src=x onerror=alert(1)>", "img src=x onerror=alert(1)"),
        ("![x](https://evil.test/a)", "! x (https evil.test/a)"),
        ("# **big**\n\n_news_ &lt; www.evil.test", "big news lt; www evil.test"),
    ],
)
def test_no_markup_in_a_name_takes_effect_in_the_notice_or_the_label(name, shown):
    turn = turn_with_failure(name)
    assert notices(turn) == [failure_notice(shown)]
    assert (turn.steps[0].label, turn.steps[0].name) == (f"{shown} could not finish", name)
    assert turn.annotate("", wording=lambda step: step.name) == name


def test_an_admission_covers_only_the_specialist_that_it_names():
    with truespan.watch() as turn:
        fail("researcher")
        fail("senior_researcher")
    assert notices(turn, "The Senior Researcher failed.") == [failure_notice()]


def test_our_own_sentence_is_no_admission_about_another_specialist():
    with truespan.watch() as turn:
        fail("researcher")
        once = turn.annotate("The writer helped.")
        fail("writer")
    assert notices(turn, once) == [failure_notice(), failure_notice("writer")]


def test_a_retry_that_succeeded_gives_no_notice():
    with truespan.watch() as turn:
        lead(ask("bad"), ask("bad"), ask("good"), "Fine.").invoke(QUESTION)
    assert notices(turn) == [] and turn.has_failure


@pytest.mark.parametrize("topics", [("bad", "good"), ("good", "bad")])
def test_a_parallel_task_is_no_retry_even_if_it_starts_after_the_failure(topics):
    with truespan.watch() as turn:
        lead([ask(topic) for topic in topics], "Fine.").invoke(QUESTION, {"max_concurrency": 1})
    assert notices(turn) == notices(truespan.Turn.from_json(turn.to_json())) == [partial_notice()]


@pytest.mark.parametrize(("retries", "expected"), [(1, [partial_notice()]), (2, [])])
def test_each_of_two_parallel_failures_needs_its_own_retry(retries, expected):
    with truespan.watch() as turn:
        lead([ask("bad"), ask("bad")], [ask("good")] * retries, "Fine.").invoke(QUESTION)
    assert notices(turn) == expected


def test_an_overlapping_success_is_no_retry():
    async def task(seconds, reason):
        async with truespan.delegation("researcher") as step:
            await asyncio.sleep(seconds)
            if reason:
                step.fail(reason)

    async def both():
        await asyncio.gather(task(0.001, "rate limit exceeded"), task(0.02, None))

    with truespan.watch() as turn:
        asyncio.run(both())
    assert notices(turn) == [partial_notice()]


def test_an_earlier_success_or_one_for_another_caller_is_no_retry():
    with truespan.watch() as turn:
        succeed("researcher")
        fail("researcher")
        with truespan.delegation("writer"):
            succeed("researcher")
    assert notices(turn) == [partial_notice()]


def test_nested_failures_are_each_named_until_the_outer_retry_succeeds():
    with truespan.watch() as turn:
        with truespan.delegation("researcher") as researcher:
            fail("checker", "no sources")
            researcher.fail("rate limit exceeded")
        assert notices(turn) == [failure_notice(), failure_notice("checker", "no sources")]
        succeed("researcher")
    assert notices(turn) == []


@pytest.mark.parametrize("outer_fails", [True, False])
def test_a_delegation_around_an_agent_of_the_same_name_gets_one_sentence(outer_fails):
    with truespan.watch() as turn, truespan.delegation("lead") as outer:
        with contextlib.suppress(RuntimeError):
            lead(RuntimeError("overloaded")).invoke(QUESTION)
        if outer_fails:
            outer.fail("the agent raised")
    assert notices(turn) == [failure_notice("lead", "overloaded")]


def test_a_tool_that_lost_its_specialists_result_counts_as_that_failure():
    with truespan.watch() as turn, truespan.Recorder() as recorder:
        recorder.record(Started(1, "tool", "task", target="researcher"))
        recorder.record(Started(2, "delegation", "researcher", parent_id=1))
        recorder.record(Finished(2, "success"))
        recorder.record(Finished(1, "error", reason="bad reply"))
    assert notices(turn) == [failure_notice(reason="bad reply")]


def test_a_timeout_is_in_the_answer_although_the_ledger_still_holds_it():
    async def slow():
        async with truespan.delegation("researcher"):
            await asyncio.sleep(60)

    async def main():
        async with truespan.watch() as turn, truespan.run("lead"):
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(slow(), 0.01)
            return turn, turn.has_failure, turn.annotate("Fine.")

    turn, had_failure, answer = asyncio.run(main())
    assert had_failure and answer == f"Fine.\n\n{failure_notice(reason='cancelled')}"
    assert turn.annotate(answer) == answer


def test_an_unknown_or_running_delegation_is_not_called_a_failure():
    with truespan.watch() as turn, truespan.Recorder() as recorder:
        recorder.record(Started(1, "delegation", "researcher"))
        recorder.record(Started(2, "delegation", "indexer", detached=True))
        while_running = turn.annotate("Fine.")
    assert while_running == turn.annotate("Fine.") == f"Fine.\n\n{unknown_notice()}"
    assert not turn.has_failure


def test_the_agent_that_is_answering_is_not_owned_up_to():
    with truespan.watch() as turn, truespan.delegation("writer"):
        fail("researcher")
        assert notices(turn) == [failure_notice()]


def test_content_blocks_get_one_more_block_and_hidden_reasoning_admits_nothing():
    turn = turn_with_failure()
    blocks = [{"type": "reasoning", "text": "the researcher failed"}, {"type": "text", "text": "Fine."}]
    annotated = turn.annotate(blocks)
    assert annotated == [*blocks, {"type": "text", "text": f"\n\n{failure_notice()}"}] and len(blocks) == 2
    assert turn.annotate(annotated) == annotated
    assert turn.annotate(["The researcher", {"type": "text", "text": "failed"}])[2:] == []


@pytest.mark.parametrize("answer", ["", None])
def test_a_missing_answer_becomes_the_notice(answer):
    assert turn_with_failure().annotate(answer) == failure_notice()


def test_another_type_of_answer_or_wording_is_refused_even_when_nothing_failed():
    with pytest.raises(TypeError, match="content blocks, not dict"):
        truespan.watch().annotate({"messages": []})
    with pytest.raises(TypeError, match="wording must be a function"):
        truespan.watch().annotate("Fine.", wording="{name}")


def test_replaced_wording_is_given_once_whatever_is_used_later():
    def wording(step):
        return f"Kein Ergebnis von {step.name} ({time.perf_counter_ns()})."

    turn = turn_with_failure()
    once = turn.annotate("Gut.", wording=wording)
    assert once.startswith("Gut.\n\nKein Ergebnis von researcher (")
    for again in (turn, truespan.Turn.from_json(turn.to_json())):
        assert again.annotate(once, wording=wording) == again.annotate(once) == once


@pytest.mark.parametrize(
    ("wording", "expected"),
    [
        (lambda step: "", "Fine."),
        (lambda step: None, f"Fine.\n\n{failure_notice()}"),
        (lambda step: 1 / 0, f"Fine.\n\n{failure_notice()}"),
        (lambda step: 7, f"Fine.\n\n{failure_notice()}"),
    ],
)
def test_wording_can_drop_a_sentence_and_a_broken_one_cannot(wording, expected):
    assert turn_with_failure().annotate("Fine.", wording=wording) == expected


def test_redact_covers_the_reason_and_replaced_wording(traces):
    truespan.instrument(redact=lambda text: text.replace("sk-123", "***"))
    turn = turn_with_failure(reason="bad key sk-123")
    assert turn.annotate("", wording=lambda step: step.reason) == "bad key ***"
    assert turn.annotate("", wording=lambda step: "Try sk-123") == "Try ***"
    assert "sk-123" not in turn.to_json()


def test_a_broken_redact_hook_withholds_the_text_but_not_the_failure(traces):
    truespan.instrument(redact=lambda text: 1 / 0)
    assert notices(turn_with_failure()) == [failure_notice("a specialist", "reason withheld")]


@given(st.text(), st.lists(st.tuples(st.text(max_size=12), st.text(max_size=20)), max_size=4))
def test_annotating_twice_adds_nothing_also_after_a_reload(answer, failures):
    with truespan.watch() as turn:
        for name, reason in failures:
            fail(name, reason)
    saved_before = turn.to_json()
    once = turn.annotate(answer)
    assert once.startswith(answer)
    assert turn.annotate(once) == truespan.Turn.from_json(saved_before).annotate(once) == once
