"""Decides whether a later call does the same work as a failed one, by comparing their inputs.

The decision is a number, which goes on the spans and rows. Calls of one name that have the same number do
the same work. A call with no number is matched by its name alone.

Settings, such as a limit or a timeout, are not compared. Two inputs are other work if they:

- differ in a short argument, such as a symbol, a path or an id;
- each have a proper name or a number that the other lacks;
- differ only in the word after a preposition, as "flights to paris" and "flights to rome" do; or
- share at most half of the shorter one's words.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections import deque
from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from .error_types import INVALID_CALL, UNKNOWN_AGENT, UNKNOWN_TOOL
from .names import words_of
from .outcomes import Verdict
from .values import is_a

# These bound the time and memory of one comparison, and of one run's failures.
_MAX_VALUES = 200
_MAX_CHARACTERS = 8000
_MAX_JSON = 1_000_000
_MAX_COMPARED = 100
_MAX_FAILURES = 10_000
_SHORT_WORDS = 3

_SETTINGS = frozenset(
    words_of(
        "attempt attempts cache count depth explanation format k limit max mode rationale reason reasoning "
        "retries retry temperature thought timeout top verbose"
    )
)
# Words that change when a request is put in another way.
_FILLER = frozenset(
    words_of(
        "a about again an analyse analyze and any are as at be by can check could describe did do does "
        "explain fetch find for from get give how i in investigate is it its list look me more my now of on "
        "once or please provide research retrieve retry search show summarise summarize tell that the their "
        "this to try up was we what when where which who why with would you your"
    )
)
_PREPOSITIONS = frozenset(words_of("about at for in near of on to"))
_WORD = re.compile(r"(?P<after_stop>[.!?:\n]\s*)?(?P<word>\w(?:[^\s,;\"'\u2019()]*[\w+#])?)(?:['\u2019]\w*)?")

_MALFORMED_TYPES = frozenset(
    {INVALID_CALL, UNKNOWN_TOOL, UNKNOWN_AGENT, "pydantic_core._pydantic_core.ValidationError"}
)
_MALFORMED_REASON = re.compile(
    r"\b(?:invalid|malformed|missing|unexpected)(?: \w+){0,3} (?:arguments?|parameters?|input|format)\b"
    r"|\bvalidation (?:errors?|failed)\b|\bmust be (?:an?|one of|in|between)\b",
    re.IGNORECASE,
)


class _Words(NamedTuple):
    all: frozenset[str]
    # Proper names and numbers.
    names: frozenset[str]
    # The words after a preposition. A query in lower case has its subject there.
    objects: frozenset[str]


# By argument. Text that is no argument's has the key "".
_Task = dict[str, _Words]


class Tasks:
    """The inputs of the calls that failed in one run, or in one turn."""

    def __init__(self) -> None:
        self._failed_names: set[Hashable] = set()
        self._numbers: dict[int, int] = {}
        self._latest: deque[tuple[Hashable, _Task, int]] = deque(maxlen=_MAX_COMPARED)

    def number(self, name: Hashable, input: object, *, failed: bool) -> int | None:
        """The number of a call that has ended. It is 0 for a success at work that never failed."""
        if not (failed or name in self._failed_names) or not (task := _read(input)):
            return None
        key = hash((name, frozenset(task.items())))
        number = self._numbers.get(key)
        if number is None:
            earlier = [
                (_likeness(other, task), each) for of, other, each in self._latest.copy() if of == name
            ]
            likeness, number = max(earlier, default=(0, 0))
            number = number if likeness else 0
        if failed and not number:
            if len(self._numbers) >= _MAX_FAILURES:
                return None
            number = self._numbers.setdefault(key, len(self._numbers) + 1)
            self._failed_names.add(name)
            self._latest.append((name, task, number))
        return number


def is_malformed(verdict: Verdict) -> bool:
    """Whether a tool refused its arguments. The retry then has to differ from the call."""
    is_known = verdict.error_type in _MALFORMED_TYPES
    return is_known or (verdict.is_error and bool(_MALFORMED_REASON.search(verdict.reason or "")))


def _likeness(first: _Task, second: _Task) -> float:
    """From 0, for other work, to 1."""
    for key in first.keys() & second.keys():
        is_short = max(len(first[key].all), len(second[key].all)) <= _SHORT_WORDS
        if is_short and not _overlap(first[key], second[key]):
            return 0
    return _overlap(_joined(*first.values()), _joined(*second.values()))


def _overlap(first: _Words, second: _Words) -> float:
    shared = len(first.all & second.all)
    has_other_names = first.names - second.all and second.names - first.all
    differing = first.all ^ second.all
    is_swap = len(differing) == 2 and differing & first.objects and differing & second.objects
    if has_other_names or is_swap or 2 * shared <= min(len(first.all), len(second.all)):
        return 0
    return shared / len(first.all | second.all)


def _joined(*parts: _Words) -> _Words:
    return _Words(*(frozenset().union(*sets) for sets in zip(*parts, strict=True)))


def _read(input: object) -> _Task:
    if type(input) is str and input.startswith(("{", "[")) and len(input) <= _MAX_JSON:
        with contextlib.suppress(ValueError, RecursionError):
            input = json.loads(input)
    texts: dict[str, list[str]] = {}
    for key, text in _values(input):
        texts.setdefault(key, []).append(text)
    subjects = [key for key in texts if _SETTINGS.isdisjoint(words_of(key))] or list(texts)
    room = _MAX_CHARACTERS // max(len(subjects), 1)
    task = {key: _words(_shortened(", ".join(texts[key]), room)) for key in subjects}
    return {key: words for key, words in task.items() if words.all}


def _values(input: object) -> Iterator[tuple[str, str]]:
    """The text and numbers in plain data, each with its key. None of a value's own code runs."""
    queue: list[tuple[str, Any]] = [("", input)]
    for key, value in queue:
        room = _MAX_VALUES - len(queue)
        if is_a(value, str):
            yield key, _shortened(str.__str__(value), _MAX_CHARACTERS)
        elif type(value) in (int, float) and abs(value) < 1e30:
            yield key, repr(value).removesuffix(".0")
        elif is_a(value, dict):
            items = list(dict.items(value))[:room]
            queue += [(name[:100] if type(name) is str else key, item) for name, item in items]
        elif type(value) in (list, tuple):
            queue += [(key, item) for item in value[:room]]


def _shortened(text: str, characters: int) -> str:
    """A prompt's subject is often at its end, so the middle is left out."""
    return text if len(text) <= characters else f"{text[: characters // 2]} {text[-characters // 2 :]}"


def _words(text: str) -> _Words:
    found = [(match["word"], not match["after_stop"]) for match in _WORD.finditer(text)]
    telling = [(word, within) for word, within in found if word.casefold() not in _FILLER] or found
    names = (word for word, within in telling if (within and word[0].isupper()) or re.search(r"\d", word))
    objects = (word for (before, _), (word, _) in pairwise(found) if before in _PREPOSITIONS)
    return _Words(*(frozenset(map(_stem, each)) for each in ((word for word, _ in telling), names, objects)))


def _stem(word: str) -> str:
    word = word.casefold()
    return word.removesuffix("s") if len(word) > 4 else word
