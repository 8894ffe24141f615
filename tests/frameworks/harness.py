"""Finds the frameworks, plays each in its own environment, and scores it alone and with truespan.

python -m tests.frameworks.harness FRAMEWORK [SET_UP [SCENARIO[:MODE]...]]   prints the scores, or the trees
"""

import ast
import functools
import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from truespan.files.reader import read_spans

from ..support.processes import ROOT
from .judging import FAULTS, Play, faults_alone, faults_with_truespan


@dataclass(frozen=True)
class Framework:
    name: str
    environment: str
    switches: dict
    names: dict
    set_ups: tuple
    requests: dict
    lacks: dict
    not_on_oldest: dict
    # Each is SCENARIO:MODE.
    plays: tuple

    def plays_of(self, scenarios):
        return tuple(play for play in self.plays if play.partition(":")[0] in scenarios)

    @property
    def scenarios(self):
        return {play.partition(":")[0] for play in self.plays}

    @property
    def old_set_ups(self):
        """`oldest`, and `oldest-1` for an older major version."""
        pins = (ROOT / "tests/peers/requirements").glob(f"{self.environment}-oldest*.txt")
        return sorted(path.stem.removeprefix(f"{self.environment}-") for path in pins)

    @property
    def plays_on_oldest(self):
        return self.plays_of(self.scenarios - self.not_on_oldest.keys())


def _read(path):
    """From its source, since the framework that it imports is not installed here."""
    literals, plays = {}, []
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            literals[node.targets[0].id] = node.value
        for call in getattr(node, "decorator_list", ()):
            if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "scenario":
                plays += [f"{node.name}:{mode}" for mode in map(ast.literal_eval, call.args)] or [
                    f"{node.name}:async"
                ]
    defaults = {"ENVIRONMENT": path.stem, "SWITCHES": {}, "NAMES": {}, "SET_UPS": ("configure", "added")}
    defaults |= {"REQUESTS": {}, "LACKS": {}, "NOT_ON_OLDEST": {}}
    values = (
        ast.literal_eval(literals[key]) if key in literals else value for key, value in defaults.items()
    )
    return Framework(path.stem, *values, tuple(plays))


FRAMEWORKS = {path.stem: _read(path) for path in sorted(Path(__file__).with_name("plays").glob("[!_]*.py"))}


def run_in(name, *arguments, old="", **variables):
    """Run Python in a framework's environment, with its telemetry off."""
    framework = FRAMEWORKS[name]
    environment = f"{framework.environment}-{old}" if old else framework.environment
    python = _run([ROOT / "scripts/peer-env", environment], PYTHON=sys.executable).stdout.strip()
    return _run([python, *arguments], **framework.switches, **variables)


def _run(command, **variables):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")} | variables
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@functools.cache
def played(name, set_up, plays=None):
    """One process plays them all, since importing a framework takes longer than any play."""
    framework = FRAMEWORKS[name]
    old = set_up if set_up.startswith("oldest") else ""
    plays = plays or (framework.plays_on_oldest if old else framework.plays)
    with tempfile.TemporaryDirectory() as directory:
        arguments = "-m", "tests.frameworks.player", name, set_up, directory, *plays
        log = run_in(name, *arguments, old=old, PLAY_SET_UP=set_up).stderr
        return {play: _load(Path(directory, play.replace(":", "-")), framework, log) for play in plays}


def _load(stem, framework, log):
    path, unreadable = stem.with_suffix(".jsonl"), []
    spans = list(read_spans(str(path), unreadable.append)) if path.stat().st_size else []
    assert not unreadable, unreadable
    result = pickle.loads(stem.with_suffix(".pickle").read_bytes())
    spans.sort(key=lambda span: span.start_ns)
    return Play(
        spans=spans,
        exported=path.read_text(),
        names=framework.names,
        requests=framework.requests,
        log=log,
        **result,
    )


def scores(name):
    """For each scenario, whether it is right in all its modes: `(alone, with truespan)`."""
    alone, ours, right = played(name, "alone"), played(name, "configure"), {}
    for play in alone:
        scenario = play.partition(":")[0]
        before = right.get(scenario, (True, True))
        right[scenario] = (
            before[0] and not faults_alone(alone[play]),
            before[1] and not faults_with_truespan(ours[play]),
        )
    return right


def main(name, set_up=None, *wanted):
    if set_up is None:
        for scenario, (alone, ours) in (right := scores(name)).items():
            print(f"{scenario:40}{'right' if alone else 'WRONG':8}{'right' if ours else 'WRONG'}")
        alone, ours = map(sum, zip(*right.values(), strict=True))
        print(f"of {len(right)}: {alone} alone, {ours} with truespan")
        return
    plays = tuple(each for each in FRAMEWORKS[name].plays if {each, each.partition(":")[0]} & set(wanted))
    for title, play in played(name, set_up, plays or None).items():
        faults = FAULTS.get(set_up.partition("-")[0], faults_with_truespan)(play)
        print(title, "WRONG" if faults else "right", *(f"\n  ! {fault}" for fault in faults))
        if faults or wanted:
            print(play.tree())
    print(play.log[-3000:])


if __name__ == "__main__":
    main(*sys.argv[1:])
