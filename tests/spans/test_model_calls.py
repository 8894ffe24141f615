"""A model whose client makes a span of its own, by an instrumentation that we do not know."""

import pytest
from opentelemetry.trace import StatusCode

import truespan
from truespan.cli.demo.model import ScriptedModel

from ..support.traces import outcome

TOKENS = "gen_ai.usage.input_tokens"
CHAT = {"gen_ai.operation.name": "chat", TOKENS: 20}


@pytest.fixture
def ask(traces):
    def ask(attributes, line="Fine.", status=StatusCode.UNSET):
        class Model(ScriptedModel):
            def _generate(self, *args, **kwargs):
                if attributes is not None:
                    with traces.tracer.start_as_current_span("request", attributes=attributes) as span:
                        span.set_status(status)
                return super()._generate(*args, **kwargs)

        traces.exporter.clear()
        with truespan.run("lead"):
            try:
                Model(script=[line]).invoke("Go")
            except ValueError:
                pass
        return traces.tree(models=True, others=True)[1:]

    return ask


def tokens(traces):
    return sum(span.attributes.get(TOKENS, 0) for span in traces.spans)


def test_each_call_keeps_our_span_and_counts_its_tokens_once(traces, ask):
    for _ in range(3):
        assert ask(CHAT) == ["  model scripted success", "    span request"] and tokens(traces) == 20
    assert ask(None) == ["  model scripted success"] and tokens(traces) == 20


def test_a_failure_is_counted_once_whether_or_not_the_request_went_well(traces, ask):
    for status in (StatusCode.UNSET, StatusCode.ERROR):
        assert ask(CHAT, ValueError("no JSON"), status) == ["  model scripted error", "    span request"]
        assert outcome(traces.one("scripted")) == "error"
        assert traces.one("lead").attributes["truespan.failed_steps"] == 1


def test_our_tokens_stay_if_the_other_span_has_none(traces, ask):
    ask({"gen_ai.operation.name": "chat"})
    assert traces.one("scripted").attributes[TOKENS] == 20


def test_other_spans_inside_a_model_call_change_nothing(traces, ask):
    assert ask({"http.request.method": "POST"}) == ["  model scripted success", "    span request"]
    assert tokens(traces) == 20


def test_an_embedding_inside_a_model_call_is_a_call_of_its_own(traces, ask):
    assert len(ask({"gen_ai.operation.name": "embeddings", TOKENS: 3})) == 2
    assert outcome(traces.one("request")) == "success" and tokens(traces) == 23
