"""`remote()`: a delegation to another process. The caller records how it ends, since a worker can die."""

from __future__ import annotations

import subprocess
from collections.abc import Collection
from typing import NoReturn

from opentelemetry import context as otel_context
from opentelemetry import propagate
from opentelemetry.context import Context

from ..conventions import attributes as attr
from ..conventions.control_flow import verdict_of_exception
from ..core import guard, timer
from ..core.outcomes import AGENTS, ForcedEnd, Kind, Outcome, Verdict, failure, type_name, verdict_for
from ..core.rows import Row
from ..runtime import history
from ..runtime.manual import Block
from ..runtime.step import TrackedStep
from ..runtime.tracker import live
from . import carriers
from .report import read
from .row_store import RowStore

_NO_REPORT = Verdict(Outcome.UNKNOWN, "the worker sent no report")
_TIMEOUTS = {
    f"{module}TimeoutError"
    for module in ("", "asyncio.exceptions.", "concurrent.futures._base.", "multiprocessing.context.")
}


def remote(
    name: str, *, timeout: float | None = None, detached: bool = False, input: object = None
) -> RemoteBlock:
    """A delegation to a worker, as a `with` or `async with` block. Without a report it is `unknown`.

    After `timeout` seconds it is an `error`, even while the block still waits. The block is not interrupted.
    """
    if not isinstance(name, str):
        raise TypeError(f"remote() takes the specialist's name, not {type(name).__name__}")
    if timeout is not None and not (isinstance(timeout, (int, float)) and 0 < timeout < 1e9):
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    return RemoteBlock(name, timeout, detached, input)


def merge_rows(step: TrackedStep, rows: list[Row], merged: Collection[str] = ()) -> None:
    """Put a worker's rows under a step, and count their failures. `merged` has the ids already counted."""
    failures = [row for row in rows if row.failed and row.id not in merged]
    step.count_failures(len(failures), sum(row.kind is Kind.DELEGATION for row in failures))
    history.add(step, [row for row in rows if row.id not in merged])
    for store in step.listeners:
        if isinstance(store, RowStore):
            store.put_beneath(step, rows)


class RemoteBlock(Block):
    def __init__(self, name: str, timeout: float | None, detached: bool, input: object) -> None:
        super().__init__(Kind.DELEGATION, name, lambda: {attr.DETACHED: bool(detached) or None}, input)
        self._timeout = timeout
        self._reported = _NO_REPORT
        self._used = False
        self._context: Context | None = None
        self._merged: set[str] = set()

    @property
    def carrier(self) -> dict[str, str]:
        """The trace context, to send as headers or in a message, for the worker's `watch(carrier=...)`."""
        carrier: dict[str, str] = {}
        try:
            propagate.inject(carrier, self._context)
        except Exception as error:
            guard.foreign_error("the propagator", error)
        return carrier

    @property
    def environ(self) -> dict[str, str]:
        """This process's environment with the trace context in it, for a subprocess."""
        return carriers.environment_with(self.carrier)

    def merge(self, report: object) -> None:
        """Take the worker's `turn.report()`: its steps join this turn, and it says how the work ended."""
        step = self._step
        if step is None:
            guard.warn_once("truespan: merge() was called outside its remote() block; the report is not used")
            return
        try:
            if report is None or report in ("", b""):
                self._reported = _NO_REPORT
                return
            self._reported, rows = read(report)
        except Exception as error:
            self._reported = verdict_for(Outcome.UNKNOWN, f"the worker's report is damaged: {error}")
            return
        own = [row for row in rows if row.parent_id is None and row.kind in AGENTS and row.name == step.name]
        if self._reported.outcome is Outcome.SUCCESS and own and own[-1].failed:
            self._reported = failure(own[-1].reason, own[-1].error_type)  # it was a `delegation()` there
        merge_rows(step, rows, self._merged)
        self._merged.update(row.id for row in rows if row.outcome is not Outcome.UNKNOWN)

    def __enter__(self) -> RemoteBlock:
        if self._used:
            raise RuntimeError("this remote() has been used; call remote() once for each block")
        self._used = True
        super().__enter__()
        self._context = otel_context.get_current()
        if self._timeout is not None:
            timer.call_weakly(self._timeout, self._give_up)
        return self

    async def __aenter__(self) -> RemoteBlock:
        return self.__enter__()

    def __call__(self, function: object) -> NoReturn:
        raise TypeError("remote() is no decorator, since its block has to merge the worker's report")

    def _give_up(self) -> None:
        if (step := self._step) is not None:
            verdict = failure(f"the worker did not answer within {self._timeout:g} s", "TimeoutError")
            live.finish(step, verdict._replace(forced=ForcedEnd.MAX_AGE))

    def _final_verdict(self, exception: BaseException | None) -> Verdict:
        if exception is None or not (raised := verdict_of_exception(exception)).failed:
            verdict = super()._final_verdict(exception)
            return self._reported if verdict.outcome is Outcome.SUCCESS else verdict
        if self._reported.failed:
            return self._reported  # it says more than the exit code or HTTP status that follows it
        return raised._replace(reason=_plainly(exception) or raised.reason)


def _plainly(exception: BaseException) -> str | None:
    """A reason that a person can read, for exceptions whose own text is a command line or empty."""
    if isinstance(exception, subprocess.CalledProcessError):
        code = exception.returncode
        return f"the worker was killed by signal {-code}" if code < 0 else f"the worker exited with {code}"
    silent_timeout = type_name(exception) in _TIMEOUTS and not exception.args
    if silent_timeout or isinstance(exception, subprocess.TimeoutExpired):
        return "the worker did not answer in time"
    return None
