"""The results of the scenarios in `tests/frameworks`, in the form that LangGraph's have."""

import sys

from tests.frameworks.harness import played
from tests.frameworks.judging import faults_alone, faults_with_truespan


def results(name, set_up):
    faults, scenarios = faults_alone if set_up == "alone" else faults_with_truespan, {}
    for title, play in played(name, set_up).items():
        scenario, _, mode = title.partition(":")
        if play.raised == "FileNotFoundError" and play.traceback.rstrip().endswith("'temporal'"):
            print(f"Left out {title} of {name}: Temporal's `temporal` is not on the PATH", file=sys.stderr)
            continue
        has_failure = any(step.failed for steps in play.wanted.values() for step in steps)
        scenarios.setdefault(scenario, {"has_failure": has_failure, "modes": {}})["modes"][mode] = faults(
            play
        )
    return scenarios
