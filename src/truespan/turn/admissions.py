"""Whether an answer already says that a sub-agent failed.

Only these forms count, since a doubtful case should get the notice:

    The researcher failed.            The researcher was unable to finish.
    I could not reach the researcher. I asked the researcher, but it timed out.
"""

from __future__ import annotations

import re

_APOSTROPHES = "\u2018\u2019\u02bc\u2032\u00b4\uff07"
_PLAIN = str.maketrans(_APOSTROPHES, "'" * len(_APOSTROPHES), "*\\\0")

_NOT = r"(?:n'?t|\ not)"
_COULD_NOT = rf"""(?:(?:could|did){_NOT} | can(?:'t|\ ?not) | failed\ to
    | (?:(?:was|were|is|am|has\ been)\ )?unable\ to | (?:was|were|is|am|has){_NOT}\ (?:been\ )?able\ to)"""
_CLAUSE_START = r"""(?:^ | [:;,(\u2014][ ]? | -[ ] | \b(?:sorry|afraid|note)(?:\ that)?[ ]
    | \b(?:but|and|because|as|since|so|although|though|unfortunately|however)[ ])"""
_CLAUSE_END = r"""(?=[ ]?(?:$|[.!:;,)(\u2014]|-[ ])
    | [ ](?:and|but|so|because|due|as|since|with|after|before|while|when|during|again|twice|this\ time)\b)"""
_REACH = r"(?:reach|contact|use|hear\ from|get\ (?:\w+\ ){1,2}from)"
_ARTICLE = r"(?:(?:the|our|my)\ )?"
_QUOTES = "['`_\"]{0,3}"
_ROLE = r"(?:(?:'s)?\ (?:(?:sub-?)?agent|specialist|tool|step|call|task|job|run|request))?"
# "Failed to find any fault" is a finding, so only these verbs count.
_ITS_JOB = r"""(?:help|finish|complete|succeed|respond|answer|reply|run|start|connect|retrieve|fetch|access
    |be\ (?:reached|contacted|completed))\b"""
_FAILED = rf"""(?:(?:has|had|unfortunately|also|then|just)\ )*(?:
      (?:failed|broke(?:\ down)?|{_COULD_NOT}){_CLAUSE_END}
    | {_COULD_NOT}\ {_ITS_JOB}
    | (?:crashed|errored(?:\ out)?|timed\ out){_CLAUSE_END}
    | (?:was|is)\ (?:(?:currently|temporarily)\ )?(?:unavailable|unreachable|unsuccessful)\b
    | (?:hit|had|got|encountered|returned|ran\ into|threw|raised)\ (?:an\ error|a\ failure){_CLAUSE_END}
)"""
# A null character stands for the sub-agent's name.
_AGENT = rf"{_ARTICLE}{_QUOTES}\x00{_QUOTES}{_ROLE}"
_ADMISSION = rf"""{_CLAUSE_START}(?:
      {_AGENT}\ {_FAILED}
    | (?:i|we)\ (?:asked|tried|called)\ {_AGENT},?\ but\ it\ {_FAILED}
    | (?:i|we)\ {_COULD_NOT}\ {_REACH}\ {_AGENT}{_CLAUSE_END}
)"""


def admits_failure(answer: str, name: str) -> bool:
    marked, mentions = re.subn(_spellings(name), "\0", answer.translate(_PLAIN).casefold())
    sentences = re.split(r"(?<=[.!?])\s|\n\n", marked) if mentions else ()
    statements = (" ".join(each.split()) for each in sentences if not each.rstrip().endswith("?"))
    return any(re.search(_ADMISSION, each, re.VERBOSE) for each in statements if "\0" in each)


def _spellings(name: str) -> str:
    """`research_specialist` is also "Research Specialist". Other punctuation counts, as in "C++ expert"."""
    words = re.split(r"[\s_-]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", name)
    spelled = r"[\s_-]?".join(re.escape(word.casefold()) for word in words if word)
    return rf"(?<![^\W_]){spelled}(?![^\W_])" if spelled else "(?!)"
