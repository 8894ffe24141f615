"""Compares the CPU time of processes that are forked from one parent and take turns at the same run.

They share a memory layout and the machine's changes of speed, so what differs is the instrumentation.
"""

import contextlib
import gc
import time

from .forking import Child

_WARM_UP_RUNS = 3
_RUNS = 12


def repeated(seconds, measure, *arguments):
    """As many measurements as the time allows, since processes differ more than their runs do."""
    until = time.monotonic() + seconds
    figures = [measure(*arguments)]
    while time.monotonic() < until:
        figures.append(measure(*arguments))
    return figures


def milliseconds(prepare, *set_ups):
    """The CPU time of a run under each set-up, on all threads, with its part of one export.

    `prepare(set_up)` is called in the fork. It returns a function that runs once, and one that flushes.
    """
    with contextlib.ExitStack() as stack:
        children = [stack.enter_context(Child(_clock, prepare, each)) for each in set_ups]
        readings = [[next(child) for child in children] for _ in range(_RUNS + 2)]
    return [(end - start) * 1000 / _RUNS for start, end in zip(readings[0], readings[-1], strict=True)]


def _clock(prepare, set_up):
    run, flush = prepare(set_up)
    for _ in range(_WARM_UP_RUNS):
        run()
    flush()
    gc.collect()
    gc.freeze()
    yield time.process_time()
    for _ in range(_RUNS):
        run()
        yield time.process_time()
    flush()
    yield time.process_time()
