"""The notice: its sentences, and the test of whether an answer already admits the failure."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from ..core import guard, settings
from ..core.causes import specialist
from ..core.hooks import call_hook
from ..core.names import words_of
from ..core.outcomes import Kind
from ..core.reasons import NO_REASON
from ..core.text import WITHHELD, redacted
from ..core.values import field
from .rows import Row

Wording = Callable[[Row], str | None]

_FAILURE = "Note: {name} could not finish ({reason}), so nothing from that step is in this answer."
_UNKNOWN = "Note: it is not known whether {name} finished, so this answer may be incomplete."

_NOT = r"(?:n'?t|\ not)"
_ADMISSION = re.compile(
    rf"""\b(?P<denied>(?:no|not|never|nothing|none|without|\w+n't)\ (?:(?:any|has|have|had|been)\ )*)?(?:
        fail(?:ed|s|ing|ures?)?(?![\ -](?:rates?|modes?|safe)\b)
      | (?:could{_NOT}|can'?t|cannot|can\ not)
                (?!\ (?:wait|(?:have\ been|be)\ (?:more|better|happier|beaten))\b)
      | (?:was|were|is|are|am){_NOT}\ able | (?:has|have|had){_NOT}\ been\ able | not\ able | unable
      | errored | (?:hit|had|got|encountered|returned|ran\ into|threw|raised|with)\ an\ error
      | (?:did|does|has|have|had|was){_NOT}\ (?:complete|finish|succeed)(?:e?d)?
      | broken? (?!\ (?:\w+\ )?down\ (?:the|by|into)\b)
                (?!\ (?:even|into|out|through|up|(?:\w+\ )?(?:records?|ground|news))\b)
      | crashed | timed\ out | unsuccessful
    )\b""",
    re.VERBOSE,
)
_APOSTROPHES = dict.fromkeys(map(ord, "\u2018\u2019\u02bc\u2032\u00b4`\uff07"), "'")


class Given(NamedTuple):
    """A sentence that `annotate` gave. While an answer has it, that step gets no other sentence."""

    step_id: str
    failed: bool
    sentence: str


def check_wording(wording: object) -> None:
    if wording is not None and not callable(wording):
        raise TypeError(f"wording must be a function of the step, not {type(wording).__name__}")
    if wording is not None:
        settings.warn_if_async("wording", wording)


def _shown_text(answer: object) -> str:
    if answer is None or isinstance(answer, str):
        return answer or ""
    if not isinstance(answer, list):
        raise TypeError(
            f"annotate() takes text or a list of content blocks, not {type(answer).__name__}; "
            "for a message, pass its content"
        )
    # A person does not see a reasoning block, so what it admits does not count.
    shown = (block for block in answer if field(block, "type") in (None, "text", "output_text"))
    texts = (block if isinstance(block, str) else field(block, "text") for block in shown)
    return "\n".join(text for text in texts if isinstance(text, str))


def annotated(answer: Any, troubles: Iterable[Row], wording: Wording | None, given: set[Given]) -> Any:
    """The answer with the sentences that it lacks, which are added to `given`."""
    text = _shown_text(answer)
    due = [(row, _sentence(row, wording), _sentence(row, None)) for row in troubles]
    earlier = list(given)
    # Our sentence about one specialist is not the answer's admission about another.
    ours = {each.sentence for each in earlier}.union(*(sentences for _, *sentences in due)) - {""}
    own_words = text
    for sentence in sorted(ours, key=len, reverse=True):
        own_words = own_words.replace(sentence, " ")
    admits = _admits_failure(own_words)
    added: dict[str, None] = {}
    for row, sentence, default in due:
        before = (each.sentence for each in earlier if each[:2] == (row.id, row.failed))
        if any(each in text for each in (sentence, default, *before)):
            continue
        if not (admits and _names(own_words, specialist(row), [specialist(each[0]) for each in due])):
            added[sentence] = None
            given.add(Given(row.id, row.failed, sentence))
    if not added:
        return answer
    notice = "\n\n".join(["", *added] if text else added)
    if not isinstance(answer, list):
        return text + notice
    plain = answer and all(isinstance(block, str) for block in answer)
    return [*answer, notice if plain else {"type": "text", "text": notice}]


def _sentence(row: Row, wording: Wording | None) -> str:
    """Empty when the user's wording wants none."""
    row = replace(row, kind=Kind.DELEGATION, name=specialist(row))
    form = _FAILURE if row.failed else _UNKNOWN
    sentence = form.format(name=row.name, reason=" ".join((row.reason or NO_REASON).split()).rstrip("."))
    if wording is not None:
        try:
            worded = call_hook(wording, row)
            if worded is not None and not isinstance(worded, str):
                raise TypeError(f"wording returned {type(worded).__name__}, not str")
        except Exception as error:
            guard.foreign_error("the notice's wording", error)
        else:
            sentence = sentence if worded is None else worded.strip()
    safe = sentence and redacted(sentence)
    return form.format(name="a specialist", reason="reason withheld") if safe == WITHHELD else safe


def _admits_failure(text: str) -> bool:
    plain = " ".join(text.translate(_APOSTROPHES).casefold().replace("*", "").split())
    return any(not match["denied"] for match in _ADMISSION.finditer(plain))


def _names(text: str, name: str, all_names: list[str]) -> bool:
    """By whole words, so "researchers" does not name `researcher`. Nor does another's longer name."""
    text, pattern = text.casefold(), _pattern(name)
    for other in all_names:
        if len(words_of(other)) > len(words_of(name)):
            text = re.sub(_pattern(other), "|", text)
    return re.search(pattern, text) is not None


def _pattern(name: str) -> str:
    words = r"[\s_\\-]*".join(map(re.escape, words_of(name))) or re.escape(name)
    return rf"(?<![^\W_])(?<![^\W_][_-]){words}(?![_-]?[^\W_])"
