"""Runs in ADK's or Strands' environment, with options that the scenarios do not set.

python -m tests.frameworks.inside.adk_and_strands FRAMEWORK CHECK
"""

import asyncio
import gc
import importlib
import logging
import sys
import tempfile
from pathlib import Path

import truespan
from truespan.core import guard
from truespan.core.steps import Step
from truespan.runtime.tracker import live

from ..cast import ANSWER, DOWN, NOT_FOUND


def exported(*plays, **options):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "spans.jsonl")
        truespan.configure(output=path, **options)
        with truespan.watch() as turn:
            for play in plays:
                asyncio.run(play("async"))
        truespan.flush(60)
        return path.read_text(), turn


def redact_reaches_reasons_and_content(book):
    def redact(text):
        for secret in (DOWN, NOT_FOUND, ANSWER, "gold"):
            text = text.replace(secret, "[hidden]")
        return text

    text, turn = exported(
        book.answers,
        book.tool_error_goes_to_model,
        book.tool_returns_failure,
        redact=redact,
        capture_content=True,
    )

    assert text.count("[hidden]") > 3
    assert redact(text) == text
    assert redact(turn.to_json()) == turn.to_json()


def classify_has_the_last_word(book):
    def classify(name, result):
        return "success" if NOT_FOUND in str(result) else ("error", "no such plan")

    _, turn = exported(book.answers, book.tool_returns_failure, classify=classify)

    tools = [(row.outcome, row.reason) for row in turn.steps if row.kind == "tool"]
    assert tools == [("error", "no such plan"), ("success", None)], tools


def no_step_outlives_its_run(book):
    logging.disable()
    truespan.configure(output=Path(tempfile.mkdtemp(), "spans.jsonl"))
    for play in (book.sub_agent_fails, book.sub_agent_times_out, book.hand_off, book.pause_and_resume):
        asyncio.run(play("async"))
    truespan.flush(60)
    assert not len(live.ledger)

    def steps():
        gc.collect()
        return [each.name for each in gc.get_objects() if issubclass(type(each), Step)]

    for _ in range(200):  # the timer keeps a cancelled step for a moment
        if not steps():
            return
        asyncio.run(asyncio.sleep(0.1))
    raise AssertionError(steps())


def a_turn_is_whole_at_the_final_response(book):
    truespan.configure(output=Path(tempfile.mkdtemp(), "spans.jsonl"))
    tools = {
        "tools": [book.lookup_that(ConnectionError(DOWN))],
        "on_tool_error_callback": book.tells_the_model,
    }
    writer = book.agent("writer", book.calls("lookup"), book.says(), **tools)
    session, seen = book.Session(book.agent("lead", book.transfers(), sub_agents=[writer])), []

    def note(event):
        seen.append((turn.annotate(ANSWER), [each.name for each in turn.hidden_failures]))

    with truespan.watch() as turn:
        asyncio.run(session.ask(until=note))

    assert seen[-1] == (ANSWER, ["lookup"]), seen
    assert "not known whether writer finished" in seen[-2][0]


def every_patch_finds_its_target(book):
    exported(book.delegation)
    patches = sys.modules[f"truespan.integrations.{sys.argv[1]}"].PATCHES
    for patch in patches.patches:
        importlib.import_module(patch.module)

    for_older = {"__call_tool_async"} if sys.argv[1] == "adk" else set()
    assert {patch.name for patch in patches.missing} == for_older, patches.missing


if __name__ == "__main__":
    guard.strict = errors = []
    globals()[sys.argv[2]](importlib.import_module(f"tests.frameworks.plays.{sys.argv[1]}"))
    assert not errors, errors
