"""Ends and exports the open spans on each orderly way out of a process.

| The process leaves by                     | Our hook is           |
|-------------------------------------------|-----------------------|
| returning, `sys.exit` or an exception     | `atexit`              |
| `os._exit`, as the workers of a pool do   | a patch               |
| SIGTERM                                   | `Sigterm`             |
"""

from __future__ import annotations

import atexit
import contextlib
import math
import sys
import time
from collections.abc import Callable
from typing import Any

from ..conventions.control_flow import verdict_of_exception
from ..core import guard
from ..core.outcomes import ForcedEnd, Outcome, Verdict, lost
from ..core.reasons import shortened
from ..core.threads import start_daemon
from ..repair.processor import repairer_of
from ..runtime.patching import Patch, PatchSet, around
from ..runtime.tracker import live
from ..spans import sdk
from . import journalling
from .delivery import delivery_of
from .installation import current_provider, installation
from .lifecycle import flush
from .sigterm import Sigterm
from .wakeup import is_worker

# How much later than it would have, at most, a process dies of SIGTERM or leaves by `os._exit`.
STOP_SECONDS = 5.0

_DRAINING_FLUSH_SECONDS = 0.5
_TERMINATED = Verdict(Outcome.CANCELLED, "the process received SIGTERM", "SIGTERM", ForcedEnd.SHUTDOWN)


def install(handle_sigterm: bool) -> None:
    # Hooks run last in, first out, and ours must come before the providers'.
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    _patches.apply()
    _sigterm.switch(handle_sigterm)


def uninstall() -> None:
    atexit.unregister(_at_exit)
    _patches.undo()
    _sigterm.switch(False)


@guard.Guard("the exit hook")
def _at_exit() -> None:
    provider = current_provider()
    _end_everything()
    if sdk.shuts_down_at_exit(provider):
        return  # the provider's hook flushes, and a dead endpoint should not be waited for twice
    delivery = delivery_of(provider)
    if delivery is not None:
        delivery.shutdown()
    if delivery is None or len(sdk.processors_of(provider)) > 1 or installation.meter_provider:
        flush()
    journalling.remove()


@guard.Guard("the exit hook")
def _before_sudden_exit() -> None:
    """No exit hook will run, and the time is short."""
    _end_everything()
    flush(STOP_SECONDS * 0.8)
    _end_everything()  # other threads have run on meanwhile
    if (delivery := delivery_of(current_provider())) is not None:
        delivery.shutdown(STOP_SECONDS * 0.1)
    journalling.remove()


def _exit(leave: Callable[[int], None], _: object, args: Any, kwargs: Any) -> None:
    status = args[0] if args else kwargs.get("status")
    if not isinstance(status, int) or _is_abort(status):
        return leave(*args, **kwargs)

    def leave_when_overdue() -> None:
        time.sleep(STOP_SECONDS)
        leave(status)

    try:
        _sigterm.dies_at = math.inf  # a pool also terminates a worker that says it is leaving
        start_daemon(leave_when_overdue)
        _before_sudden_exit()
    finally:
        leave(status)


def _is_abort(status: int) -> bool:
    """An emergency exit is not delayed. A pool's worker, Celery's too, leaves with any status."""
    return status != 0 and not is_worker() and not _sigterm.was_received


def _export_promptly() -> None:
    """A process that outlives SIGTERM is draining, and SIGKILL may follow. Its runs stay open."""

    def keep_flushing() -> None:
        while _sigterm.was_received:
            for processor in sdk.processors_of(current_provider()):
                with guard.Guard("a span processor", guard.foreign_error):
                    processor.force_flush()
            time.sleep(_DRAINING_FLUSH_SECONDS)

    with contextlib.suppress(RuntimeError):  # the interpreter is exiting
        start_daemon(keep_flushing)


def _end_everything() -> None:
    verdict = _TERMINATED if _sigterm.was_received else _verdict_at_exit()
    if (repairer := repairer_of(current_provider())) is not None:
        repairer.end_open_spans(verdict)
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


_patches = PatchSet([Patch("os", "_exit", around(_exit))])
_sigterm = Sigterm(_export_promptly, _before_sudden_exit, STOP_SECONDS)
