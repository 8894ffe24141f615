"""Pydantic AI writes its own spans. This switches them on, and tells each what it does not record.

A capability of ours would change the application's list of them, which durable engines check, so we listen
inside the hooks of its own `Instrumentation` capability.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from ..conventions import attributes as attr
from ..conventions.control_flow import verdict_of_exception
from ..conventions.replies import unusable_reply
from ..core import guard, settings
from ..core.outcomes import INTERRUPTED, SUCCESS, Kind, Outcome, Verdict, failure, type_name
from ..core.results import APPROVAL_REJECTED, TOOL_ERROR
from ..runtime import ambient, pauses
from ..runtime.identity import run_attributes
from ..runtime.observing import own_step, report_result, write_failed_call
from ..runtime.patching import Function, Patch, PatchSet, Wrap, after, around, before, on_error
from ..runtime.registry import INTEGRATIONS
from ..runtime.scopes import StepScope, scoped
from ..runtime.step import TrackedStep
from ..runtime.tracker import live
from ..spans.step import Writes

_guard = guard.Guard("the Pydantic AI integration")
_PACKAGES = ("pydantic_ai", "pydantic_core")
# These only carry a tool's own exception to the model.
_CARRIERS = ("ToolRetryError", "ToolFailedError", "ToolRetriesExceeded")

# The innermost traced run's id and step. The current span will not do: it can be a finished model call's.
_run: ContextVar[tuple[object, TrackedStep] | None] = ContextVar("truespan-pydantic-ai", default=None)
_readers: weakref.WeakKeyDictionary[Any, ambient.Reader] = weakref.WeakKeyDictionary()
_our_settings: tuple[object, Any] = (None, None)


def _switch_on(function: Function, agent: Any, args: Any, kwargs: Any) -> Any:
    global _our_settings
    theirs = function(*args, **kwargs)
    with _guard:
        if theirs is None and agent.instrument is None and INTEGRATIONS["pydantic_ai"].is_tracing():
            from pydantic_ai.models.instrumented import InstrumentationSettings

            provider, capture = wanted = live.writer.provider, settings.current.capture_content
            if _our_settings[0] != wanted:
                options = {"include_content": capture, "include_binary_content": False}
                _our_settings = wanted, InstrumentationSettings(tracer_provider=provider, **options)
            return _our_settings[1]
    return theirs


def _drop_metadata(attributes: dict[str, Any], capability: Any, *_: Any) -> None:
    """It exports all of a run's metadata, and `configure()` promises to export only the named keys."""
    if capability.settings is _our_settings[1]:
        attributes.pop("metadata", None)


def _is(value: object, *names: str) -> bool:
    """By name, since some of these classes are private and not every version has them all."""
    classes = type(value).__mro__
    return any(cls.__name__ in names and cls.__module__.partition(".")[0] in _PACKAGES for cls in classes)


def _verdict(error: BaseException) -> Verdict:
    if _is(error, *_CARRIERS) and error.__cause__ is not None:
        error = error.__cause__
    if _is(error, "ValidationError"):  # its own text quotes the arguments
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())  # type: ignore[attr-defined]
        return failure("; ".join(each.removeprefix(": ") for each in faults), type_name(error))
    if _is(error, "UnexpectedModelBehavior") and error.body:  # type: ignore[attr-defined]
        return failure(error.message, type_name(error))  # type: ignore[attr-defined]  # the body is the reply
    return verdict_of_exception(error)


def _listening(
    returned: Callable[[TrackedStep, Any], None] | None = None,
    started: Callable[[TrackedStep, Any, dict[str, Any]], None] | None = None,
    kind: Kind | None = None,
) -> Wrap:
    """Hear the `handler` of a hook, which runs inside the span that the hook has opened."""

    def replace_handler(_: Any, args: Any, kwargs: dict[str, Any]) -> None:
        handler = kwargs["handler"]

        async def listen(*arguments: Any) -> Any:
            step = _guard.call(own_step)
            if step is None or kind not in (None, step.kind):
                return await handler(*arguments)
            if started is not None:
                _guard.call(started, step, args[0], kwargs)
            try:
                result = await handler(*arguments)
            except BaseException as error:
                with _guard:
                    verdict = _verdict(error)
                    # A cancellation says less than whatever another hook saw cause it.
                    if step.reported is None or verdict.outcome is not Outcome.CANCELLED:
                        step.report(verdict)
                raise
            if returned is not None:
                _guard.call(returned, step, result)
            return result

        kwargs["handler"] = listen

    return before(replace_handler)


