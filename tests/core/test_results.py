"""The reader of tool results gives one outcome for a value, its JSON and its `repr`."""

import dataclasses
import json
import random
from types import SimpleNamespace
from typing import NamedTuple

import pydantic
import pytest

from truespan.conventions.evidence import verdict_of_span
from truespan.conventions.span_record import SpanRecord
from truespan.core import settings
from truespan.core.outcomes import UNKNOWN, Kind
from truespan.core.results import reads_as_failure, verdict_of_result

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nOSError: disk full\n'

FAILED = [
    ("Error: the quota is used up", "the quota is used up"),
    ("Error: 503", "503"),
    ("Error: None of the mirrors answered", "None of the mirrors answered"),
    ("Error loading the rates: refused", None),
    ("Error in lookup: 403\nNothing came back", None),
    ("⚠️ Failed to book the room", None),
    ("An unexpected error occurred.", None),
    ("Got error from the index: no such key", None),
    ("Encountered error while calling the API", None),
    ("Could not reach the server", None),
    ("Weather API error: 500", None),
    ("Index exception: shard is gone", None),
    ("Query failed: no such column", None),
    ("错误\uff1a连接失败", None),
    ("ConnectionError('refused')", None),
    ("ValueError: no such city", None),
    (TRACEBACK, "OSError: disk full"),
    ({"error": "no credit"}, "no credit"),
    ({"Error": {"message": "no credit"}, "query": "x"}, "no credit"),
    ({"error": True, "message": "no credit"}, "no credit"),
    ({"error": "no credit", "rows": ["x" * 5000]}, "no credit"),
    ({"ok": False, "message": "no credit"}, "no credit"),
    ({"success": "false", "message": "no credit"}, "no credit"),
    ({"is_error": True, "message": "no credit"}, "no credit"),
    ((False, "Error: no credit"), "no credit"),
    ((None, "Failed to book the room"), "Failed to book the room"),
    ("Failed to connect, the server refused the request", None),
    ("Unable to load the page, please try again", None),
    ({"err": "no credit"}, "no credit"),
    ({"exception": "no credit"}, "no credit"),
    ({"success": False, "rows": ["private"]}, "it returned that it did not succeed"),
    ({"isError": True, "rows": ["private"]}, "it returned that it did not succeed"),
    ({"IsError": True, "Message": "no credit"}, "no credit"),
    ({"status": "ERROR", "errorMessage": "no credit", "order_id": 7}, "no credit"),
    ({"status": "failed"}, "it returned an error"),
    ({"result": "Error: no credit"}, "no credit"),
    ([{"error": "no credit"}], "no credit"),
    ("Error searching: refused", None),
    ({"exit_code": 1, "stderr": TRACEBACK}, "OSError: disk full"),
    ({"isError": True, "content": [{"type": "text", "text": "no credit"}]}, "no credit"),
    ({"isError": False, "content": [{"type": "text", "text": "Error: no credit"}]}, "no credit"),
    ({"status": "error", "toolUseId": "1", "content": [{"text": "no credit"}]}, "no credit"),
    ([{"type": "text", "text": '{"error": "no credit"}'}], "no credit"),
]
DOUBTFUL = [
    "Sorry, that did not work.",
    "Invalid date: tomorrow",
    "Payment failed: card declined",
    "The city Atlantis was not found.",
    "HTTP 502",
    "Connection refused",
    "Oops! That did not work.",
    "Failed loading the rates: refused",
    "<html><head><title>502 Bad Gateway</title></head></html>",
    {"code": 401, "message": "Unauthorized"},
    {"status": False, "message": "Invalid token"},
    {"status": "timeout"},
    "Error 502: what it means for your site",
    "Please provide a city.",
    "Unable to sleep, she walked down to the harbour.",
    "Unable to pay its debts, the company filed for bankruptcy in May.",
    "Failed to launch? Ten tips for a first start-up",
    (False, "the room is taken"),
    (None, "Connection refused"),
    {"detail": "Not authenticated"},
    {"detail": [{"loc": ["body"], "msg": "Field required"}]},
    "Error: " + "a long document about errors. " * 50,
    '{"error": "cut o',
    {"id": "j1", "status": "failed", "error": "out of memory"},
    {"exit_code": 2, "stdout": ""},
    {"status_code": 500, "body": ""},
    {"data": None, "errors": [{"message": "forbidden"}]},
    ["Error: no credit"],
    {"result": "Error: no credit", "page": 2},
]
HEALTHY = [
    "",
    "Error handling in Go: a guide to wrapping",
    "Error rates fell in May.",
    "Error: 0.03",
    "Standard error: 1.25 (n = 40)",
    "Failed: 0\nPassed: 12",
    "12 passed, 0 failed",
    "Failed startups share one trait.",
    "# Error: how to read one",
    "No results found.",
    "[('Error: disk full', 3)]",
    "- Error: disk full\n- Warning: low memory",
    "No network error.",
    "KeyError('a') is what a dict raises (for a missing key)",
    "Problem solving for children: a guide",
    "Connection pooling is on.",
    {"result": "fail"},
    (True, "Error: none of your concern"),
    (None, "the second page"),
    (False, ""),
    (False, 3),
    {"detail": "Two rooms", "price": 90},
    {"code": 415, "city": "San Francisco"},
    {"code": 200, "message": "done"},
    {"status": False, "light": "porch"},
    {"err": 0, "exception": None},
    {"error": "0.5 cm", "length": 12},
    "The log has one line. Error: disk full",
    {"error": None, "data": [1]},
    {"error": "", "errors": []},
    {"error": "none"},
    {"error": 0.2, "value": 9.8},
    {"error": {"mean": 0.2}},
    {"success": True, "error": "a cache miss"},
    {"exit_code": 0, "error": "a warning"},
    {"status": "error", "printer": "lobby"},
    {"valid": False, "errors": ["too short"]},
    {"title": "Error: cannot start", "state": "open"},
    {"data": {"error": "nested"}},
    [{"id": 1, "status": "failed", "error": "declined"}],
    ["Error: one", "Error: two"],
]


