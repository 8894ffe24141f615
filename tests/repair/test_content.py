"""With capture off, a framework that traces itself only because of `configure()` exports no content."""

import contextlib

import pytest
from opentelemetry import trace

import truespan
from truespan.conventions.dialects import Dialect
from truespan.repair.processor import attach
from truespan.spans import content

from .test_observed import Library

RECORDS_CONTENT = Dialect("a framework", is_content={"prompt", "gen_ai.tool.call.result"}.__contains__)
RESULT = {"gen_ai.tool.call.result": '{"isError": true, "content": "down", "query": "PRIVATE"}'}


@pytest.mark.parametrize(("is_ours", "captures"), [(True, False), (True, True), (False, False)])
def test_content_is_read_and_then_dropped_unless_someone_chose_it(monkeypatch, is_ours, captures):
    lib = Library()
    monkeypatch.setattr(content, "dialect_of", lambda scope: RECORDS_CONTENT)
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: lib.provider)
    attach(lib.provider, drops_content=is_ours)
    truespan.instrument(lib.provider, capture_content=captures)
    with contextlib.suppress(OSError), lib.agent("lead"):
        with lib.tool("search", **RESULT), lib.tracer.start_as_current_span("memory") as plain:
            plain.add_event("message", {"prompt": "PRIVATE"})
        closed = lib.tracer.start_span(
            "chat", attributes={"gen_ai.operation.name": "chat", "prompt": "PRIVATE"}
        )
        raise OSError("broke")
    closed.end()

    with_content = [span.name for span in lib.spans if "PRIVATE" in span.to_json()]
    assert len(with_content) == (0 if is_ours and not captures else 4)
    assert lib.one("search").status.description == "down"
