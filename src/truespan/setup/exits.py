"""Orderly death: at exit, and by opt-in on SIGTERM, open spans are ended and exported."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from types import FrameType, ModuleType

from ..conventions.control_flow import verdict_of_exception
from ..core import guard
from ..core.outcomes import ForcedEnd, Outcome, Verdict, lost
from ..core.reasons import shortened
from ..repair.processor import end_open_spans
from ..runtime.tracker import live
from ..spans import sdk
from . import journalling, processors
from .installation import installation
from .lifecycle import flush

SIGTERM_SECONDS = 5.0

_BEFORE_HANDLER_SECONDS = 1.0
_TERMINATED = Verdict(Outcome.CANCELLED, "the process received SIGTERM", "SIGTERM", ForcedEnd.SHUTDOWN)
# Code in these modules may hold a lock that an export needs, or be halfway through ending a span.
_UNSAFE_MODULES = (
    *("truespan.core.", "truespan.spans.", "truespan.repair.", "truespan.export.", "truespan.turn.row_store"),
    *("opentelemetry.sdk.", "opentelemetry.attributes", "logging."),
)


def install(handle_sigterm: bool) -> None:
    # Hooks run last in, first out, and ours must come before the providers'.
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    installation.has_exit_hook = True
    _follow_multiprocessing()
    _set_sigterm(handle_sigterm)


def uninstall() -> None:
    atexit.unregister(_at_exit)
    installation.has_exit_hook = False
    _set_sigterm(False)


@guard.Guard("the exit hook")
def _at_exit(hooks_will_run: bool = True) -> None:
    provider = processors.current_provider()
    _end_everything(_TERMINATED if installation.got_sigterm else _verdict_at_exit())
    if hooks_will_run and sdk.shuts_down_at_exit(provider):
        return  # the provider's hook flushes, and a dead endpoint should not be waited for twice
    delivery = processors.delivery_of(provider)
    if delivery is not None:
        delivery.shutdown()
    if delivery is None or len(sdk.processors_of(provider)) > 1 or installation.meter_provider:
        flush()
    journalling.remove()


def _follow_multiprocessing() -> None:
    """A process that `multiprocessing` forks runs that package's finalizers, and perhaps no exit hook."""
    util = sys.modules.get("multiprocessing.util")
    if util is None:
        return
    if not installation.follows_multiprocessing:
        installation.follows_multiprocessing = True
        util.register_after_fork(installation, lambda _: _finalize_with(util))
    if sys.modules["multiprocessing"].parent_process() is not None:
        _finalize_with(util)


def _in_child() -> None:
    """The application may have imported `multiprocessing` only after the set-up."""
    if installation.has_exit_hook:
        _follow_multiprocessing()


def _finalize_with(util: ModuleType) -> None:
    if installation.finalizer is None or not installation.finalizer.still_active():
        installation.finalizer = util.Finalize(None, _at_child_exit, exitpriority=-sys.maxsize)


def _at_child_exit() -> None:
    # The child's threads may still be making spans. `multiprocessing` would make this very call next.
    threading._shutdown()  # type: ignore[attr-defined]
    _at_exit(hooks_will_run=False)


def _set_sigterm(is_wanted: bool) -> None:
    current = signal.getsignal(signal.SIGTERM)
    # None is a handler that was set outside Python, which we could not call.
    is_free = installation.previous_sigterm is None and current not in (None, signal.SIG_IGN)
    try:
        if is_wanted and (is_free or current == signal.SIG_DFL):
            signal.signal(signal.SIGTERM, _on_sigterm)
            installation.previous_sigterm = current
        elif not is_wanted and current is _on_sigterm:
            signal.signal(signal.SIGTERM, installation.previous_sigterm)
            installation.previous_sigterm = None
    except ValueError:
        guard.warn_once("truespan: handle_sigterm works only from the main thread, so it is ignored")


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    installation.got_sigterm = True
    previous = installation.previous_sigterm

    def flush_and_pass_on() -> None:
        """The application decides. It may well finish its runs, so they stay open."""
        flush(_BEFORE_HANDLER_SECONDS)
        if callable(previous):
            previous(number, frame)

    # A later handler may be calling us, as the one that it replaced.
    is_ours = signal.getsignal(signal.SIGTERM) is _on_sigterm
    # The kernel spares a container's first process any signal that it has no handler for.
    dies = is_ours and previous == signal.SIG_DFL and os.getpid() != 1
    if _in_gevent_hub():
        _in_a_greenlet(partial(_die, None) if dies else flush_and_pass_on)
    elif dies:
        _die(frame)
    else:
        flush_and_pass_on()


def _in_gevent_hub() -> bool:
    """While all greenlets wait, signal handlers run in gevent's hub, where nothing may block."""
    gevent, hub = sys.modules.get("gevent"), sys.modules.get("gevent.hub")
    return gevent is not None and hub is not None and isinstance(gevent.getcurrent(), hub.Hub)


def _in_a_greenlet(work: Callable[[], None]) -> None:
    gevent = sys.modules["gevent"]
    hub = gevent.get_hub()

    def run() -> None:
        try:
            work()
        except BaseException as error:  # the application's handler raises into its main greenlet
            hub.handle_system_error(type(error), error)

    hub.loop.run_callback_threadsafe(gevent.spawn, run)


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
    unsafe = None
    while frame is not None:
        if f"{frame.f_globals.get('__name__')}.".startswith(_UNSAFE_MODULES):
            unsafe = frame
        frame = frame.f_back

    def wait_for_return(at: FrameType, event: str, _: object) -> None:
        if at is unsafe and event == "return":
            export_and_kill()

    if unsafe is None:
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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
