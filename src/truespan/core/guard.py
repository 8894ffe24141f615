"""Keeps errors, ours and those of users' hooks, away from the application."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from . import log, settings
from .log import logger
from .text import printable, redacted

__all__ = ["Guard", "foreign_error", "internal_error", "logger", "strict", "warn_once"]

P = ParamSpec("P")
T = TypeVar("T")

# Frameworks swallow what a callback raises, so tests put a list here to collect our errors.
strict: list[BaseException] | None = None


def warn_once(message: str, *args: object, error: BaseException | None = None) -> None:
    """Log a warning the first time this message comes with these arguments and this type of error."""
    if error is None:
        log.warn_once(message, *args)
    elif not log.is_news((message, args, type(error))):
        return
    elif not settings.current.changes_text:
        logger.warning(message, *args, exc_info=error)
    else:
        # A logged exception would print its message, notes and context with no redaction.
        frames = list(traceback.walk_tb(error.__traceback__))[-1:]
        place = "".join(f" at {frame.f_code.co_filename}:{line}" for frame, line in frames)
        logger.warning(
            f"{message} (%s: %s%s)", *args, type(error).__name__, redacted(printable(error)), place
        )


def foreign_error(what: str, error: BaseException) -> None:
    """Report that someone else's code (a hook, a listener, an exporter) raised into ours."""
    warn_once("truespan: %s raised; the application is not affected", what, error=error)


def internal_error(where: str, error: BaseException) -> None:
    """Report a fault of our own."""
    if strict is not None:
        strict.append(error)
    warn_once("truespan: internal error in %s; some telemetry may be missing", where, error=error)


class Guard:
    """Reports and swallows an `Exception`, as a `with` block or as a decorator that then returns None."""

    def __init__(self, where: str, report: Callable[[str, BaseException], None] = internal_error) -> None:
        self._where = where
        self._report = report

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self._report(self._where, error)
        return True

    def call(self, function: Callable[..., T], *args: object) -> T | None:
        """For one call. Decorating a function costs more than most of ours take."""
        try:
            return function(*args)
        except Exception as error:
            self._report(self._where, error)
            return None

    def __call__(self, function: Callable[P, T]) -> Callable[P, T | None]:
        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> T | None:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                self._report(self._where, error)
                return None

        return guarded
