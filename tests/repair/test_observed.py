"""Other libraries' spans as steps, in each form of the processor."""

import asyncio
import contextlib

import pytest
from opentelemetry.trace import StatusCode

import truespan
from truespan import DelegationSpanProcessor
from truespan.core.outcomes import SUCCESS, Kind, failure
from truespan.runtime import ambient
from truespan.runtime.scopes import StepScope
from truespan.runtime.tracker import live
from truespan.spans.step import Writes

from ..support.traces import Traces, assert_truthful, outcome

KEYS = {"invoke_agent": "gen_ai.agent.name", "invoke_workflow": "gen_ai.workflow.name"}


class Library(Traces):
    def span(self, operation, name, **attributes):
        attributes |= {"gen_ai.operation.name": operation, KEYS.get(operation, "gen_ai.tool.name"): name}
        return self.tracer.start_as_current_span(f"{operation} {name}", attributes=attributes)

    def agent(self, name):
        return self.span("invoke_agent", name)

    def tool(self, name, **attributes):
        return self.span("execute_tool", name, **attributes)


def library(wraps, **options):
    library = Library(DelegationSpanProcessor) if wraps else Library()
    truespan.instrument(library.provider, **options)
    return library


def test_a_failed_sub_agent_has_a_row_a_count_and_the_notice(lib):
    with truespan.watch() as turn, lib.agent("lead"), contextlib.suppress(OSError):
        with lib.tool("ask"), lib.agent("researcher"):
            raise OSError("provider is down")

    assert lib.tree() == ["run lead success", "  tool ask error", "    delegation researcher error"]
    assert "researcher could not finish (provider is down)" in turn.annotate("Fine.")
    lead = lib.one("lead").attributes
    assert (lead["truespan.failed_steps"], lead["truespan.has_unrecovered_delegation"]) == (2, True)
    assert "truespan.repaired" not in lib.one("researcher").attributes


def test_a_cancellation_that_passes_through_a_span_is_its_outcome(lib):
    async def work():
        with lib.agent("lead"), lib.tool("crawl"):
            await asyncio.Event().wait()

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(work(), 0.01))

    assert lib.tree() == ["run lead cancelled", "  tool crawl cancelled"]
    assert lib.one("crawl").attributes["truespan.original.status"] == "UNSET"


def test_clean_up_inside_a_cancellations_handler_is_no_cancellation(lib):
    try:
        raise asyncio.CancelledError
    except asyncio.CancelledError:
        with lib.tool("roll_back"):
            pass

    assert lib.tree() == ["tool roll_back success"]


def test_written_and_observed_steps_nest_in_one_tree(lib):
    with truespan.watch() as turn, truespan.run("lead", user_id="u1"), lib.tool("ask"):
        with lib.tracer.start_as_current_span("http"), truespan.delegation("scout"), lib.tool("search"):
            pass

    assert [(row.kind, row.name) for row in turn.steps] == [
        *[("run", "lead"), ("tool", "ask"), ("delegation", "scout"), ("tool", "search")]
    ]
    assert lib.tree()[-1] == "      tool search success"
    assert {span.attributes["user.id"] for span in lib.steps} == {"u1"}
    assert not any(key.startswith("truespan.") for key in lib.one("http").attributes)


def test_a_call_that_both_we_and_a_library_trace_is_counted_once(lib):
    with truespan.watch() as turn, truespan.run("lead"), contextlib.suppress(OSError):
        with truespan.tool("search"), lib.tool("search"):
            raise OSError("down")

    assert lib.tree() == ["run lead success", "  tool search error"]
    assert len(turn.steps) == 2 and lib.one("lead").attributes["truespan.failed_steps"] == 1


def test_a_workflow_and_its_agent_are_one_step_and_share_a_failure(lib):
    with truespan.watch() as turn, lib.span("invoke_workflow", "lead"), contextlib.suppress(OSError):
        with lib.agent("lead"):
            raise OSError("down")

    assert [(row.kind, row.outcome) for row in turn.steps] == [("run", "error")]
    assert [span.status.status_code for span in lib.spans] == [StatusCode.ERROR] * 2
    assert len(lib.steps) == 1


def test_an_agent_waits_for_its_workflow_only_until_another_step_starts():
    lib = library(wraps=True)
    for goes_on in (False, True):
        lib.exporter.clear()
        with contextlib.suppress(OSError), lib.span("invoke_workflow", "lead"):
            with lib.agent("lead"):
                pass
            with lib.agent("writer") if goes_on else contextlib.nullcontext():
                raise OSError("down")
        assert lib.spans[0].name == "invoke_agent lead"
        assert outcome(lib.spans[0]) == ("success" if goes_on else "error")


