"""What the listeners share: the run that they are in, its exceptions, and the way into a hook."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from ...kit import (
    INTEGRATIONS,
    SUCCESS,
    Kind,
    Outcome,
    Step,
    StepScope,
    Verdict,
    around,
    attr,
    context,
    failure,
    values,
    verdict_of_exception,
)

PYDANTIC_AI = INTEGRATIONS["pydantic_ai"]
guard = PYDANTIC_AI.guard


class Run:
    def __init__(self, run_id: object, agent: Step) -> None:
        self.id, self.agent = run_id, agent
        # The last refusal that has a step, by its call and exception. It passes through several hooks.
        self.refusal: tuple[object, int] | None = None
        self._failed_names: set[object] = set()

    def record(
        self, name: object, call_id: object, verdict: Verdict, input: object = None, *, in_turn: bool = False
    ) -> None:
        """Write a call that has no span, if it failed or may make an earlier failure good.

        `in_turn` says that the calls of one reply were made one after another, so that one can be a retry.
        """
        if verdict.failed:
            self._failed_names.add(name)
        elif name not in self._failed_names:
            return
        tool = PYDANTIC_AI.infer(Kind.TOOL, name, self.agent, {attr.CALL_ID: call_id}, input)
        if in_turn:
            tool.reply_id = None
        tool.finish(verdict)


# The innermost traced run. The current span will not do: it can be a finished model call's.
current: ContextVar[Run | None] = ContextVar("truespan-pydantic-ai", default=None)


def run_of(run_context: Any) -> Run | None:
    run = current.get()
    return run if run is not None and run.id == run_context.run_id else None


def is_a(value: object, *names: str) -> bool:
    """By name, since some of these classes are private and not every version has them all."""
    return values.is_class(value, "pydantic_ai", *names)


def verdict_of(error: Any) -> Verdict:
    # These only carry a tool's own exception to the model.
    if (
        is_a(error, "ToolRetryError", "ToolFailedError", "ToolRetriesExceeded")
        and error.__cause__ is not None
    ):
        error = error.__cause__
    verdict = verdict_of_exception(error)
    if values.is_class(error, "pydantic_core", "ValidationError"):  # its own text quotes the arguments
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        return failure("; ".join(each.removeprefix(": ") for each in faults), verdict.error_type)
    if is_a(error, "UnexpectedModelBehavior") and error.body:  # the body is the model's reply
        return failure(error.message, verdict.error_type)
    return verdict


class Hook(StepScope):
    """Hears the `handler` of a hook, which runs inside the span that the hook has opened.

    Its step is None if the hook opened no span, or if the span goes to another provider.
    """

    attaches = False

    def __init__(self, step: Step | None, run_context: Any, options: dict[str, Any]) -> None:
        super().__init__(step)

    def returned(self, value: Any) -> None:
        pass

    def raised(self, error: BaseException) -> None:
        if (step := self.step) is not None:
            verdict = verdict_of(error)
            # A cancellation says less than whatever another hook saw cause it.
            if step.reported is None or verdict.outcome is not Outcome.CANCELLED:
                step.report(verdict)


def listening(hook: type[Hook]) -> Any:
    async def wrapper(function: Any, _capability: object, args: Any, kwargs: Any) -> Any:
        handler, outer, step = kwargs["handler"], guard.call(context.own_step), None

        async def listen(*arguments: Any) -> Any:
            nonlocal step
            own = guard.call(context.own_step)
            step = None if own is outer else own
            scope = guard.call(hook, step, args[0], kwargs) or StepScope(None)
            return await scope.wait(lambda: handler(*arguments))

        try:
            return await function(*args, **{**kwargs, "handler": listen})
        finally:
            guard.call(_end_if_replayed, step)

    return around(wrapper)


def _end_if_replayed(step: Step | None) -> None:
    """The framework leaves a span open if a durable engine only replayed its work."""
    if step is not None and step.verdict is None:
        step.is_replayed = True
        step.finish(step.reported or SUCCESS)
