"""Fails a test in which a run hid a failure."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ..core.causes import causes
from ..core.text import escaped
from ..runtime import registry
from ..runtime.tracker import live
from ..turn.row_store import RowStore
from ..turn.tree import drawn
from .blind_spots import blind_spots_met
from .stand_in import recording

_WAY_OUT = "If the test means this to happen, mark it with @pytest.mark.allow_hidden_failures."


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if item.get_closest_marker("allow_hidden_failures"):
        return (yield)
    # `watch()` follows the context, which a test's threads and a shared event loop do not have.
    # A process runs one test at a time, so the store listens to the whole process.
    store = RowStore()
    registry.enable(for_all=True)
    live.listeners += (store,)
    try:
        with recording(), blind_spots_met() as blind_spots:
            yield
    except Exception:
        if tree := drawn(store.rows()):
            item.add_report_section("call", "agent runs", tree)
        raise
    finally:
        live.listeners = tuple(each for each in live.listeners if each is not store)
    rows = store.rows()
    if hidden := [cause for cause in causes(rows) if cause.hidden]:
        first, more = hidden[0].step, f", and {len(hidden) - 1} more" if len(hidden) > 1 else ""
        headline = escaped(f"hidden failure in {first.kind} {first.name}: {first.reason}{more}")
        tree = drawn(rows, dict.fromkeys(cause.run for cause in hidden))
        pytest.fail(f"{headline}\n\n{tree}\n\n{_WAY_OUT}", pytrace=False)
    if blind_spots:
        pytest.fail(
            f"a failure may be hidden, since truespan {' and '.join(sorted(blind_spots))}", pytrace=False
        )
