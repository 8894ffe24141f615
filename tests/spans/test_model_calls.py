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


def test_tokens_count_once_from_the_first_call_and_spans_from_the_second(traces, ask):
    assert ask(CHAT) == ["  model scripted success", "    span request"] and tokens(traces) == 20
    assert ask(CHAT) == ["  span request"] and tokens(traces) == 20


def test_a_call_that_skips_the_client_keeps_our_span(traces, ask):
    ask(CHAT)
    assert ask(None) == ["  model scripted success"] and tokens(traces) == 20
    assert (
        traces.one("lead").start_time <= traces.one("scripted").start_time < traces.one("scripted").end_time
    )
    assert ask(CHAT) == ["  span request"]


def test_a_failure_after_a_good_request_is_not_lost(traces, ask):
    ask(CHAT)
    assert ask(CHAT, ValueError("no JSON in the reply")) == ["  model scripted error", "  span request"]
    assert outcome(traces.one("scripted")) == "error"
    assert ask(CHAT, ValueError("overloaded"), StatusCode.ERROR) == ["  span request"]


def test_our_tokens_stay_if_the_other_span_has_none(traces, ask):
    ask({"gen_ai.operation.name": "chat"})
    assert traces.one("scripted").attributes[TOKENS] == 20


@pytest.mark.parametrize(
    "attributes", [{"http.request.method": "POST"}, {"gen_ai.operation.name": "embeddings"}]
)
def test_other_spans_inside_a_model_call_change_nothing(traces, ask, attributes):
    for _ in range(2):
        assert ask(attributes) == ["  model scripted success", "    span request"] and tokens(traces) == 20
