"""The notice: a sentence for each sub-agent whose work is missing from an answer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..core import guard, settings
from ..core.causes import notices_due, specialist
from ..core.end_user import plain_reason, without_markup
from ..core.hooks import call_hook
from ..core.outcomes import Kind
from ..core.rows import Row
from ..core.text import WITHHELD, redacted
from ..core.values import field
from .admissions import admits_failure

Wording = Callable[[Row], str | None]

_FAILURE = "Note: {name} could not finish{reason}, so nothing from that step is in this answer."
_PARTIAL = (
    "Note: {name} could not finish one task{reason} but finished another, so this answer may be incomplete."
)
_UNKNOWN = "Note: it is not known whether {name} finished, so this answer may be incomplete."
_NAMELESS = "a specialist"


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


def annotated(
    answer: Any,
    rows: Sequence[Row],
    wording: Wording | None,
    given: set[Given],
    answering: Collection[str] = (),
) -> Any:
    """The answer with the sentences that it lacks, which are added to `given`."""
    text = _shown_text(answer)
    due = [
        (row, _sentence(row, is_partial, wording), _sentence(row, is_partial, None))
        for row, is_partial in notices_due(rows, answering)
    ]
    earlier: dict[tuple[str, bool], list[str]] = {}
    for each in list(given):
        earlier.setdefault((each.step_id, each.failed), []).append(each.sentence)
    # Our sentence about one specialist is not the answer's admission about another.
    ours: set[str] = set().union(*earlier.values(), *(sentences for _, *sentences in due)) - {""}
    own_words = text
    for sentence in sorted(ours, key=len, reverse=True):
        own_words = own_words.replace(sentence, " ")
    admits = functools.cache(functools.partial(admits_failure, own_words))
    added: dict[str, None] = {}
    for row, sentence, default in due:
        before = earlier.get((row.id, row.failed), [])
        if any(each in text for each in (sentence, default, *before)):
            continue
        if not admits(specialist(row)):
            added[sentence] = None
            given.add(Given(row.id, row.failed, sentence))
    if not added:
        return answer
    notice = "\n\n".join(["", *added] if text else added)
    if not isinstance(answer, list):
        return text + notice
    plain = answer and all(isinstance(block, str) for block in answer)
    return [*answer, notice if plain else {"type": "text", "text": notice}]


def _sentence(row: Row, is_partial: bool, wording: Wording | None) -> str:
    """Empty when the user's wording wants none."""
    row = replace(row, kind=Kind.DELEGATION, name=specialist(row))
    form = _UNKNOWN if not row.failed else _PARTIAL if is_partial else _FAILURE
    reason = plain_reason(row.reason, row.error_type)
    sentence = form.format(
        name=without_markup(row.name) or _NAMELESS, reason=f" ({reason})" if reason else ""
    )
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
    return form.format(name=_NAMELESS, reason=" (reason withheld)") if safe == WITHHELD else safe
