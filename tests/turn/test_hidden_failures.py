import asyncio
import contextlib
import json
import re

import truespan
from truespan.core.causes import causes
from truespan.core.outcomes import Kind
from truespan.runtime.tracker import live

from .support import QUESTION, ask, fail, failure_notice, lead, notices, partial_notice, succeed


def failing(block, reason="down"):
    with block as step:
        step.fail(reason)


def fine(block):
    with block:
        pass


def hidden(turn):
    return [f"{step.kind} {step.name}" for step in turn.hidden_failures]


def caused_by(turn):
    return [f"{cause.step.kind} {cause.step.name}" for cause in causes(turn.steps)]


@contextlib.contextmanager
def a_run():
    with truespan.watch() as turn, contextlib.suppress(RuntimeError), truespan.run("lead"):
        yield turn


def test_the_cause_is_the_deepest_step_and_those_that_pass_it_on_are_not_counted():
    with truespan.watch() as turn:
        lead(ask("bad"), "Fine.").invoke(QUESTION)
    (cause,) = turn.hidden_failures
    assert (cause.kind, cause.reason) == ("model", "rate limit exceeded")


def test_a_retried_delegation_makes_good_what_failed_beneath_it():
    with truespan.watch() as turn:
        lead(ask("bad"), ask("good"), "Fine.").invoke(QUESTION)
    assert turn.has_failure and turn.hidden_failures == []


def test_a_parallel_call_is_no_retry():
    with truespan.watch() as turn:
        both = [ask("bad"), ask("good")]
        lead(both, "Fine.").invoke(QUESTION, {"max_concurrency": 1})
    assert len(turn.hidden_failures) == 1


def test_a_failure_in_other_words_is_still_passed_on():
    with a_run() as turn, truespan.delegation("researcher") as researcher:
        failing(truespan.tool("search"))
        researcher.fail("no sources")
    assert hidden(turn) == ["tool search"]


def test_an_agent_that_went_on_and_then_failed_is_a_cause_too():
    with a_run() as turn, truespan.delegation("researcher") as researcher:
        failing(truespan.tool("search"))
        fine(truespan.tool("read"))
        researcher.fail("out of steps")
    assert hidden(turn) == ["delegation researcher", "tool search"]


def test_only_a_later_success_of_the_same_agent_at_the_same_work_makes_good():
    with a_run() as turn:
        fine(truespan.tool("earlier"))
        for name in ("earlier", "retried", "retried", "by_another"):
            failing(truespan.tool(name))
        fine(truespan.tool("retried"))
        with truespan.delegation("writer"):
            fine(truespan.tool("by_another"))
    assert hidden(turn) == ["tool earlier", "tool by_another"]


def test_a_fallback_model_makes_good_but_not_for_a_call_inside_a_tool():
    with a_run() as turn:
        with truespan.tool("summarise"):
            live.start(Kind.MODEL, "small").raised(TimeoutError())
        live.start(Kind.MODEL, "large").raised(TimeoutError())
        live.start(Kind.MODEL, "spare").returned()
    assert hidden(turn) == ["model small"]


def test_a_run_that_failed_or_still_runs_hides_nothing():
    with a_run() as turn:
        fail("researcher")
        assert hidden(turn) == []
        raise RuntimeError("rate limit exceeded")
    assert (caused_by(turn), hidden(turn)) == (["delegation researcher"], [])


def test_a_later_run_does_not_make_good_what_an_earlier_one_hid():
    with truespan.watch() as turn:
        for delegate in (fail, succeed):
            with truespan.run("lead"):
                delegate("researcher")
    assert hidden(turn) == ["delegation researcher"]


async def slow_researcher():
    with truespan.delegation("researcher"), truespan.tool("search"):
        await asyncio.Event().wait()


def test_a_timeout_is_one_failure_of_the_outermost_step_that_it_cancelled():
    async def main():
        with a_run() as turn, contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(slow_researcher(), 0.01)
        return turn

    assert hidden(asyncio.run(main())) == ["delegation researcher"]


def test_steps_that_a_failure_cancelled_are_not_counted_again():
    async def main():
        with a_run() as turn:
            sibling = asyncio.create_task(slow_researcher())
            await asyncio.sleep(0)
            fail("writer")
            sibling.cancel()
            await asyncio.wait([sibling])
        return turn

    assert hidden(asyncio.run(main())) == ["delegation writer"]


def test_a_turn_prints_as_its_tree_with_control_characters_escaped():
    with a_run() as turn:
        failing(truespan.tool("search"))
        fine(truespan.tool("search"))
        with truespan.delegation("researcher"):
            failing(truespan.tool("fetch"), "HTTP\x1b[2J 500")
    assert re.sub(r"  [\d.]+ m?s", "", str(turn)).splitlines() == [
        "run lead  success",
        "├─ tool search  error  down  (made good)",
        "├─ tool search  success",
        "└─ delegation researcher  success",
        "   └─ tool fetch  error  HTTP\\x1b[2J 500  (hidden failure)",
    ]
    assert repr(turn) == (
        "<Turn of 5 steps; made good: tool search (down); hidden failure: tool fetch (HTTP\\x1b[2J 500)>"
    )
    assert repr(turn.steps[1]) == "<tool 'search' error: 'down'>"
    assert str(truespan.Turn.from_json(turn.to_json())) == str(turn)


def test_a_failed_node_loads_also_in_the_form_that_earlier_releases_stored():
    with a_run() as turn:
        live.start(Kind.NODE, "plan").raised(KeyError("topic"))
    stored = json.loads(turn.to_json())
    assert hidden(truespan.Turn.from_json(stored)) == ["node plan"]
    stored["steps"][1].update(kind="tool", exact_kind="node")
    assert hidden(truespan.Turn.from_json(stored)) == ["node plan"]


def test_a_node_that_is_retried_with_success_is_made_good():
    with a_run() as turn:
        live.start(Kind.NODE, "route").returned()
        live.start(Kind.NODE, "plan").raised(KeyError("topic"))
        live.start(Kind.NODE, "plan").returned()
    assert [step.label for step in turn.steps[1:]] == ["plan failed", "plan finished"]
    assert hidden(turn) == []


def play(*runs):
    """Top-level agents in one turn, each with its name, its question and whether it fails."""
    with truespan.watch() as turn:
        for name, question, fails in runs:
            with contextlib.suppress(OSError), truespan.run(name, input=question):
                if fails:
                    raise OSError("rate limit exceeded")
    loaded = truespan.Turn.from_json(turn.to_json())
    assert (hidden(loaded), notices(loaded)) == (hidden(turn), notices(turn))
    return hidden(turn), notices(turn)


def test_top_level_agents_in_one_turn_serve_one_answer():
    failed, writer = ("searcher", "Acme", True), ("writer", None, False)
    assert play(failed, writer) == (["run searcher"], [failure_notice("searcher")])
    assert play(failed, ("searcher", "Acme", False), writer) == ([], [])
    assert play(failed, ("searcher", "Globex", False)) == (["run searcher"], [partial_notice("searcher")])


def test_a_turn_whose_every_agent_failed_hides_nothing():
    failed = ("lead", "Acme", True)
    assert play(failed) == play(failed, failed) == ([], [])