def _agent_of(context: Any) -> TrackedStep | None:
    run = _run.get()
    return run[1] if run is not None and run[0] == context.run_id else None


def _pause_key(agent: TrackedStep, messages: Iterable[Any]) -> object:
    """A resume is given the paused run's messages, and the last reply names the run that asked for it."""
    run_ids = [each.run_id for each in messages if each.kind == "response"]
    return run_ids[-1] if run_ids and agent.kind is Kind.RUN else None


def _run_started(agent: TrackedStep, context: Any, _: object) -> None:
    agent.task = context.prompt
    _run.set((context.run_id, agent))  # the framework copies this to the run's caller, and resets it there
    agent.describe(run_attributes(user_id=context.user_id, metadata=context.metadata))
    if pause := pauses.resume(_pause_key(agent, context.messages)):
        pause.carry_into(agent)


def _tool_started(tool: TrackedStep, _: object, kwargs: dict[str, Any]) -> None:
    tool.task = kwargs["call"].args


def _run_returned(agent: TrackedStep, result: Any) -> None:
    output = result.output
    if _is(output, "DeferredToolRequests", "PendingModelResponse"):
        calls = [*output.approvals, *output.calls] if _is(output, "DeferredToolRequests") else []
        pauses.note(agent, _pause_key(agent, result.all_messages()), (each.tool_name for each in calls))
        agent.report(INTERRUPTED)
    else:
        agent.set_output(output)
        agent.report(SUCCESS)  # the answer rule has seen more than the dialect can


def _run_recovered(_result: Any, handoff: Any, *_: Any) -> None:
    if _is(handoff.run_error, "UsageLimitExceeded") and (agent := _agent_of(handoff.run_ctx)):
        agent.out_of_budget(handoff.run_error)


def _run_stopped(error: BaseException, handoff: Any, *_: Any) -> None:
    """A run whose reader leaves the block of `run_stream` or `iter` is cancelled, with no error noted."""
    has_left = handoff.run_done.is_set() and isinstance(handoff.run_error, GeneratorExit | None)
    if has_left and not isinstance(error, Exception) and (agent := _agent_of(handoff.run_ctx)):
        agent.report(INTERRUPTED)


async def _start_events(function: Function, events: Any, args: Any, kwargs: Any) -> Any:
    """`run_stream_events` runs the agent in a task, which takes its reader from this context."""
    token = ambient.reader.set(_readers.setdefault(events, ambient.Reader()))
    try:
        return await function(*args, **kwargs)
    finally:
        ambient.restore(token)


def _leave_events(block: Any, args: Any, _: Any) -> None:
    is_cancelled = args[1] is not None and verdict_of_exception(args[1]).outcome is Outcome.CANCELLED
    if not is_cancelled and block._iterator in _readers:
        _readers[block._iterator].has_left = True


def _model_returned(model: TrackedStep, response: Any) -> None:
    details = response.provider_details or {}
    has_content = any(
        part.part_kind != "thinking" and part.has_content()
        for part in response.parts
        if hasattr(part, "has_content")
    )
    judge = functools.partial(unusable_reply, has_content=has_content, refusal=details.get("refusal"))
    verdict = judge(response.finish_reason) or judge(details.get("finish_reason"))
    model.report(verdict or (INTERRUPTED if response.state in ("incomplete", "interrupted") else None))


def _stream_stopped(_: Any, args: Any, _kwargs: Any) -> None:
    """Whatever stops a stream, the hook around the model's call is only cancelled."""
    context, _, error, (stream, *_) = args
    agent = _agent_of(context.state)
    for model in list(agent.children) if agent and error is not None else ():
        if model.kind is not Kind.MODEL:
            continue
        if (own_error := getattr(stream._raw_stream_response, "iteration_error", None)) is not None:
            model.report(_verdict(own_error))
        elif isinstance(error, GeneratorExit):
            model.report(INTERRUPTED)


class _ToolBody(StepScope):
    """Sees an exception before a capability can turn it into a result."""

    def __init__(self, tool: TrackedStep) -> None:
        super().__init__(None)
        self._tool = tool

    def returned(self, value: Any) -> None:
        report_result(self._tool, value.return_value if _is(value, "ToolReturn") else value)

    def raised(self, error: BaseException) -> None:
        self._tool.report(_verdict(error))