def test_what_an_integration_saw_outranks_the_span(lib):
    with lib.tool("lookup") as span:
        span.set_status(StatusCode.OK)
        ambient.current_step().report(failure("no such customer", "tool_error"))

    assert_truthful(lib.one("lookup"))
    assert lib.one("lookup").status.description == "no such customer"


@pytest.mark.parametrize("has_span", [True, False])
@pytest.mark.parametrize("verdict", [SUCCESS, failure("rejected")])
def test_a_call_gets_our_span_only_if_it_failed_and_has_none(has_span, verdict):
    lib = library(wraps=True)
    scope = StepScope(live.start(Kind.TOOL, "lookup", writes=Writes.IF_FAILED))
    scope.resume()
    with lib.tool("lookup") if has_span else contextlib.nullcontext():
        pass
    scope.suspend()
    scope.step.finish(verdict)

    scopes = ["application"] if has_span else ["truespan"] * verdict.failed
    assert [span.instrumentation_scope.name for span in lib.spans] == scopes
    assert lib.tree() == [f"tool lookup {verdict.outcome}"] * len(scopes)


def test_a_failure_that_comes_after_its_span_has_gone_out_gets_a_span_of_ours(lib):
    step = live.start(Kind.TOOL, "lookup", writes=Writes.IF_FAILED)
    with ambient.standing_for(step), lib.tool("lookup"):
        pass
    lib.provider.force_flush()
    step.finish(failure("rejected"))

    assert lib.tree() == ["tool lookup error"] and len(lib.spans) == 2


def test_secrets_are_masked_by_default(lib):
    url = "postgres://app:s3cr3tpass@db/orders"
    with contextlib.suppress(OSError), lib.tool("query", **{"input.value": url}) as span:
        span.add_event("retry", {"to": url})
        raise OSError(f"cannot reach {url}")

    assert "s3cr3tpass" not in lib.one("query").to_json()
    assert "cannot reach postgres://app:" in lib.one("query").status.description


@pytest.mark.parametrize(("second", "is_hidden"), [("Acme", False), ("Globex", True)])
@pytest.mark.parametrize(
    ("key", "form"),
    [
        ("gen_ai.tool.call.arguments", '{"company": "%s"}'),
        ("input.value", "%s"),
        (
            "traceloop.entity.input",
            '{"input_str": "%s", "tags": ["seq:step:1"], "metadata": {"node": "a b c d"}}',
        ),
    ],
)
def test_only_a_call_with_the_same_arguments_makes_a_failure_good(key, form, second, is_hidden):
    lib = library(wraps=False)
    with truespan.watch() as turn, lib.agent("lead"):
        with contextlib.suppress(OSError), lib.tool("price", **{key: form % "Acme"}):
            raise OSError("down")
        with lib.tool("price", **{key: form % second}):
            pass

    assert len(turn.hidden_failures) == is_hidden


def test_redact_covers_status_exceptions_and_content(wraps):
    lib = library(wraps, redact=lambda text: text.replace("hunter2", "***"))
    with truespan.watch() as turn, contextlib.suppress(OSError):
        with lib.tool("log_in", **{"gen_ai.tool.call.arguments": '{"password": "hunter2"}'}) as span:
            span.add_event("gen_ai.choice", {"message": "it is hunter2"})
            raise OSError("hunter2 is wrong")

    assert "hunter2" not in lib.one("log_in").to_json() + turn.to_json()
    assert turn.steps[0].reason == "*** is wrong"


@pytest.mark.parametrize("second_wraps", [True, False])
def test_two_processors_of_ours_share_one_step(second_wraps):
    lib, other = library(wraps=True), Traces()
    exporting = other.provider._active_span_processor._span_processors[0]
    lib.provider.add_span_processor(DelegationSpanProcessor(exporting if second_wraps else None))
    if not second_wraps:
        lib.provider.add_span_processor(exporting)
    with truespan.watch() as turn, contextlib.suppress(OSError), lib.agent("lead"):
        lib.tracer.start_span("execute_tool left", attributes={"gen_ai.operation.name": "execute_tool"})
        raise OSError("down")

    assert len(turn.steps) == 2
    assert lib.tree() == other.tree() == ["run lead error", "  tool left error"]


@pytest.mark.parametrize("kind", ["chain", "span", "guardrail", "evaluator"])
def test_each_of_langfuses_types_closes_what_is_open_beneath_it(lib, kind):
    with contextlib.suppress(OSError):
        with lib.tracer.start_as_current_span("root", attributes={"langfuse.observation.type": kind}):
            lib.tracer.start_span("sub", attributes={"langfuse.observation.type": "agent"})
            raise OSError("down")

    assert outcome(lib.one("sub")) == "error"


def test_a_tools_own_status_attribute_is_evidence(lib):
    with lib.tool("book", **{"gen_ai.tool.status": "error"}) as span:
        span.set_status(StatusCode.OK)

    assert lib.tree() == ["tool book error"]
