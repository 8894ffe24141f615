"""Model calls. Each attempt is a step, whatever the model's class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...kit import Kind, Reply, Step, StepScope, attr, context, error_types, failure, requests, values
from .agents import AgentCall
from .calls import CREW, Call, argument, is_new

# Of a structured reply, only this many characters are kept for capture.
_MAX_STRUCTURED = 100_000
# The fields of a `ResponsesAPIResult` that hold the calls that the provider ran itself.
_PROVIDER_TOOLS = {f"{name}_results": name for name in ("web_search", "file_search", "code_interpreter")}


class ModelCall(Call):
    step: Step

    def __init__(self, model: Any, args: Any, kwargs: Any) -> None:
        attributes = requests.parameters(values.fields(model))
        attributes[attr.PROVIDER] = requests.provider_name(values.field(model, "provider"))
        if kwargs.get("response_model"):
            attributes[attr.OUTPUT_TYPE] = "json"
        prompt = _captured_prompt(args, kwargs, attributes) if context.keeps_content() else None
        super().__init__(
            CREW.start(Kind.MODEL, values.field(model, "model"), None, attributes, prompt), model
        )
        self._reply = Reply()
        if isinstance(self.outer, AgentCall):
            # Memory and output converters call models too, and name no agent.
            self.step.is_side_call = self.outer.subject is not kwargs.get("from_agent")

    def hear(self, event: Any) -> None:
        from crewai.types.usage_metrics import UsageMetrics

        if event.type == "llm_stream_chunk":
            self.step.chunk_arrived()
        elif event.type == "llm_call_completed":
            self._reply.read({"finish_reason": event.finish_reason, "id": event.response_id})
            if usage := UsageMetrics.from_provider_dict(event.usage):
                cache = {
                    "cache_read": usage.cached_prompt_tokens,
                    "cache_creation": usage.cache_creation_tokens,
                }
                self._reply.count(
                    {
                        "prompt_tokens": usage.prompt_tokens,
                        "completion_tokens": usage.completion_tokens,
                        "input_token_details": cache,
                        "output_token_details": {"reasoning": usage.reasoning_tokens},
                    }
                )

    def returned(self, value: Any) -> None:
        reply = self._reply
        if values.is_a(value, str):
            reply.text = value
        elif type(value) is list and (calls := _tool_calls(value)):
            reply.tool_calls = calls
        elif value is not None:
            reply.has_other_content = True
            reply.text = values.text_up_to(value, _MAX_STRUCTURED) if self.step.keeps_content() else ""
        for results, name in _PROVIDER_TOOLS.items() if reply.has_other_content else ():
            for call in values.stored_fields(value)(results) or ():
                if call.get("status") == "failed":
                    step = CREW.infer(Kind.TOOL, name, self.step.parent, {attr.CALL_ID: call.get("id")})
                    step.finish(failure("the provider says that it failed", error_types.TOOL_ERROR))
        self.step.replied(reply)

    def raised(self, error: BaseException) -> None:
        self.step.describe(self._reply.attributes)
        self.step.raised(error)


def model_call(model: Any, args: Any, kwargs: Any) -> StepScope | None:
    return ModelCall(model, args, kwargs) if is_new(model) else None


def _tool_calls(calls: Any) -> list[tuple[object, object, object]]:
    from crewai.utilities.agent_utils import extract_tool_call_info

    return [info for call in calls or () if (info := extract_tool_call_info(call))]


def _message(message: Any) -> requests.Message:
    content = message.get("content") or ""
    if isinstance(content, list):  # files and images are left out
        content = "".join(values.field(part, "text") or "" for part in content)
    return requests.Message(
        message.get("role"), content, _tool_calls(message.get("tool_calls")), message.get("tool_call_id")
    )


@CREW.guard
def _captured_prompt(args: Any, kwargs: Any, attributes: dict[str, Any]) -> str:
    if tools := argument(args, kwargs, "tools", 1):
        attributes[attr.TOOL_DEFINITIONS] = requests.tool_definitions(tools)
    messages = argument(args, kwargs, "messages")
    if isinstance(messages, str):
        return requests.captured_messages([requests.Message("user", messages)])
    prompt, attributes[attr.SYSTEM_INSTRUCTIONS] = requests.prompt(messages, _message)
    return prompt


@CREW.guard
def _begin(attempt: Callable[[], Any]) -> StepScope | None:
    """`attempt` is CrewAI's function that calls the model, and its closure has that call's arguments."""
    cells = dict(zip(attempt.__code__.co_freevars, attempt.__closure__ or (), strict=True))
    model, args, kwargs = (cells[name].cell_contents for name in ("instance", "args", "kwargs"))
    return model_call(model, args, kwargs)


def attempts(retry: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    def attempt() -> Any:
        scope = _begin(args[0])
        return args[0]() if scope is None else scope.call(args[0], (), {})

    return retry(attempt, *args[1:], **kwargs)


def async_attempts(retry: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    async def attempt() -> Any:
        scope = _begin(args[0])
        return await (args[0]() if scope is None else scope.wait(args[0]))

    return retry(attempt, *args[1:], **kwargs)
