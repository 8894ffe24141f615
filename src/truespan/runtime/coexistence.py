"""Finds another instrumentation of a framework that writes its spans to our provider.

Those spans stay, and take our steps' outcomes: see `Source.start` and `ambient.standing_for`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from ..conventions.dialects import DIALECTS, Dialect
from ..spans import sdk
from ..spans.model_clients import active_instrumentors
from .tracker import live


def peer_packages(framework: str) -> list[str]:
    """The modules in which other instrumentations trace a framework, such as `langchain`."""
    return [f"{dialect.package}.{framework}" for dialect in DIALECTS if dialect.package]


def has_peer(framework: str, listeners: Iterable[object] | None) -> bool:
    for listener in active_instrumentors() if listeners is None else listeners:
        cls: Any = type(listener)
        if (dialect := _dialect_of_class(cls, framework)) and _shares_our_provider(listener, dialect):
            return True
    return False


@functools.lru_cache(maxsize=256)
def _dialect_of_class(cls: type, framework: str) -> Dialect | None:
    for base in cls.__mro__:
        for dialect in DIALECTS:
            if dialect.package and f"{base.__module__}.".startswith(f"{dialect.package}.{framework}."):
                return dialect
    return None


def _shares_our_provider(listener: object, dialect: Dialect) -> bool:
    """If its tracer cannot be found, assume that it does, as most do."""
    ours = sdk.destination_of(live.writer.tracer)
    for path in dialect.tracers:
        try:
            return ours is not None and sdk.destination_of(attrgetter(path)(listener)) is ours
        except AttributeError:
            pass
    return ours is not None
