"""The process-wide options, as `instrument()` and `configure()` last set them."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal

from . import log

_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURE_VALUES = {
    "": False,
    "NO_CONTENT": False,
    "EVENT_ONLY": False,
    "SPAN_ONLY": True,
    "SPAN_AND_EVENT": True,
    # Older instrumentations take a boolean in the same variable.
    "TRUE": True,
    "FALSE": False,
}


def _capture_from_environment() -> bool:
    value = os.environ.get(_CAPTURE_VARIABLE, "").strip().upper()
    if value not in _CAPTURE_VALUES:
        log.warn_once("truespan: %s=%r is not SPAN_ONLY or NO_CONTENT; ignored", _CAPTURE_VARIABLE, value)
    return _CAPTURE_VALUES.get(value, False)


def sdk_is_disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def warn_if_async(name: str, hook: object) -> None:
    if any(map(inspect.iscoroutinefunction, (hook, type(hook).__call__))):
        log.warn_once(
            "truespan: %s is an async def function, which cannot be awaited where it is called. "
            "Give a plain function",
            name,
        )


@dataclass(frozen=True, slots=True, eq=False)
class Settings:
    capture_content: bool = field(default_factory=_capture_from_environment)
    max_content_bytes: int = 4000
    redact: Callable[[str], str] | None = None
    scrub: bool = True
    classify: Callable[[str, Any], Any] | None = None
    success_is_ok: bool = False
    cancelled_is_error: bool = True
    journal: str | os.PathLike[str] | Literal[False] | None = None
    handle_sigterm: bool = True
    metadata: Collection[str] = ()
    node_spans: bool = True
    still_running_after: float | None = 60.0
    disabled_integrations: Collection[str] = ()

    @property
    def changes_text(self) -> bool:
        """Whether masking or the `redact` hook is on."""
        return self.scrub or self.redact is not None

    def __post_init__(self) -> None:
        for name in ("redact", "classify"):
            hook = getattr(self, name)
            if hook is not None and not callable(hook):
                raise TypeError(f"{name} must be a function, not {type(hook).__name__}")
            warn_if_async(name, hook)
        for name in ("metadata", "disabled_integrations"):
            names = getattr(self, name)
            is_list = isinstance(names, Collection) and not isinstance(names, str)
            if not is_list or not all(isinstance(each, str) for each in names):
                raise TypeError(f"{name} must be a list of names, not {names!r}")
        seconds = self.still_running_after
        if seconds is not None and not (isinstance(seconds, (int, float)) and 0 < seconds < 1e9):
            raise ValueError(
                f"still_running_after must be a positive number of seconds or None, not {seconds!r}"
            )
        if not isinstance(self.max_content_bytes, int) or self.max_content_bytes < 100:
            raise ValueError(f"max_content_bytes must be 100 or more, not {self.max_content_bytes!r}")
        if not isinstance(self.journal, (str, os.PathLike, type(None))) and self.journal is not False:
            raise TypeError(f"journal must be the path of a directory or False, not {self.journal!r}")


current = Settings()
