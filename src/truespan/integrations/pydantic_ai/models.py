"""A model's reply, and the tools that the provider ran for it."""

from __future__ import annotations

import sys
import traceback
from typing import Any

from ...kit import (
    INTERRUPTED,
    SUCCESS,
    Kind,
    Reply,
    Step,
    Verdict,
    error_types,
    failure,
    values,
    verdict_of_result,
)
from .hooks import Hook, Run, current, run_of, verdict_of


class ModelHook(Hook):
    def __init__(self, step: Step | None, run_context: Any, options: dict[str, Any]) -> None:
        super().__init__(step, run_context, options)
        self._run = run_of(run_context)

    def returned(self, response: Any) -> None:
        if self.step is not None:
            is_broken_off = response.state in ("incomplete", "interrupted")
            self.step.replied(_reply(response), INTERRUPTED if is_broken_off else SUCCESS)
        if (run := self._run) is not None:
            for call, result in response.native_tool_calls:
                run.record(
                    call.tool_name, call.tool_call_id, _native_verdict(result), call.args, in_turn=True
                )


def _reply(response: Any) -> Reply:
    reply, details = Reply(), response.provider_details or {}
    reply.text = response.text or ""
    reply.tool_calls = [(each.tool_call_id, each.tool_name, each.args) for each in response.tool_calls]
    reply.has_other_content = any(part.part_kind == "file" for part in response.parts)
    reply.finish_reason, reply.native_reason = response.finish_reason, details.get("finish_reason")
    reply.refusal = details.get("refusal") or ""
    return reply


def _native_verdict(part: Any) -> Verdict:
    """Few models set `outcome`. Anthropic says it in the content's type, and Gemini in its outcome."""
    read = values.stored_fields(part.content)
    has_failed = (
        part.outcome == "failed"
        or str(read("type")).endswith("_error")
        or read("outcome") in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
    )
    reason = read("error_code") or read("error") or "the provider reports that the call failed"
    return verdict_of_result(
        part.tool_name, part.content, failure(reason, error_types.TOOL_ERROR) if has_failed else None
    )


def stream_stopped(_: object, args: Any, _kwargs: object) -> None:
    """Whatever stops a stream, the hook around the model's call is only cancelled."""
    graph_context, _, error, (stream, *_) = args
    if error is not None:
        own_error = getattr(stream._raw_stream_response, "iteration_error", None)
        _report_stop(run_of(graph_context.state), error, own_error)


def stream_cancelling(*_: object) -> None:
    """Older versions keep no record of a stream's own error, but its traceback shows where it came from."""
    if (error := sys.exc_info()[1]) is not None:
        functions = (frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__))
        is_own = isinstance(error, Exception) and "iterator_with_cancel_guard" in functions
        _report_stop(current.get(), error, error if is_own else None)


def _report_stop(run: Run | None, error: BaseException, own_error: BaseException | None) -> None:
    for model in list(run.agent.children) if run else ():
        if model.kind is not Kind.MODEL:
            continue
        if own_error is not None:
            model.report(verdict_of(own_error))
        elif isinstance(error, GeneratorExit):
            model.report(INTERRUPTED)
