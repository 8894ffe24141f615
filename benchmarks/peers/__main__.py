"""Measures truespan beside other instrumentations. Exits with 1 if truespan is wrong anywhere."""

import argparse
import json
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.frameworks.harness import run_in
from tests.support.receiver import Receiver

from .. import scale
from . import deaths, frameworks, mock_model, on_top, report, timing
from .contenders import PEERS, WITH_TRUESPAN
from .workers import ROOT, Worker

# Each case that is timed on LangGraph, and its part of `--seconds`.
_CASES = {"client": 5, "served": 1, "light": 1, "tools": 1, "history": 0.3, "captured": 0.3}
_PARTS = ("truth", *_CASES, "sizes", "on-top", "imports", "scale")
_ALL_MODES = 6
_MOST_JOBS = 4


def _options():
    parser = argparse.ArgumentParser(prog="python dev.py bench", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="on LangGraph")
    parser.add_argument("--frameworks", nargs="*", choices=report.FRAMEWORKS, help="besides LangGraph")
    parser.add_argument("--seconds", type=float, default=12, help="how long to time truespan in a case")
    parser.add_argument("--quick", action="store_true", help="a sample: shows that it works, and no more")
    parser.add_argument("--verbose", action="store_true", help="list the faults of the others too")
    options = parser.parse_args()
    if options.peers is None:
        options.peers = ["otel-genai"] if options.quick else PEERS
    if options.frameworks is None:
        options.frameworks = ["pydantic_ai"] if options.quick else list(report.FRAMEWORKS)
    if options.quick:
        options.seconds = 0
    return options


def _say(text):
    print(text, file=sys.stderr, flush=True)


def _langgraph_truth(name, quick):
    _say(f"Playing LangGraph's scenarios under {name}")
    with Receiver() as receiver:
        worker = Worker(name, receiver.endpoint)
        return worker.run("truth", name, 1 if quick else _ALL_MODES) | deaths.play(worker, receiver, quick)


def _framework_truth(name):
    _say(f"Playing the scenarios of {name}")
    return frameworks.results(name, "alone"), frameworks.results(name, "configure")


def _sizes(name, endpoint, runs):
    _say(f"Measuring size and memory under {name}")
    return Worker(name, endpoint).run("cost", name, f"sizes:{runs}")


def _imports(name, endpoint):
    if name == "langgraph":
        return Worker("truespan", endpoint).run("imports", endpoint)
    return json.loads(run_in(name, "-m", f"{__package__}.imports", endpoint).stdout)


def _growth(flag):
    _say("Measuring memory and trees at scale")
    return json.loads(subprocess.check_output([sys.executable, "-m", scale.__name__, flag], cwd=ROOT))


def _untimed(options, contenders, endpoint):
    """All that other work on the machine cannot change, side by side. Gives each part's results by name."""
    set_ups = ["truespan", *(peer + added for peer in options.peers for added in (WITH_TRUESPAN, ""))]
    jobs = [
        ("scale", _growth, ["--quick" if options.quick else "--full"]),
        ("truth", _langgraph_truth, set_ups, options.quick),
        ("truth", _framework_truth, options.frameworks),
        ("sizes", _sizes, contenders, endpoint, 2 if options.quick else 20),
        ("imports", _imports, ["langgraph", *options.frameworks], endpoint),
    ]
    pool = ThreadPoolExecutor(min(os.cpu_count(), _MOST_JOBS))
    try:
        futures = [
            {name: pool.submit(job, name, *arguments) for name in names if part in options.parts}
            for part, job, names, *arguments in jobs
        ]
        return [{name: future.result() for name, future in each.items()} for each in futures]
    finally:
        pool.shutdown(cancel_futures=True)


