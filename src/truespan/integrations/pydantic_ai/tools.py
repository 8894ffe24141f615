"""Tool calls and structured answers. Many of those that fail get no span from the framework."""

from __future__ import annotations

from typing import Any

from ...kit import SUCCESS, Kind, Step, StepScope, attr, context, error_types, failure, values
from .hooks import PYDANTIC_AI, Hook, current, is_a, run_of, verdict_of


class ToolHook(Hook):
    def __init__(self, step: Step | None, run_context: Any, options: dict[str, Any]) -> None:
        super().__init__(step, run_context, options)
        if self.step is not None:
            self.step.task = options["call"].args


class _ToolBody(StepScope):
    """Sees an exception before a capability can turn it into a result."""

    step: Step
    attaches = False

    def returned(self, value: Any) -> None:
        self.step.returned(value.return_value if is_a(value, "ToolReturn") else value)

    def raised(self, error: BaseException) -> None:
        self.step.report(verdict_of(error))


def tool_body(_: object, args: Any, _kwargs: object) -> StepScope | None:
    tool = _step_of(args[0].call)
    return None if tool is None else _ToolBody(tool)


def _step_of(call: Any) -> Step | None:
    """The current step, if it is this call's."""
    step = context.current_step()
    return step if step is not None and step.attribute(attr.CALL_ID) == call.tool_call_id else None


class _InvalidCall(StepScope):
    step: Step

    def raised(self, error: BaseException) -> None:
        self.step.finish(verdict_of(error))


def invalid_call(_: object, args: Any, kwargs: Any) -> StepScope | None:
    """The span of a call with invalid arguments opens and ends inside this hook."""
    if (run := run_of(args[0])) is None:
        return None
    call = kwargs["call"]
    run.refusal = call.tool_call_id, id(kwargs["error"])
    tool = PYDANTIC_AI.start(
        Kind.TOOL, call.tool_name, run.agent, {attr.CALL_ID: call.tool_call_id}, beside=True
    )
    tool.report(verdict_of(kwargs["error"]))
    return _InvalidCall(tool)


def call_refused(error: BaseException, _capability: object, args: Any, kwargs: Any) -> None:
    """A hook has refused a call that has no span. Older versions have none for invalid arguments either."""
    call, verdict, run = kwargs["call"], verdict_of(error), run_of(args[0])
    refusal = call.tool_call_id, id(error)
    if run is not None and verdict.is_error and run.refusal != refusal and _step_of(call) is None:
        run.refusal = refusal
        run.record(call.tool_name, call.tool_call_id, verdict, call.args)


def unknown_tool(_: object, args: Any, _kwargs: object) -> None:
    name, call, tool, run_context, error = args
    if (tool is None or is_a(error, "_ToolUnavailable")) and (run := run_of(run_context)):
        run.record(name, call.tool_call_id, failure(error, error_types.UNKNOWN_TOOL))


def deferred(processor: Any, args: Any, kwargs: Any) -> None:
    """A deferred call that a person declined, or that failed elsewhere."""
    answer = kwargs["tool_call_result"]
    if is_a(answer, "ToolDenied", "ToolFailed", "ModelRetry") and (run := run_of(processor.tool_manager.ctx)):
        call = getattr(args[0], "call", args[0])
        error_type = error_types.APPROVAL_REJECTED if is_a(answer, "ToolDenied") else error_types.TOOL_ERROR
        run.record(call.tool_name, call.tool_call_id, failure(answer.message, error_type), call.args)


def server_failed(error: BaseException, toolset: Any, *_: object) -> None:
    """An MCP server that cannot be reached or listed is a failed tool step with the toolset's id."""
    if isinstance(error, Exception) and PYDANTIC_AI.is_tracing():
        run = current.get()
        PYDANTIC_AI.infer(Kind.TOOL, toolset.id or "mcp", run.agent if run else None).finish(
            verdict_of(error)
        )


def answer_rejected(error: BaseException, capability: object, args: Any, kwargs: Any) -> None:
    if is_a(capability, "Instrumentation"):
        _record_answer(args[0], kwargs["output_context"], error)


class AnswerHook(Hook):
    """An output function has a span of its own. An output validator has none."""

    def __init__(self, step: Step | None, run_context: Any, options: dict[str, Any]) -> None:
        super().__init__(step, run_context, options)
        self._run_context, self._answer = run_context, options["output_context"]

    def returned(self, value: Any) -> None:
        if not self._answer.has_function:
            _record_answer(self._run_context, self._answer, None)

    def raised(self, error: BaseException) -> None:
        if self._answer.has_function:
            super().raised(error)
        else:
            _record_answer(self._run_context, self._answer, error)


def _record_answer(run_context: Any, answer: Any, error: BaseException | None) -> None:
    """An answer is a call of its output tool, or else of a tool that is named for its function or type."""
    verdict = SUCCESS if error is None else verdict_of(error)
    if (
        (error is None or verdict.is_error)
        and not run_context.partial_output
        and (run := run_of(run_context))
    ):
        call = answer.tool_call
        name = (
            call.tool_name if call else answer.function_name or values.field(answer.output_type, "__name__")
        )
        run.record(name or "final_result", call and call.tool_call_id, verdict)
