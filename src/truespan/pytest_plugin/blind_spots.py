"""Finds out whether a test runs a framework in which truespan cannot see every failure."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from types import FrameType

from ..runtime.integration import Integration
from ..runtime.registry import INTEGRATIONS


def _blind() -> list[Integration]:
    return [each for each in INTEGRATIONS.values() if each.blind_spot]


@contextlib.contextmanager
def blind_spots_met() -> Iterator[set[str]]:
    """The blind spots of the frameworks whose code runs in the block. No patch may be there to tell."""
    met: set[str] = set()
    known = _blind()

    def hear(frame: FrameType, _event: str, _argument: object) -> None:
        module = f"{frame.f_globals.get('__name__')}."
        met.update(each.blind_spot for each in known if module.startswith(f"{each.module}."))
        if met:
            sys.setprofile(None)

    own, for_threads = sys.getprofile(), threading.getprofile()
    if known:
        threading.setprofile(hear)
        sys.setprofile(hear)
    try:
        yield met
    finally:
        if known:
            sys.setprofile(own)
            threading.setprofile(for_threads)
        met.update(each.blind_spot for each in _blind() if each not in known)  # the test imported it
