"""Which reasons are one cause: those that differ only in quoted text, queries, paths, ids and numbers.

A status code does not vary, and neither does a quoted message.
"""

from __future__ import annotations

import functools
import re
import unicodedata

_STATUS_CODE = re.compile(
    r"""(?:(?<![a-z])(?:http(?:/[\d.]+)?|status|code|errno|error|signal)|statuscode|httperror|码|コード)
        ["':=(\ ]{0,4}(?P<named>-32\d{3}|\d{1,3})(?![\da-z]|[.,-]\d)
      | (?P<id>\b(?:id|order|user|customer|account|invoice|ticket|issue|item|product|record|row|line|column
                 |page|port|room|flight|job|task|request|number|index|position|of|than|after|limit):?\ )?
        (?<![\da-z_\#/=.,-])(?P<bare>40[0-589]|41[035]|42[29]|50[0-4]|52\d)
        (?![\da-z_/%]|[.,-]\d|\ (?:ms|s|sec|[kmg]i?b|(?:second|token|byte|character|row|item)s)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
# The quotation marks of English, German, French, Chinese and Japanese. A cut reason may lack the last one.
_QUOTED = re.compile(
    r"""(?<![A-Za-z\d])'.*?(?:'(?![A-Za-z\d])|…$) | "(?:[^"\\]|\\.)*(?:"|…$) | `[^`]*`
      | [“„«「『《\u2018][^“”«»」』》\u2019]*[“”»」』》\u2019…]""",
    re.VERBOSE,
)
# What stands before a quoted message: a key in a provider's JSON, or the class in an exception's repr.
_BEFORE_MESSAGE = re.compile(
    r"""(?:message|msg|error|details?|reason|code|type|status)(?:["']: ?|=)$"""
    r"|(?:(?<!Key)Error|Exception)\($"
)
# A query with no quotation marks, up to the end of its clause.
_QUERY = re.compile(
    r"\b((?:no(?: \w+){1,2}|nothing(?: found)?|search(?:ing| failed)?) (?:for|about|matching)\b"
    r"(?: query)?:?|for query\b:?|query[:=])[^:;(]+",
    re.IGNORECASE,
)
_PATH = re.compile(
    r"""\b[a-z][a-z\d+]*://[!-~]+
      | (?<![A-Za-z\d])(?:[A-Za-z]:|~|\.\.?)?[/\\][\w.~][\w.~%/\\?=&@+-]*
      | (?<![\w.-])[\w.-]+/[\w.-]+/[\w.~%/\\?=&@+-]*
      | (?<![\w./-])[\w./-]+\.(?:txt|md|pdf|csv|json|ya?ml|xml|html?|docx?|xlsx?|png|jpe?g|py|ts|js|log)\b""",
    re.VERBOSE | re.ASCII,
)
# Only Latin letters join a number into an id, since Chinese and Japanese have no spaces between words.
_WORD = re.compile(r"[A-Za-z\d_@+-]+(?:\.[A-Za-z\d_@+-]+)*")
# A digit, an address, a run of hex letters, or the random letters after a prefix such as `call_`.
_ID = re.compile(r"\d|\w@\w|\b[a-f]{8,}\b|_(?=[A-Za-z]{12,}$)(?:[a-z]*[A-Z]){5}")
_IDS_IN_A_ROW = re.compile(r"#(?:[,:/ ]*#)+")
# A long reason is cut at a fixed length, and so at a word that depends on its ids.
_KEPT_OF_A_CUT_REASON = 120


@functools.lru_cache(maxsize=4096)
def pattern_of(reason: str) -> str:
    """A reason's status codes, and then its text with a mark in place of each part that varies."""
    reason = " ".join(unicodedata.normalize("NFC", reason).split())
    codes = [match["named"] or match["bare"] for match in _STATUS_CODE.finditer(reason) if not match["id"]]
    pattern = _QUERY.sub(r"\1 #", _PATH.sub("#", _QUOTED.sub(_without_quoted_value, reason)))
    pattern = _IDS_IN_A_ROW.sub("#", _WORD.sub(lambda word: "#" if _ID.search(word[0]) else word[0], pattern))
    return " ".join([*codes, pattern[:_KEPT_OF_A_CUT_REASON] if reason.endswith("…") else pattern])


def _without_quoted_value(match: re.Match[str]) -> str:
    if _BEFORE_MESSAGE.search(match.string, max(match.start() - 12, 0), match.start()):
        return _QUOTED.sub(_without_quoted_value, match[0][1:-1])
    return "#"
