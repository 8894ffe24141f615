"""Kills a process in mid-delegation, starts its successor, and judges what has arrived by then."""

import signal
import subprocess

from . import judge

GROUP = "process_death"
_TREE = ["run team error", "  delegation researcher error", "    tool crawl error"]
_SCENARIOS = {
    "sigterm_with_a_handler_that_exits": (signal.SIGTERM, "handles-sigterm"),
    "sigterm": (signal.SIGTERM, "victim"),
    "sigkill": (signal.SIGKILL, "victim"),
}


def play(worker, receiver, quick):
    results = {}
    for scenario, (number, role) in list(_SCENARIOS.items())[-1 if quick else 0 :]:
        receiver.requests.clear()
        with worker.start("victim", worker.name, role, stdout=subprocess.PIPE) as victim:
            try:
                if not victim.stdout.readline():
                    raise RuntimeError(f"the run under {worker.name} never reached its tool")
                victim.send_signal(number)
                victim.wait(60)
            finally:
                victim.kill()
        worker.run("victim", worker.name, "successor")
        faults = judge.faults(GROUP, _TREE, judge.spans_of(receiver.spans))
        results[scenario] = {"group": GROUP, "has_failure": True, "modes": {"invoke": faults}}
    return results