def forms(value):
    message = {"type": "tool", "tool_call_id": "1", "status": "success", "content": value}
    if isinstance(value, str):
        return [value, json.dumps(value), message]
    return [value, json.dumps(value), repr(value), message | {"content": json.dumps(value)}]


def on_a_span(tool, output):
    attributes = {"gen_ai.tool.name": tool, "gen_ai.tool.call.result": output}
    return verdict_of_span(SpanRecord("", "", "", tool, 1, 2, "OK", "", attributes), Kind.TOOL)


def verdicts(value, tool="lookup"):
    texts = [form if isinstance(form, str) else json.dumps(form) for form in forms(value)]
    return [verdict_of_result(tool, form) for form in forms(value)] + [on_a_span(tool, t) for t in texts]


@pytest.mark.parametrize(("value", "reason"), FAILED)
def test_a_clear_sign_is_an_error_in_every_form(value, reason):
    assert set(verdicts(value)) == {("error", reason or value, "tool_error", None, None)}
    assert reads_as_failure(value)


@pytest.mark.parametrize("value", DOUBTFUL, ids=lambda value: str(value)[:30])
def test_a_weak_sign_is_unknown_and_its_text_stays_behind(value):
    assert set(verdicts(value)) == {UNKNOWN}
    assert reads_as_failure(value)


@pytest.mark.parametrize("value", HEALTHY, ids=str)
def test_a_result_that_only_mentions_errors_is_a_success(value):
    assert {each.outcome for each in verdicts(value) if each} == {"success"}
    assert not reads_as_failure(value)


@pytest.mark.parametrize(
    "tool", ["read_file", "FileReadTool", "get_file_contents", "get-logs", "bash", "Read"]
)
@pytest.mark.parametrize("text", ["Error: disk full", TRACEBACK, '{"error": "a fixture"}'])
def test_a_sign_in_someone_elses_text_is_weak(tool, text):
    assert set(verdicts(text, tool)) == {UNKNOWN}


