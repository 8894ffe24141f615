"""Every patch of the OpenAI Agents SDK. None changes what a call returns or raises.

The SDK has two public hooks, and neither serves. A `TracingProcessor` hears nothing once the application
switches the SDK's tracing off or replaces its processors, and is given neither exceptions nor results.
`RunHooks` are passed run by run, are told of no failure, and cannot make a span current. Each row below
says what else it is for. The SDK's tracing and its upload are not touched.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ...core import guard
from ...runtime.registry import INTEGRATIONS
from . import models, runs, tools
from .scopes import Scope, current, guarded, within

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]

# Under someone else's later patch ours has to stay, and then this keeps it from starting anything.
_active = False
# Without `instrument()`, only the runs that someone watches are traced.
_traces_all = False


def _scoped(begin: Callable[[tuple[Any, ...], dict[str, Any]], Scope | None]) -> Wrap:
    """The coroutine stands for a step, which `begin` starts."""

    def wrap(function: Function) -> Function:
        @functools.wraps(function)
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            is_traced = _active and INTEGRATIONS["openai_agents"].is_tracing()
            scope = guarded(begin, args, kwargs) if is_traced else None
            return await within(scope, function, *args, **kwargs)

        return wrapper

    return wrap


def _run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Scope:
    options = {**dict(zip(("self", "starting_agent", "input"), args, strict=False)), **kwargs}
    return runs.Run(options.get("starting_agent"), options.get("input"), options)


def _in_run(new_scope: Callable[[runs.Run, dict[str, Any]], Scope]) -> Wrap:
    return _scoped(
        lambda _, kwargs: new_scope(run, kwargs) if isinstance(run := current.get(), runs.Run) else None
    )


def _after(hear: Function) -> Wrap:
    """`hear` is given the function's result, and then its arguments."""

    def wrap(function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            guarded(hear, result, *args, **kwargs)
            return result

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            result = await function(*args, **kwargs)
            guarded(hear, result, *args, **kwargs)
            return result

        is_async = inspect.iscoroutinefunction(inspect.unwrap(function))
        return functools.wraps(function)(call_async if is_async else call)

    return wrap


def _on_error(hear: Function) -> Wrap:
    def wrap(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                guarded(hear, error, *args, **kwargs)
                raise

        return wrapper

    return wrap


def _before(hear: Callable[[tuple[Any, ...], dict[str, Any]], None]) -> Wrap:
    def wrap(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            guarded(hear, args, kwargs)
            return function(*args, **kwargs)

        return wrapper

    return wrap


class Patch(NamedTuple):
    # A module of `agents`, and the function's name in it.
    module: str
    name: str
    wrap: Wrap
    # Without it, a tool call that failed looks like one that succeeded.
    reveals_failures: bool = False


_LOOP = "run_internal.run_loop"
_TURN = "run_internal.turn_resolution"
_FUNCTIONS = "run_internal.tool_execution"
_BUILT_INS = "run_internal.tool_actions"
_attempts = _before(lambda _, kwargs: models.trace_attempts(kwargs))

PATCHES = [
    # How a run ends. `run_sync` comes through the first; a stream's loop runs in a task of its own.
    Patch("run", "AgentRunner.run", _scoped(_run)),
    Patch("run", "start_streaming", _scoped(lambda _, kwargs: runs.StreamedRun(kwargs))),
    # To that loop, a stop on purpose and a timeout of the reader are the same cancellation.
    Patch("result", "RunResultStreaming.cancel", _before(lambda a, k: runs.stream_cancelled(*a, **k))),
    # An error handler's answer looks like the agent's own.
    *(
        Patch(m, "resolve_run_error_handler_result", _after(runs.error_handled))
        for m in ("run", _LOOP, _TURN)
    ),
    # A custom model makes no span of the SDK's, and hooks see neither its name nor its failed attempts.
    Patch(_LOOP, "get_model", _after(models.model_chosen)),
    Patch(_LOOP, "maybe_filter_model_input", _after(models.prompt_made)),
    Patch(_LOOP, "get_response_with_retry", _attempts),
    Patch(_LOOP, "stream_response_with_retry", _attempts),
    # Hooks miss a call that raises, pauses or is refused.
    Patch(_FUNCTIONS, "_FunctionToolBatchExecutor._run_single_tool", _in_run(tools.FunctionCall)),
    *(
        Patch(_BUILT_INS, f"{sort}Action.execute", _in_run(tools.BuiltInCall))
        for sort in ("Shell", "LocalShell", "ApplyPatch", "Computer", "CustomTool")
    ),
    Patch(_TURN, "execute_handoffs", _in_run(tools.HandOff)),
    # A call to an unknown tool reaches no hook, whether it is answered or fails the run.
    Patch(_TURN, "_build_tool_not_found_output_items", _after(tools.unknown_tools_answered)),
    Patch(_TURN, "process_model_response", _on_error(tools.response_refused)),
    # The last places where these are still failures, before each becomes text for the model.
    *(
        Patch(
            module, "maybe_invoke_function_tool_failure_error_function", _after(tools.error_became_text), True
        )
        for module in ("tool", _FUNCTIONS)
    ),
    Patch(_BUILT_INS, "format_shell_error", _after(tools.built_in_failed), True),
    Patch("exceptions", "ToolTimeoutError.__init__", _after(tools.timed_out), True),
    Patch("mcp.util", "MCPUtil._extract_custom_data", _after(tools.mcp_answered), True),
    Patch("tool_guardrails", "ToolInputGuardrail.run", _after(tools.guardrail_ran), True),
    Patch("tool_guardrails", "ToolOutputGuardrail.run", _after(tools.guardrail_ran), True),
    *(
        Patch(module, "resolve_approval_rejection_message", _after(tools.rejected), True)
        for module in (_FUNCTIONS, _BUILT_INS, _TURN)
    ),
]

_lock = threading.RLock()
# For each patched place: what was there, and what we put there.
_applied: dict[tuple[Any, str], tuple[Any, Any]] = {}


def place(patch: Patch) -> tuple[Any, str]:
    *classes, name = patch.name.split(".")
    return functools.reduce(getattr, classes, importlib.import_module(f"agents.{patch.module}")), name


def apply(*, traces_all: bool = True) -> None:
    global _active, _traces_all
    with _lock:
        _traces_all = _traces_all or traces_all
        if _active and not traces_all:
            return
        sees_failures = True
        for patch in PATCHES:
            try:
                _apply(*place(patch), patch.wrap)
            except Exception:
                sees_failures = sees_failures and not patch.reveals_failures
                guard.warn_once(
                    "truespan: this version of openai-agents has no %s in agents.%s; going on without it",
                    patch.name,
                    patch.module,
                )
        _active, tools.sees_failures = True, sees_failures


def _apply(owner: Any, name: str, wrap: Wrap) -> None:
    if (owner, name) not in _applied:
        original = vars(owner)[name]
        wrapper = (
            classmethod(wrap(original.__func__)) if isinstance(original, classmethod) else wrap(original)
        )
        setattr(owner, name, wrapper)
        _applied[owner, name] = original, wrapper


def undo() -> None:
    global _active, _traces_all
    with _lock:
        _active = _traces_all = tools.sees_failures = False
        for (owner, name), (original, wrapper) in list(_applied.items()):
            if vars(owner).get(name) is wrapper:
                setattr(owner, name, original)
                del _applied[owner, name]
