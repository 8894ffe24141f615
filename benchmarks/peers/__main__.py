"""Measures truespan beside other instrumentations. Exits with 1 if truespan gets a scenario wrong."""

import argparse
import os
import platform
import sys

from tests.support.receiver import Receiver

from .. import scale
from . import deaths, report, timing
from .contenders import PEERS
from .workers import Worker

_CASES = ("served", "tools", "history", "captured")
_PARTS = ("truth", *_CASES, "scale")


def _truth(workers, receiver):
    results = {}
    for worker in workers:
        timing.say(f"Playing the scenarios under {worker.name}")
        results[worker.name] = {**worker.run("truth", worker.name), **deaths.play(worker, receiver)}
    return results


def main():
    parser = argparse.ArgumentParser(prog="python dev.py bench", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--quick", action="store_true", help="few repeats: shows that it works, and no more")
    parser.add_argument("--verbose", action="store_true", help="say what is wrong in each case")
    parser.add_argument("--seconds", type=float, default=15, help="how long to time each contender in a case")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, {platform.system()}, {os.cpu_count()} cores")

    is_right = True
    with Receiver() as receiver:
        timing.say("Building environments")
        workers = [Worker(name, receiver.endpoint) for name in ("truespan", *options.peers)]
        if "truth" in options.parts:
            results = _truth(workers, receiver)
            report.truth(results, options.verbose)
            is_right = all(map(report.is_right, results["truespan"].values()))
        if chosen := [case for case in _CASES if case in options.parts]:
            workers.insert(0, Worker("floor", receiver.endpoint))
            effort = (1, 0) if options.quick else (1, options.seconds)
            cases = {case: timing.added(workers, receiver, case, *effort) for case in chosen}
            report.cost(cases, {})
            report.table("truespan's goals", ["", "Measured", "Goal"], report.cost_goals(cases))
    if "scale" in options.parts:
        timing.say("Measuring truespan at scale")
        rows, trees_are_right = scale.measure(options.quick)
        report.table("truespan at scale", ["", "Measured", "Goal"], rows)
        is_right &= trees_are_right
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
