"""Sums up the measurements of CPU time."""

import math
import statistics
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


def figure(values):
    """The mean, with its standard error."""
    error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    return Figure(statistics.mean(values), error)


def added(results, case):
    """From each instrumentation's pairs of milliseconds, bare and instrumented."""
    twins = {name: each[case] for name, each in results.items()}
    return Added(
        statistics.median(bare for own in twins.values() for bare, _ in own),
        {name: figure([with_it / bare - 1 for bare, with_it in own]) for name, own in twins.items()},
    )


def on_top(triplets):
    """From a framework's milliseconds untraced, with its own tracing, and with truespan too."""
    bare = statistics.median(untraced for untraced, _, _ in triplets)
    own = figure([alone / untraced - 1 for untraced, alone, _ in triplets])
    ours = figure([(both - alone) / untraced for untraced, alone, both in triplets])
    return Added(bare, {"own": own, "truespan": ours})