@pytest.mark.parametrize("tool", ["write_file", "read_url", "execute_sql", "log_expense", "catalog"])
def test_a_similar_name_does_not_weaken_a_sign(tool):
    assert verdict_of_result(tool, "Error: disk full").is_error


def test_the_status_that_a_tool_looks_up_may_not_be_its_own():
    assert set(verdicts({"status": "failed", "error": "out of memory"}, "get_job_status")) == {UNKNOWN}
    assert verdict_of_result("get_job_status", {"status": "error", "error": "no such job"}).is_error


def test_a_file_readers_own_envelope_is_an_error():
    assert verdict_of_result("read_file", {"error": "no such file"}).is_error
    assert verdict_of_result("read_file", '{"isError": true, "content": "no such file"}').is_error


def test_an_error_flag_counts_on_any_object_and_beside_any_number_of_keys():
    wide = {"isError": True} | dict.fromkeys(map(str, range(40)), "private")

    for value in (SimpleNamespace(isError=True), wide, '{"isError": true}'):
        assert verdict_of_result("read_file", value)[:2] == ("error", "it returned that it did not succeed")


def test_a_returned_exception_is_an_error_and_is_not_kept():
    error = ValueError("no credit")
    for value in (error, {"error": error}, repr({"error": error})):
        assert verdict_of_result("lookup", value) == ("error", "no credit", "tool_error", None, None)


def test_records_are_read_as_mappings_are():
    @dataclasses.dataclass(slots=True)
    class Data:
        success: bool
        error: str

    class Named(NamedTuple):
        success: bool
        error: str

    class Model(pydantic.BaseModel):
        success: bool
        error: str

    for kind in (Data, Named, Model):
        failed = kind(success=False, error="no credit")
        assert verdict_of_result("lookup", failed).reason == "no credit"
        assert verdict_of_result("lookup", str(failed).rpartition("<locals>.")[2]).reason == "no credit"
        assert verdict_of_result("lookup", kind(success=True, error="")).outcome == "success"


def test_none_of_a_values_code_runs():
    calls = []

    def spy(*args):
        calls.append(args)

    hooks = ("__getattr__", "__bool__", "__len__", "__iter__", "__getitem__", "__str__", "__repr__", "__eq__")
    members = dict.fromkeys((*hooks, "get", "items", "keys", "lower"), spy) | {"error": property(spy)}
    for base in (object, dict, list, str):
        lazy = type("Lazy", (base,), members)()
        for value in (lazy, [lazy], {"error": lazy, "status": lazy, "message": lazy}, {"result": lazy}):
            assert verdict_of_result("lookup", value).outcome == "success"
    assert not calls


def test_any_nesting_of_the_keys_gets_a_verdict():
    rng = random.Random(1)
    keys = [
        "error",
        "status",
        "content",
        "result",
        "type",
        "text",
        "ok",
        "exit_code",
        "stderr",
        "__class__",
        1,
    ]
    leaves = [
        None,
        True,
        False,
        0,
        1,
        "error",
        "text",
        "Error: x",
        "{'a': (",
        '["',
        "a=",
        TRACEBACK,
        b"x",
        (),
    ]

    def value(depth):
        kind = rng.randrange(4) if depth else 0
        if kind == 1:
            return [value(depth - 1) for _ in range(rng.randrange(3))]
        if kind == 2:
            return {key: value(depth - 1) for key in rng.sample(keys, rng.randrange(4))}
        return repr(value(depth - 1)) if kind else rng.choice(leaves)

    outcomes = {verdict_of_result("lookup", value(4)).outcome for _ in range(3000)}
    assert outcomes == {"success", "error", "unknown"}


def test_classify_overrules_the_table_both_ways(monkeypatch):
    hook = {"Error: a quotation": "success", "nope": "error"}.get
    monkeypatch.setattr(settings, "current", settings.Settings(classify=lambda tool, result: hook(result)))
    assert verdict_of_result("lookup", "Error: a quotation").outcome == "success"
    assert on_a_span("lookup", "Error: a quotation") is None
    assert verdict_of_result("lookup", "nope").is_error
    assert on_a_span("lookup", "nope").is_error
    assert verdict_of_result("lookup", "Error: down").is_error
