"""Captured content is valid JSON within the cap, whatever it is given."""

import json
import random

import pytest

from truespan.core import content, settings
from truespan.core.content import Message
from truespan.core.text import redacted

CAPS = (100, 101, 120, 160, 250, 500, 1000, 4000)
PIECES = ("a", "word ", '"', "\\", "\x00", "\n", "é", "語", "😀", "\ud800", "{", "…")
ODD = (
    *(None, True, 0, 10**5000, float("nan"), float("inf"), b"\xff\x00", object(), {1: {2}}, [[], ()]),
    *('{"a": 1e999}', '{"a": NaN}', '{"a": "\\ud800"}', '{"a":' * 980 + "1" + "}" * 980),
)


@pytest.fixture
def use(monkeypatch):
    def use(**options):
        monkeypatch.setattr(settings, "current", settings.Settings(capture_content=True, **options))

    return use


def text(rng):
    return "".join(rng.choices(PIECES, k=3)) * rng.choice((0, 1, 1, 5, 40, 900))


def value(rng):
    return rng.choice((text(rng), text(rng), {text(rng): text(rng)}, rng.choice(ODD)))


def part(rng):
    keys = rng.sample(("type", "id", "name", "content", "score", "parameters", "parts", "uri", 7), 3)
    return {key: value(rng) for key in keys}


def message(rng):
    calls = [(value(rng), value(rng), value(rng)) for _ in range(rng.choice((0, 0, 1, 6)))]
    answers, finish_reason = rng.choice((None, text(rng))), rng.choice((None, "stop", text(rng)))
    parts = [part(rng) for _ in range(rng.choice((0, 0, 2)))]
    return Message(rng.choice(("user", text(rng))), text(rng), calls, answers, finish_reason, parts)


def decoded(captured, cap):
    assert len(captured.encode()) <= cap
    return json.loads(captured, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.mark.parametrize("cap", CAPS)
def test_any_content_is_valid_json_within_the_cap_and_no_loss_is_silent(use, cap):
    use(max_content_bytes=cap)
    rng = random.Random(cap)
    for _ in range(25):
        messages = [message(rng) for _ in range(rng.choice((1, 2, 8)))]
        items = [part(rng) for _ in range(rng.choice((1, 2, 12)))]
        for given, captured in (
            (messages, content.captured_messages(messages)),
            (items, content.captured_list(items)),
            ([1], content.as_messages("assistant", content.captured(text(rng)), "stop")),
        ):
            kept = decoded(captured, cap)
            assert len(kept) >= len(given) or '"truncated":true' in captured or "… earlier" in captured
            assert kept and (given is items or all("role" in each and "parts" in each for each in kept))


def test_small_items_that_are_left_out_are_marked(use):
    use(max_content_bytes=200)

    assert decoded(content.captured_list({"id": n} for n in range(50)), 200)[-1]["truncated"]


def test_a_long_value_is_cut_before_a_short_one_and_uses_the_room(use):
    use(max_content_bytes=1000)
    captured = content.captured_messages([Message("user", "Why?"), Message("system", "rule " * 900)])
    system, user = (each["parts"][0]["content"] for each in decoded(captured, 1000))

    assert (system[:5], system[-1], user) == ("rule ", "…", "Why?") and len(captured) > 990


def test_the_work_of_fitting_does_not_grow_with_the_square_of_the_parts(use, monkeypatch):
    use()
    encode, encoded = content._json, []
    monkeypatch.setattr(content, "_json", lambda value: encoded.append(encode(value)) or encoded[-1])
    calls = [(n, "search", "x" * 200) for n in range(500)]

    assert decoded(content.captured_messages([Message("assistant", "", calls)]), 4000)[0]["truncated"]
    assert sum(map(len, encoded)) < 10 * max(map(len, encoded))


def test_text_that_was_encoded_very_often_costs_few_calls_of_the_hook(use):
    calls = []
    use(redact=lambda text: calls.append(1) or text)
    nested = "x"
    for _ in range(16):
        nested = (
            "\"'" + nested.replace("\\", "\\u005c").replace('"', "\\u0022").replace("'", "\\u0027") + "'\""
        )
    redacted(nested)

    assert len(calls) < 200


def test_a_short_text_with_long_escapes_is_cut_to_fit(use):
    for cap in range(100, 160):
        use(max_content_bytes=cap)
        (item,) = decoded(content.captured_list([{f"k{number}": "\x01\x01" for number in range(8)}]), cap)
        assert len(item) == 8 or item == {"truncated": True}
