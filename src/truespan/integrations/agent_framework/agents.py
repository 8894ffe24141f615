"""How an agent or a model call ended in Agent Framework, read from its response."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ...conventions.dialects.agent_framework import LIMIT_REACHED
from ...kit import (
    INTERRUPTED,
    SUCCESS,
    Kind,
    Reply,
    Step,
    context,
    error_types,
    failure,
    pauses,
    values,
    verdict_of_exception,
)
from .calls import AGENT_FRAMEWORK, add_call, add_provider_calls

_UNKNOWN_TOOL = re.compile(r'Error: Requested function "(.*)" not found\.')

# One function is given a response, and the next its span.
_response: ContextVar[Any] = ContextVar("truespan-agent-framework", default=None)


def failed(_: Any, args: Any, kwargs: Any) -> None:
    given = dict(zip(("span", "exception"), args, strict=False), **kwargs)
    step, error = context.own_step(given["span"]), given["exception"]
    if step is None:
        return
    step.report(verdict_of_exception(error))
    # With `terminate_on_unknown_calls`, the call fails its agent and has no span of its own.
    if (
        step.is_loop
        and isinstance(error, KeyError)
        and (match := _UNKNOWN_TOOL.fullmatch(str(error).strip("'")))
    ):
        add_call(step, match[1], None, failure(match[0], error_types.UNKNOWN_TOOL))


def note_response(_: Any, args: Any, _kwargs: Any) -> None:
    _response.set(args[1])


def responded(_: Any, _args: Any, kwargs: Any) -> None:
    response, step = _response.get(), context.own_step(kwargs["span"])
    _response.set(None)
    if response is None or step is None or step.reported is not None:
        return
    if step.kind is Kind.MODEL:
        _model_replied(step, response)
    elif requests := response.user_input_requests:
        names = ((each.function_call or each).name for each in requests)
        pauses.note(step, requests[0].id if step.kind is Kind.RUN else None, filter(None, names))
        step.report(INTERRUPTED)
    else:
        _agent_responded(step, response)


def _model_replied(step: Step, response: Any) -> None:
    contents = [content for message in response.messages for content in message.contents]
    reply, raws = Reply(), response.raw_representation
    # The framework drops the status of a reply that failed. A stream has it in its last event.
    raw = raws[-1] if type(raws) is list and raws else raws
    reply.read(values.field(raw, "response") or raw)
    reply.native_reason = reply.native_reason or reply.finish_reason
    reply.finish_reason, reply.text = response.finish_reason, response.text
    reply.has_other_content = _has_content(contents)
    if contents and contents[-1].type == "error" and not reply.has_other_content:
        reply.native_reason, reply.error = "error", contents[-1].message
    if (agent := step.agent()) is not None:
        add_provider_calls(agent, contents)
    if (verdict := reply.unusable()) is not None:
        step.report(verdict)


def _agent_responded(step: Step, response: Any) -> None:
    """Its last message is a tool's if middleware ended the loop, and that call has said how."""
    last = response.messages[-1] if response.messages else None
    if last is None or last.role != "tool":
        said = [each for each in (last.contents if last else ()) if each.type != "function_call"]
        step.result = _has_content(said) or None
    if step.unanswered is None and values.is_plain_model(getattr(response, "_response_format", None)):
        try:
            _ = copy.copy(response).value  # the response parses its text only when the application asks
        except ValueError as error:
            step.gave_up(failure(error, error_types.INVALID_CALL))
    if response.continuation_token is not None:
        step.report(INTERRUPTED)  # it goes on at the provider, and the application will poll for it
    else:
        step.report(SUCCESS)  # the answer rule has seen more than the dialect can


def _has_content(contents: list[Any]) -> bool:
    return any(
        each.text and not each.text.isspace()
        if each.type == "text"
        else each.type not in ("text_reasoning", "usage", "error")
        for each in contents
    )


def limit_reached(has_no_answer: bool, *_: Any) -> None:
    if has_no_answer and (agent := context.own_step()) and agent.is_loop:
        agent.out_of_budget(LIMIT_REACHED)


def stream_started(span: Any, *_: Any) -> None:
    """A stream that is closed or dropped ends its span just as one that was read to its end."""
    if step := context.own_step(span):
        step.report(INTERRUPTED)


class _Pull:
    """Around each pull of a stream, with the stream's span current."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if error is None:
            return
        with AGENT_FRAMEWORK.guard:
            if (step := context.own_step()) is None:
                return
            if kind is StopAsyncIteration and step.reported is INTERRUPTED:
                step.report(None)
            elif not isinstance(error, Exception):
                step.finish(
                    verdict_of_exception(error)
                )  # older versions leave a cancelled stream's span open


def follow_stream(result: Any, *_: Any) -> None:
    if values.is_class(result, "agent_framework", "ResponseStream"):
        result.with_pull_context_manager(_Pull)


def run_agent(function: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    def execute(original: Callable[[], Any]) -> Any:
        AGENT_FRAMEWORK.guard.call(_agent_started, kwargs.get("messages"))
        return original()

    if "execute" in kwargs:
        kwargs["execute"] = functools.partial(execute, kwargs["execute"])
    result = function(*args, **kwargs)
    AGENT_FRAMEWORK.guard.call(follow_stream, result)
    return result


def _agent_started(messages: Any) -> None:
    """The last message is the question, or in a resume a person's answers. Those before it are history."""
    last = messages[-1] if values.is_a(messages, (list, tuple)) and messages else messages
    if (agent := context.own_step()) is None:
        return
    if agent.parent is None or agent.parent.kind is not Kind.NODE:  # in a workflow, the messages are shared
        agent.task = getattr(last, "text", last) or None
    for content in getattr(last, "contents", [last]):
        if getattr(content, "type", None) in ("function_approval_response", "function_result"):
            if pause := pauses.resume(content.id):
                pause.carry_into(agent)
            if content.approved is False and (call := content.function_call):
                add_call(
                    agent,
                    call.name,
                    call.call_id,
                    failure("the call was rejected", error_types.APPROVAL_REJECTED),
                )
