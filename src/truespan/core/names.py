"""One name in its several spellings."""

from __future__ import annotations

import re

_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W_]+")


def words_of(name: str) -> list[str]:
    """`research_specialist`, `ResearchSpecialist` and "Research Specialist" have the same words."""
    return _WORD.findall(_CAMEL_HUMP.sub(" ", name).casefold())
