"""A failure is made good only by a later success at the same work."""

import pytest

import truespan


def is_retry(first, second, block=truespan.tool, reason="the vendor is down", **details):
    with truespan.watch() as turn, truespan.run("lead"):
        with block("price", input=first) as step:
            step.fail(reason, **details)
        with block("price", input=second):
            pass
    assert truespan.Turn.from_json(turn.to_json()).hidden_failures == turn.hidden_failures
    return not turn.hidden_failures


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"symbol": "ACME"}, {"symbol": "acme"}),
        ({"symbol": "ACME"}, '{"symbol": "ACME"}'),
        ({"query": "acme debts", "limit": 100}, {"query": "acme debts", "limit": 10, "timeout": 60}),
        ("Research Acme's debts", "Please try again: look up the debts of Acme."),
        ("recent papers on protein folding", "latest papers on protein folding"),
        ({"sql": "select nme from users where age > 30"}, {"sql": "select name from users where age > 30"}),
        ("quarterly earnings report of acme", "quarterly earnings summary for acme"),
        (None, {"symbol": "ACME"}),
        ({"symbol": "ACME"}, object()),
    ],
)
def test_the_same_input_or_mostly_the_same_words_or_an_unknown_input_is_a_retry(first, second):
    assert is_retry(first, second) and is_retry(first, second, truespan.delegation)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            {"symbol": "ACME", "from": "2024-01-01", "to": "2024-02-01"},
            {"symbol": "GLOBEX", "from": "2024-01-01", "to": "2024-02-01"},
        ),
        (
            {"city": "paris", "units": "metric", "lang": "en"},
            {"city": "rome", "units": "metric", "lang": "en"},
        ),
        ({"order_id": 17}, {"order_id": 18}),
        ({"path": "src/app/a.py"}, {"path": "src/app/b.py"}),
        (
            "Get the closing stock price of Acme last quarter",
            "Get the closing stock price of Globex last quarter",
        ),
        ("Acme's debts", "Acme's history"),
        ("price of acme", "price of globex"),
        ("closing stock price of acme last quarter", "closing stock price of globex last quarter"),
        ({"query": "cheap direct flights to paris"}, {"query": "cheap direct flights to rome"}),
        ("A long shared prompt. " * 1000 + "Study Acme", "A long shared prompt. " * 1000 + "Study Globex"),
    ],
    ids=range(10),
)
def test_another_subject_is_other_work(first, second):
    assert not is_retry(first, second) and not is_retry(first, second, truespan.delegation)


def test_any_later_call_makes_good_a_malformed_one():
    assert is_retry({"symbol": "??"}, {"symbol": "ACME"}, error_type="invalid_tool_call")
    assert is_retry({"day": "Friday"}, {"day": "2024-01-05"}, reason="invalid date format")


def test_names_that_only_look_alike_are_other_agents():
    with truespan.watch() as turn, truespan.run("lead"):
        with truespan.delegation("C++ expert") as expert:
            expert.fail("down")
        with truespan.delegation("C# expert"):
            pass
    assert [step.name for step in turn.hidden_failures] == ["C++ expert"]


def test_each_failure_of_a_large_batch_finds_its_own_retry():
    @truespan.tool
    def price(order, is_up):
        return 7 if is_up else {"isError": True}

    with truespan.watch() as turn, truespan.run("lead"):
        for order in range(300):
            price(order, False)
        for order in range(1, 300):
            price(order, True)
    assert turn.hidden_failures == [turn.steps[1]]


@pytest.mark.parametrize(("topic", "is_flagged"), [("Acme", None), ("Globex", True)])
def test_a_sub_agent_does_the_work_of_the_tool_that_carries_it(traces, topic, is_flagged):
    truespan.instrument(traces.provider)
    with truespan.run("lead"):
        with truespan.tool("ask", input="Acme"), truespan.delegation("researcher") as researcher:
            researcher.fail("down")
        with truespan.tool("ask", input=topic), truespan.delegation("researcher"):
            pass
    assert traces.one("lead").attributes.get("truespan.has_unrecovered_delegation") is is_flagged
    assert [span.attributes["truespan.task"] for span in traces.all("ask")] == [1, 0 if is_flagged else 1]
    assert not any("Acme" in str(dict(span.attributes)) for span in traces.spans)


def test_none_of_an_inputs_own_code_runs():
    calls = []

    class Lazy(dict):
        __iter__ = items = __str__ = __repr__ = lambda self: calls.append(self) or iter(())

    cycle = [Lazy(symbol="ACME")]
    cycle.append(cycle)
    assert not is_retry(cycle, [Lazy(symbol="GLOBEX")]) and not calls
