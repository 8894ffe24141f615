"""Names and reasons as an end user may see them, in the notice and in labels."""

from __future__ import annotations

import functools
import re

from .names import words_of

_MAX_WORDS = 10
_PLAIN_WORD = re.compile(r"[^\W\d_]{1,20}(?:n't)?,?")
_GIVES_AWAY = re.compile(
    r"\b(?:pass(?:word|phrase|code)|secret|token|key|credential|bearer|pin|host(?:name)?)s? "
)
# For each phrase: the HTTP statuses that it stands for, and the words in an error's type or reason.
_PHRASES = {
    "rate limit exceeded": ("429", r"rate ?limit\w*|too many requests|quota|throttl\w+|resource exhausted"),
    "timed out": ("408|504", r"time ?out|timed out|deadline exceeded"),
    "access denied": ("401|403", r"unauthori[sz]ed|forbidden|denied|permission error|authentication"),
    "service unavailable": ("50[023]|529", r"unavailable|overloaded|connect(?:ion)? (?:error|refused|reset)"),
    "limit reached": ("(?!)", r"budget exhausted|recursion limit|max turns|usage limit"),
}

# What Markdown or HTML would act on. Underscores inside a word, and asterisks between spaces, have no effect.
_MARKUP = re.compile(
    r"[<>\[\]`~|\\@]|://|(?<=www)\.|&(?=#?\w+;)|\$(?=.*\$)|(?<!\w)_+|_+(?!\w)|(?<=[^ *])\*+|\*+(?=[^ *])",
    re.IGNORECASE,
)
_BLOCK_MARKERS = re.compile(r"\A(?:(?:[#+*=-]+|\d+[.)])(?: |\Z))+")


def plain_reason(reason: str | None, error_type: str | None) -> str | None:
    """The reason if it is a few plain words, or else a fixed phrase for its kind, or else None."""
    text = " ".join((reason or "").split()).removesuffix(".")
    words = text.split(" ")
    is_plain = len(words) <= _MAX_WORDS and all(map(_is_plain_word, words))
    if is_plain and text != error_type and not _GIVES_AWAY.search(text.casefold()):
        return text
    evidence = " ".join(words_of(f"{error_type or 'error'} {text}"))
    for phrase, (statuses, signs) in _PHRASES.items():
        if re.search(rf"\b(?:{signs}|(?:http|status|code|error|answered) (?:{statuses}))\b", evidence):
            return phrase
    return None


def _is_plain_word(word: str) -> bool:
    """Capitals inside a word make it an identifier, such as `KeyError` or `ENOENT`."""
    return bool(_PLAIN_WORD.fullmatch(word)) and (word[1:] == word[1:].lower() or word == "API")


@functools.lru_cache(maxsize=1024)
def without_markup(text: str) -> str:
    """One line that reads the same as plain text, as Markdown and as HTML."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return _BLOCK_MARKERS.sub("", " ".join(_MARKUP.sub(" ", printable).split()))