def _tool_body(_: Any, args: Any, _kwargs: Any) -> StepScope | None:
    tool = ambient.current_step()
    is_its_own = tool is not None and tool.attribute(attr.CALL_ID) == args[0].call.tool_call_id
    return _ToolBody(tool) if tool is not None and is_its_own else None


def _invalid_call(_: Any, args: Any, kwargs: Any) -> StepScope | None:
    """The span of a call with invalid arguments opens and ends inside this hook."""
    if (agent := _agent_of(args[0])) is None:
        return None
    call = kwargs["call"]
    tool = live.start(
        Kind.TOOL, call.tool_name, agent, {attr.CALL_ID: call.tool_call_id}, writes=Writes.IF_FAILED
    )
    tool.report(_verdict(kwargs["error"]))
    return _InvalidCall(tool)


class _InvalidCall(StepScope):
    def raised(self, error: BaseException) -> None:
        assert self.step is not None
        self.step.finish(_verdict(error))


def _refused_call(_: Any, args: Any, _kwargs: Any) -> None:
    """A tool that is unknown or not available, or an answer that breaks its schema, has no span."""
    name, call, tool, context, error = args
    has_no_span = tool is None or tool.tool_def.kind == "output" or _is(error, "_ToolUnavailable")
    if has_no_span and (agent := _agent_of(context)):
        verdict = (
            failure(error, TOOL_ERROR) if _is(error, "_UnknownTool", "_ToolUnavailable") else _verdict(error)
        )
        write_failed_call(agent, name, call.tool_call_id, verdict)


def _answered_call(processor: Any, args: Any, kwargs: Any) -> None:
    """Nor has a deferred call that a person declined, or that failed elsewhere."""
    answer = kwargs["tool_call_result"]
    if _is(answer, "ToolDenied", "ToolFailed", "ModelRetry") and (
        agent := _agent_of(processor.tool_manager.ctx)
    ):
        call = getattr(args[0], "call", args[0])
        error_type = APPROVAL_REJECTED if _is(answer, "ToolDenied") else TOOL_ERROR
        write_failed_call(agent, call.tool_name, call.tool_call_id, failure(answer.message, error_type))


def _run_body(original: Function) -> Any:
    """Both listeners, on one function."""
    stopped, recovered = on_error(_run_stopped)(original), after(_run_recovered)(original)
    return lambda function, *call: recovered(lambda *_, **__: stopped(function, *call), *call)


_AGENT, _EVENTS = "pydantic_ai.agent", "pydantic_ai.agent.abstract"
_SPANS, _TOOLS = "pydantic_ai.capabilities.instrumentation", "pydantic_ai.tool_manager"
PATCHES = PatchSet(
    "Pydantic AI",
    [
        # `instrument_all` would outlast us, and could not tell the application's choice from ours.
        Patch(_AGENT, "Agent._resolve_instrumentation_settings", around(_switch_on)),
        Patch(_SPANS, "Instrumentation._run_span_end_attributes", after(_drop_metadata)),
        # Without content, its spans have no reasons and no results.
        Patch(_SPANS, "Instrumentation.wrap_run", _listening(_run_returned, _run_started)),
        Patch(_SPANS, "Instrumentation.wrap_model_request", _listening(_model_returned)),
        Patch(_SPANS, "Instrumentation.wrap_tool_execute", _listening(started=_tool_started)),
        Patch(_SPANS, "Instrumentation.wrap_output_process", _listening(kind=Kind.TOOL)),
        Patch(_SPANS, "Instrumentation.on_tool_validate_error", scoped(_invalid_call)),
        # No hook hears of these calls.
        Patch(_TOOLS, "ToolManager._raw_execute", scoped(_tool_body)),
        Patch(_TOOLS, "ToolManager._make_validation_failure", before(_refused_call)),
        Patch("pydantic_ai._tool_execution", "_ToolCallProcessor._call_tool", before(_answered_call)),
        # To a hook, a reader that leaves looks like a timeout. The public entry points cannot be wrapped,
        # since they name an agent after a variable in their caller's frame.
        Patch(_AGENT, "_WrapRunHandoff.do_run", _run_body),
        Patch(
            "pydantic_ai._agent_graph", "ModelRequestNode._record_interrupted_stream", before(_stream_stopped)
        ),
        Patch(_EVENTS, "AgentRunEvents._ensure_started", around(_start_events)),
        Patch(_EVENTS, "_RunStreamEventsContext.__aexit__", before(_leave_events)),
    ],
)
install, uninstall = PATCHES.apply, PATCHES.undo
