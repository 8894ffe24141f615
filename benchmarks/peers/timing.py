"""Runs the measurements of CPU time, one at a time, and sums them up."""

import math
import statistics
import sys
from typing import NamedTuple


class Figure(NamedTuple):
    mean: float
    error: float

    def __format__(self, spec):
        error = "" if math.isnan(self.error) else f" ± {self.error:{spec}}"
        return f"{self.mean:{spec}}{error}"

    def times(self, factor):
        return Figure(self.mean * factor, self.error * factor)


class Added(NamedTuple):
    """What each instrumentation adds, as a share of the bare run."""

    bare_milliseconds: float
    shares: dict

    def milliseconds(self, name):
        # A machine's speed drifts, so all the shares get one scale.
        return self.shares[name].times(self.bare_milliseconds)


def say(text):
    print(text, file=sys.stderr, flush=True)


def figure(values):
    """The mean, with its standard error."""
    error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    return Figure(statistics.mean(values), error)


def added(workers, receiver, case, passes, seconds):
    # Each pass goes round all of them, so that a slow spell of the machine falls on everyone.
    twins = {worker.name: [] for worker in workers}
    for number in range(passes):
        say(f"Timing the case `{case}`, pass {number + 1} of {passes}")
        for worker in workers:
            receiver.requests.clear()
            twins[worker.name] += worker.run("cost", case, worker.name, seconds)
            if case == "served" and not receiver.requests:
                sys.exit(f"No span of the served run arrived from {worker.name}.")
    return Added(
        statistics.median(bare for own in twins.values() for bare, _ in own),
        {name: figure([with_it / bare - 1 for bare, with_it in own]) for name, own in twins.items()},
    )
