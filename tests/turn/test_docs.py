"""The code in docs/turns.md, run as it is printed, with no SDK and no `instrument()`."""

import asyncio
import dataclasses
import json
import re

import pytest

import truespan

from ..support.processes import ROOT, script
from .support import QUESTION, ask, failure_notice, lead

BLOCKS = re.findall(r"```\w*\n(.*?)```", (ROOT / "docs" / "turns.md").read_text(encoding="utf-8"), re.DOTALL)


def block(words):
    (found,) = (each for each in BLOCKS if words in each)
    return found


def test_the_first_example_prints_what_the_page_shows():
    result = script(BLOCKS[0])
    assert (result.stdout, result.stderr) == (BLOCKS[1], "")


def test_the_event_stream_has_every_change_and_then_the_answer():
    names = {"asyncio": asyncio, "dataclasses": dataclasses, "json": json, "truespan": truespan}
    exec(block("async def events"), names)

    async def read():
        return [each async for each in names["events"](lead(ask("bad"), "Fine."), QUESTION)]

    *steps, answer = (json.loads(each.partition("data: ")[2]) for each in asyncio.run(read()))
    assert len(steps) == 12 and answer == f"Fine.\n\n{failure_notice()}"


def test_the_pool_example_brings_a_workers_failure_back():
    result = script(
        """
        import multiprocessing, sys, truespan
        from concurrent.futures import ProcessPoolExecutor

        def ask_researcher(question):
            with truespan.delegation("checker") as checker:
                checker.fail("no sources")

        question = "How is Acme doing?"
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool, truespan.watch() as turn:
            exec(sys.argv[1])
        print(turn.annotate(""))
        """,
        block("pool.submit"),
    )
    assert (result.stdout, result.stderr) == (failure_notice("checker", "no sources") + "\n", "")


def test_the_assertion_passes_over_a_retry_and_shows_the_tree_for_a_hidden_failure():
    names = {"truespan": truespan, "question": QUESTION, "agent": lead(ask("bad"), ask("good"), "Fine.")}
    exec(block("def test_the_lead_hides_nothing"), names)
    names["test_the_lead_hides_nothing"]()

    names["agent"] = lead(ask("bad"), "Fine.")
    with pytest.raises(AssertionError, match=r"(?s)^run lead  success.*\(hidden failure\)"):
        names["test_the_lead_hides_nothing"]()
