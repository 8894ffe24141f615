"""Orderly death: at exit, and by opt-in on SIGTERM, open spans are ended and exported."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType

from ..conventions.control_flow import verdict_of_exception
from ..core import guard
from ..core.forks import after_fork
from ..core.outcomes import ForcedEnd, Outcome, Verdict, lost
from ..core.reasons import shortened
from ..repair.processor import end_open_spans
from ..runtime.tracker import live
from ..spans import sdk
from . import journalling, processors
from .lifecycle import flush

SIGTERM_SECONDS = 5.0

_BEFORE_HANDLER_SECONDS = 1.0
_TERMINATED = Verdict(Outcome.CANCELLED, "the process received SIGTERM", "SIGTERM", ForcedEnd.SHUTDOWN)
# Code in these modules may hold a lock that an export needs, or be halfway through ending a span.
_DELICATE = (
    *("truespan.core.", "truespan.spans.", "truespan.repair.", "truespan.export.", "truespan.turn.row_store"),
    *("opentelemetry.sdk.", "opentelemetry.attributes", "logging."),
)


class _Exits:
    def __init__(self) -> None:
        self._installed = False
        self._terminated = False
        self._previous: Callable[[int, FrameType | None], object] | int | None = None
        self._hooked_multiprocessing = False
        after_fork(self._in_child)

    def install(self, handle_sigterm: bool) -> None:
        self._installed = True
        # Hooks run last in, first out, and ours must come before the provider's.
        atexit.unregister(self._at_exit)
        atexit.register(self._at_exit)
        try:
            self._take_sigterm() if handle_sigterm else self._give_sigterm_back()
        except ValueError:
            guard.warn_once("truespan: handle_sigterm works only from the main thread, so it is ignored")

    def uninstall(self) -> None:
        self.install(handle_sigterm=False)
        self._installed = False
        atexit.unregister(self._at_exit)

    def _at_exit(self, hooks_will_run: bool = True) -> None:
        try:
            provider = processors.current_provider()
            _end_everything(_TERMINATED if self._terminated else _verdict_at_exit())
            if hooks_will_run and sdk.shuts_down_at_exit(provider):
                return  # which flushes, and a dead endpoint should not be waited for twice
            delivery = processors.delivery_of(provider)
            if delivery is not None:
                delivery.shutdown()
            if delivery is None or len(sdk.processors_of(provider)) > 1:
                flush()
            journalling.remove()
        except Exception as error:
            guard.internal_error("the exit hook", error)

    def _in_child(self) -> None:
        """A process forked by `multiprocessing` runs that package's finalizers, and no exit hook."""
        self._terminated = False
        util = sys.modules.get("multiprocessing.util")
        if util is not None and self._installed and not self._hooked_multiprocessing:
            self._hooked_multiprocessing = True
            util.register_after_fork(self, lambda _: util.Finalize(None, self._at_exit, (False,), None, 0))

    def _take_sigterm(self) -> None:
        previous = signal.getsignal(signal.SIGTERM)
        # None is a handler that was set outside Python, which we could not call.
        is_free = self._previous is None and previous not in (None, signal.SIG_IGN)
        if is_free or previous == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_sigterm)
            self._previous = previous

    def _give_sigterm_back(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            signal.signal(signal.SIGTERM, self._previous)
            self._previous = None

    def _on_sigterm(self, number: int, frame: FrameType | None) -> None:
        self._terminated = True
        # A later handler may be calling us, as the one that it replaced.
        is_ours = signal.getsignal(signal.SIGTERM) == self._on_sigterm
        # The kernel spares a container's first process any signal that it has no handler for.
        if is_ours and self._previous == signal.SIG_DFL and os.getpid() != 1:
            _die(frame)
            return
        # The application decides. It may well finish its runs, so they stay open.
        flush(_BEFORE_HANDLER_SECONDS)
        if callable(self._previous):
            self._previous(number, frame)


def _die(frame: FrameType | None) -> None:
    """Export, and then let the signal do what it would have done."""

    def kill() -> None:
        os.kill(os.getpid(), signal.SIGTERM)

    def export_and_kill() -> None:
        try:
            _end_everything(_TERMINATED)
            flush(SIGTERM_SECONDS)
        finally:
            kill()

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    watchdog = threading.Timer(SIGTERM_SECONDS, kill)
    watchdog.daemon = True
    try:
        watchdog.start()
    except RuntimeError:  # with no thread there is no time limit
        kill()
    delicate = None
    while frame is not None:
        if f"{frame.f_globals.get('__name__')}.".startswith(_DELICATE):
            delicate = frame
        frame = frame.f_back

    def wait_for_return(at: FrameType, event: str, _: object) -> None:
        if at is delicate and event == "return":
            export_and_kill()

    if delicate is None:
        export_and_kill()
    else:
        sys.setprofile(wait_for_return)


def _end_everything(verdict: Verdict) -> None:
    end_open_spans(processors.ours_in(processors.current_provider()), verdict)
    live.close(verdict)


def _verdict_at_exit() -> Verdict:
    """Consoles and test runners set `sys.last_value` too, for exceptions that they survive."""
    exception, traceback = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    outermost = traceback and traceback.tb_frame.f_globals.get("__name__")
    if exception is not None and outermost in ("__main__", "runpy") and not hasattr(sys, "ps1"):
        raised = verdict_of_exception(exception)
        if raised.failed:
            reason = shortened(f"the process exited on an uncaught exception: {raised.reason}")
            return Verdict(raised.outcome, reason, raised.error_type, ForcedEnd.SHUTDOWN)
    return lost(ForcedEnd.SHUTDOWN)


_exits = _Exits()
install, uninstall = _exits.install, _exits.uninstall
