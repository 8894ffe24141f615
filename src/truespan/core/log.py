"""The `truespan` logger, which says each thing once."""

from __future__ import annotations

import logging

logger = logging.getLogger("truespan")

_MAX_REMEMBERED = 512
_said: set[object] = set()


def is_news(key: object) -> bool:
    if key in _said or len(_said) >= _MAX_REMEMBERED:
        return False
    _said.add(key)
    return True


def warn_once(message: str, *args: object) -> None:
    """Log a warning the first time this message comes with these arguments."""
    if is_news((message, args)):
        logger.warning(message, *args)