def _report_truth(langgraph, others, verbose):
    """Returns whether truespan was right in each scenario."""
    report.truth(langgraph, others)
    ours = {name: results for name, results in langgraph.items() if name not in PEERS}
    ours |= {name + WITH_TRUESPAN: results for name, (_, results) in others.items()}
    report.faults("truespan's faults", ours)
    if verbose:
        theirs = {name: results for name, results in langgraph.items() if name in PEERS}
        report.faults("The others' faults", theirs | {name: alone for name, (alone, _) in others.items()})
    return all(
        report.is_right(result) or _is_the_peers_fault(name, scenario, langgraph)
        for name, results in ours.items()
        for scenario, result in results.items()
    )


def _is_the_peers_fault(name, scenario, langgraph):
    """These still count as wrong in the tables."""
    peer = name.removesuffix(WITH_TRUESPAN)
    if peer not in PEERS:
        return False
    # Traceloop loses the mended call in an async run, so that run really ends with no answer.
    if (peer, scenario) == ("traceloop", "middleware_mends_a_tool_call"):
        return not langgraph[name][scenario]["modes"]["invoke"]
    alone, together = (langgraph[each][scenario]["modes"] for each in (peer, name))
    return all(
        not faults or "the run itself changed" in str(alone[mode]) for mode, faults in together.items()
    )


def _time_langgraph(options, contenders, sizes, receiver):
    """Prints the cost, and returns the rows of its ratios."""
    chosen, results = [case for case in _CASES if case in options.parts], {}
    if not chosen and not sizes:
        return []
    for name in contenders:
        _say(f"Timing LangGraph under {name}")
        # These add far more than the rest, so their figures settle sooner.
        seconds = options.seconds / (3 if name in ("openinference", "otel-genai") else 1)
        cases = ["set_up"] * bool(sizes) + [f"{case}:{seconds * _CASES[case]}" for case in chosen]
        receiver.requests.clear()
        with mock_model.serving() as model:
            results[name] = Worker(name, receiver.endpoint, model).run("cost", name, *cases)
        if chosen and not receiver.requests:
            sys.exit(f"No span of the timed runs arrived from {name}.")
    cases = {case: timing.added(results, case) for case in chosen}
    report.cost(contenders, cases, {name: each | results[name] for name, each in sizes.items()})
    return list(report.cost_ratios(cases))


def _time_on_top(options, receiver):
    """Prints the cost, and returns the rows of its ratios."""
    results = {}
    for name in (name for name in on_top.RUNS if name in options.frameworks):
        _say(f"Timing {name}")
        receiver.requests.clear()
        output = run_in(name, "-m", on_top.__name__, name, receiver.endpoint, str(options.seconds)).stdout
        results[name] = timing.on_top(triplets := json.loads(output))
        # Two of each triplet trace, and each of those flushes twice.
        if len(receiver.requests) < 4 * len(triplets):
            sys.exit(f"The spans of {name} did not all arrive.")
    if results:
        report.on_top(results)
    return list(report.on_top_ratios(results))


def main():
    options = _options()
    print(f"Python {platform.python_version()}, {platform.system()}, {os.cpu_count()} cores")
    contenders = ["floor", "truespan", *options.peers]
    with Receiver() as receiver:
        growth, langgraph, others, sizes, imports = _untimed(options, contenders, receiver.endpoint)
        is_right = not langgraph or _report_truth(langgraph, others, options.verbose)
        ratios = _time_langgraph(options, contenders, sizes, receiver)
        if "on-top" in options.parts:
            ratios += _time_on_top(options, receiver)
    if imports:
        imported = ", ".join(sorted(set().union(*imports.values())))
        ratios.append(["Frameworks that `import truespan` and `configure()` import", imported or "none"])
        is_right &= not imported
    if ratios:
        report.table("truespan's ratios", ["", "Measured"], ratios)
    for rows, trees_are_right in growth.values():
        _say("Timing truespan at scale")
        report.table("truespan at scale", ["", "Measured"], scale.timed_rows(options.quick) + rows)
        is_right &= trees_are_right
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
