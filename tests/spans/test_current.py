from contextvars import ContextVar

import pytest
from opentelemetry import context

from truespan.integrations.langchain import call_scopes
from truespan.runtime import ambient, tracker
from truespan.spans import current

from ..scenarios import SCENARIOS


def test_the_context_is_still_kept_where_we_read_it():
    assert isinstance(current.current, ContextVar)
    assert current.current.get() is context.get_current()


@pytest.mark.parametrize("mode", ["invoke", "astream"])
def test_another_runtime_context_is_reached_through_the_api(traces, monkeypatch, mode):
    with monkeypatch.context() as patch:
        patch.setattr(context, "_RUNTIME_CONTEXT", object())
        through_the_api = current._variable()
    for module in (ambient, tracker, call_scopes):
        monkeypatch.setattr(module, "current", through_the_api)
    scenario = SCENARIOS["application_span_inside_a_tool"]

    scenario.play(mode, traces.tracer)

    assert not isinstance(through_the_api, ContextVar)
    assert traces.tree(others=True) == scenario.tree
