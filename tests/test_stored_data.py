"""Data that earlier commits wrote must open whole. Never write these fixtures anew.

Each folder is named for the commit whose code wrote it. `recovered.jsonl` and `translated.jsonl` are what
that code made of `killed.journal` and of `events.jsonl`, which is input and the same for both.
"""

import json
import shutil
from pathlib import Path

import pytest

import truespan
from truespan.cli import main

from .support.processes import spans_in_file

STORED = Path(__file__).parent / "fixtures" / "stored"


@pytest.fixture(params=["35c93ca", "0b937b1"])
def stored(request):
    return STORED / request.param


def assert_nothing_is_lost(now, then, ignored=()):
    """Today's code may add spans and attributes."""
    now, then = ({span["name"]: span for span in spans_in_file(path)} for path in (now, then))
    assert now.keys() >= then.keys()
    then.pop("truespan.process_died", None)  # its id and time are the recovery's own
    for name in then:
        span = now[name]
        for key in then[name]["attributes"].keys() - set(ignored):
            assert span["attributes"][key] == then[name]["attributes"][key], (name, key)
        for field in then[name].keys() - {"attributes", *ignored}:
            assert span[field] == then[name][field], (name, field)


def test_a_journal_is_recovered(stored, tmp_path):
    shutil.copy(stored / "killed.journal", tmp_path)

    assert main(["recover", str(tmp_path), "-o", str(tmp_path / "out.jsonl")]) == 0
    assert_nothing_is_lost(tmp_path / "out.jsonl", stored / "recovered.jsonl")


def test_events_are_translated(stored, tmp_path):
    assert main(["translate", str(stored / "events.jsonl"), "-o", str(tmp_path / "out.jsonl")]) == 0
    # Ids are random, and 35c93ca did not yet count a delegation whose agent never started.
    ignored = ("traceId", "spanId", "parentSpanId", "truespan.failed_steps", "truespan.failed_delegations")
    assert_nothing_is_lost(tmp_path / "out.jsonl", stored / "translated.jsonl", ignored)


@pytest.mark.parametrize("name", ["traces.jsonl", "recovered.jsonl"])
def test_a_trace_file_is_shown_and_reported_on(stored, name, capsys):
    assert main(["show", str(stored / name)]) == 0
    shown, complaints = capsys.readouterr()
    for span in spans_in_file(stored / name):
        assert f"{span['name']}  {span['attributes'].get('truespan.outcome', '')}".strip() in shown
    assert main(["report", str(stored / name), "--json"]) == 0

    assert "rate limit exceeded" in capsys.readouterr().out and complaints == ""


def test_a_turn_is_loaded(stored):
    saved = json.loads((stored / "turn.json").read_text())
    turn = truespan.Turn.from_json(saved)

    for step, row in zip(saved["steps"], turn.steps, strict=True):
        assert {field: getattr(row, field) for field in step} == step
    assert "researcher" in turn.annotate("Acme is fine.").lower()


def test_a_workers_report_is_merged(stored):
    report = (stored / "report.json").read_text()
    with truespan.watch() as turn, truespan.run("caller"), truespan.remote("lead") as call:
        call.merge(report)

    merged = [(row.name, row.outcome, row.reason) for row in turn.steps[2:]]
    steps = json.loads(report)["steps"]
    assert merged == [(each["name"], each["outcome"], each.get("reason")) for each in steps]
    assert turn.steps[1].outcome == "success" and turn.has_failure
