"""For the hooks of a framework that writes its own spans."""

from __future__ import annotations

import weakref

from opentelemetry import trace
from opentelemetry.context import Context

from ..conventions import attributes as attr
from ..core.outcomes import AGENTS, SUCCESS, Kind, Verdict
from ..core.results import verdict_of_result
from . import ambient
from .scopes import StepScope
from .step import TrackedStep
from .tracker import live

# The agents that do nothing but pass their work to one in another process.
proxies: weakref.WeakSet[TrackedStep] = weakref.WeakSet()


class ReaderScope(StepScope, ambient.Reader):
    """Tells the steps inside a stream of events when its reader has left."""

    def __init__(self, step: TrackedStep | None) -> None:
        super().__init__(step)
        self._outer_reader = ambient.reader.get()

    @property
    def has_left(self) -> bool:  # type: ignore[override]
        return self.reader_left or (self._outer_reader is not None and self._outer_reader.has_left)

    def resume(self) -> None:
        super().resume()
        self._reader_token = ambient.reader.set(self)

    def suspend(self) -> None:
        ambient.restore(self._reader_token)
        super().suspend()


def own_step(span: trace.Span | None = None) -> TrackedStep | None:
    """The step that this span, or else the current one, stands for; never one that it is merely inside."""
    span = trace.get_current_span() if span is None else span
    step = ambient.step_of(span)
    if step is None or step.foreign is None or step.foreign.get_span_context() != span.get_span_context():
        return None
    return step


def report_result(tool: TrackedStep, result: object) -> None:
    """A result with no sign of failure clears an earlier try's, unless the tool's agent gave up."""
    tool.set_output(result)
    verdict = verdict_of_result(tool.name, result)
    tool.report(tool.unanswered if verdict is SUCCESS else verdict)


def write_failed_call(agent: TrackedStep, name: object, call_id: object, verdict: Verdict) -> None:
    """A tool call that failed before it could start, so that the framework has no span for it."""
    live.start(Kind.TOOL, name, agent, {attr.CALL_ID: call_id}, context=Context()).finish(verdict)


def proxy_steps() -> list[TrackedStep]:
    """The delegation whose agent is the current step and a proxy, then that agent if it has a wrapper."""
    step = ambient.current_step()
    if step is None or step not in proxies or step.verdict is not None:
        return []
    wrapper = step.owner()
    steps = [wrapper, step] if not step.is_counted and wrapper and wrapper.kind in AGENTS else [step]
    return steps if steps[0].kind is Kind.DELEGATION else []
