"""What an agent that returns has to show for it, and what its end leaves behind."""

import asyncio
import contextlib
import gc
import weakref

import pytest

import truespan
from truespan.core.outcomes import SUCCESS, ForcedEnd, Kind, failure, lost
from truespan.core.steps import MAX_DEPTH
from truespan.runtime.scopes import Reader
from truespan.runtime.tracker import live


def reply(loop, *finish_reasons, text="Sales are up."):
    live.start(Kind.MODEL, "m", loop, {"gen_ai.response.finish_reasons": finish_reasons}).returned(text)


def call(loop, mode=None):
    live.start(Kind.TOOL, "search", loop, {"gen_ai.transfer.mode": mode}).returned("found")


@pytest.mark.parametrize(
    ("play", "output", "outcome"),
    [
        (lambda loop: None, None, "unknown"),
        (lambda loop: (reply(loop), call(loop)), " ", "unknown"),
        (lambda loop: reply(loop, "stop", text=""), None, "unknown"),
        (lambda loop: reply(loop, "tool_calls"), None, "unknown"),
        (lambda loop: (reply(loop), call(loop), reply(loop, "stop")), None, "success"),
        (lambda loop: (reply(loop), call(loop)), {"rating": 3}, "success"),
        (lambda loop: (reply(loop), call(loop, "pass_control")), None, "success"),
        (lambda loop: (reply(loop), call(loop), loop.answered()), None, "success"),
    ],
)
def test_a_loop_with_no_evidence_of_an_answer_is_unknown_and_so_is_its_tool(play, output, outcome):
    with truespan.watch() as turn, truespan.tool("ask"):
        loop = live.start(None, "researcher")
        loop.is_loop = True
        play(loop)
        loop.returned(output)
    assert [step.outcome for step in turn.steps[:2]] == [outcome, outcome]


@pytest.mark.parametrize("block", [truespan.run, truespan.delegation])
@pytest.mark.parametrize(
    ("tries", "output", "outcome"),
    [
        ([False], "Error: no summary could be made", "error"),
        ([False], {"topic": "Acme", "summary": "Error generating the summary"}, "error"),
        ([False], "Acme is doing well.", "success"),
        ([False, True], "Error: that is what the log says", "success"),
        ([True], "Error: that is what the log says", "success"),
    ],
)
def test_a_graph_fails_if_it_returns_text_about_a_failure_that_was_not_made_good(
    block, tries, output, outcome
):
    with truespan.watch() as turn, block("researcher") as graph:
        for works in tries:
            node = live.start(Kind.NODE, "summarise")
            model = live.start(Kind.MODEL, "m", node)
            model.returned() if works else model.raised(OSError("rate limited"))
            node.returned()
        graph.set_output(output)
    assert (turn.steps[0].outcome, turn.steps[0].reason) == (
        outcome,
        "rate limited" if outcome == "error" else None,
    )


def test_a_swallowed_timeout_counts_although_the_ledger_still_holds_it():
    @truespan.delegation
    async def researcher():
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(truespan.tool("search")(asyncio.sleep)(60), 0.001)
        return "Error: the search took too long"

    with truespan.watch() as turn:
        asyncio.run(researcher())
    assert turn.steps[0].outcome == "error"


@pytest.mark.parametrize(("is_chained", "failures"), [(True, 1), (False, 2)])
def test_a_node_passes_on_an_exception_and_not_a_reason_that_looks_like_it(is_chained, failures):
    run = live.start(None, "lead")
    node = live.start(Kind.NODE, "plan", run)
    first, second = OSError("timeout"), KeyError("gone") if is_chained else OSError("timeout")
    second.__cause__ = first if is_chained else None
    live.start(Kind.TOOL, "search", node).raised(first)
    node.raised(second)
    run.returned()
    assert run.failed_steps == failures


def test_an_error_that_says_cancelled_is_an_error_also_after_the_reader_left():
    reader = Reader()
    reader.reader_left = True
    with reader, truespan.watch() as turn, truespan.tool("order") as order:
        order.fail("cancelled")
    assert turn.steps[0].outcome == "error"


def test_an_ended_step_keeps_no_exception_input_or_output():
    class Kept(Exception):
        pass

    kept = [Kept() for _ in range(5)]
    with truespan.watch() as turn:
        node = live.start(Kind.NODE, "plan")
        step = live.start(None, "researcher", node, input=kept[0])
        step.set_output(kept[1])
        step.report(failure(kept[2]))
        step.raised(kept[3])
        step.report(failure(kept[4]))
    references = [weakref.ref(each) for each in kept]
    del kept
    gc.collect()
    assert [reference() for reference in references] == [None] * 5 and turn.has_failure
    node.returned()


def test_steps_nested_past_the_limit_all_end_and_are_placed_at_it():
    with truespan.watch() as turn:
        steps = [live.start(None, "lead")]
        for level in range(MAX_DEPTH + 10):
            steps.append(live.start(None, f"agent {level}", steps[-1]))
        steps.pop().raised(OSError("down"))
        for step in reversed(steps):
            step.returned()
    assert steps[-1].depth == MAX_DEPTH and not len(live.ledger)
    assert [row.name for row in turn.hidden_failures] == [f"agent {MAX_DEPTH + 9}"]
    assert turn.annotate("").count("Note:") == 1 and str(turn).count("\n") == MAX_DEPTH + 10


@pytest.mark.parametrize(
    ("then", "outcome"),
    [
        (lambda run, tool: tool.settle(), "success"),
        (lambda run, tool: tool.finish(failure("its node refused the result")), "error"),
        (lambda run, tool: run.raised(OSError("down")), "success"),
        (lambda run, tool: live.close(lost(ForcedEnd.SHUTDOWN)), "success"),
    ],
)
def test_a_step_that_waits_for_a_late_verdict_ends_as_expected_unless_one_comes(then, outcome):
    with truespan.watch() as turn:
        run = live.start(None, "lead")
        tool = live.start(Kind.TOOL, "search", run)
        tool.expect(SUCCESS)
        early = turn.steps[1]
        then(run, tool)
        run.returned()
    assert early.outcome == "success" and (tool.verdict.outcome, tool.end_ns) == (outcome, early.end_ns)
