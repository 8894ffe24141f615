"""Plays agents under a real peer, in that peer's environment, and reads back what was exported."""

import functools
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from truespan.analysis.audit import audit
from truespan.analysis.runs import judged, runs_in
from truespan.analysis.store import stored
from truespan.conventions.attributes import BY_KIND
from truespan.conventions.dialects import role_of
from truespan.conventions.evidence import step_name
from truespan.files.reader import read_spans

from ..support.processes import ROOT


@dataclass
class Play:
    spans: list
    # What the whole process logged.
    log: str

    def with_role(self, role):
        return [span for span in self.spans if role_of(span.attributes, span.scope) == role]

    def all(self, name):
        return [s for s in self.spans if step_name(s) == name and role_of(s.attributes, s.scope)]

    def one(self, name):
        (span,) = self.all(name)
        return span

    @property
    def shape(self):
        """Each span's scope and name, with its parent's name."""
        names = {span.span_id: span.name for span in self.spans}
        assert len(names) == len(self.spans), "a span was exported twice"
        return sorted(
            (s.scope, s.name, s.parent_id and names.get(s.parent_id, "missing")) for s in self.spans
        )

    @property
    def tree(self):
        """The counted steps, as `Traces.tree` draws them, whoever wrote their spans."""
        children = {}
        for span in self.spans:
            children.setdefault(span.parent_id, []).append(span)

        def beneath(parent_id):
            for span in children.get(parent_id, ()):
                kind, outcome = (span.attributes.get(f"truespan.{key}") for key in ("kind", "outcome"))
                if kind not in (None, "node") and (kind, outcome) != ("model", "success"):
                    assert (span.status == "ERROR") == (outcome in ("error", "cancelled")), span.name
                    name = span.attributes.get(BY_KIND[kind].name) or step_name(span)
                    name = "any" if kind == "model" else name  # Traceloop does not learn it
                    yield f"{kind} {name} {outcome}", sorted(beneath(span.span_id))
                else:
                    yield from beneath(span.span_id)

        return sorted(beneath(""))

    @property
    def input_tokens(self):
        keys = ("gen_ai.usage.input_tokens", "llm.token_count.prompt")
        return [span.attributes[key] for span in self.spans for key in keys if key in span.attributes]

    @property
    def findings(self):
        found = audit(self.spans).to_json()["findings"]
        return {
            kind: {row["name"] for row in each["by_name"]} for kind, each in found.items() if each["count"]
        }


@functools.cache
def peer_python(environment):
    return _run("env", f"PYTHON={sys.executable}", ROOT / "scripts/peer-env", environment).stdout.strip()


def played(peer, library, set_up, plays):
    """One process plays them all, since importing a peer takes longer than any play."""
    result = _played(peer, library, set_up, plays)
    assert not isinstance(result, str), result
    return result


@functools.cache
def _played(*arguments):
    try:
        return _play(*arguments)
    except AssertionError as error:  # kept, or each test would play it all again
        return str(error)


def _play(peer, library, set_up, plays):
    python = peer_python("openai-agents" if library == "openai_agents" else peer)
    with tempfile.TemporaryDirectory() as directory:
        log = _run(python, "-m", "tests.peers.player", peer, library, set_up, directory, *plays).stderr
        paths = {play: str(Path(directory, play.replace(":", "-"))) for play in plays}
        return {play: Play(list(read_spans(path, _fail)), log) for play, path in paths.items()}


def _run(*command):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def _fail(message):
    raise AssertionError(message)


def story(path):
    """What `report` finds in a file: its first run's outcome, the hidden failures, and the notice's names."""
    with stored(read_spans(str(path), _fail)) as store:
        runs = [run for _, trace in store.traces() for run in runs_in(trace)]
    steps = min(runs, key=lambda run: run[0].start_ns)
    causes, notice = judged(steps)
    hidden = [
        each.step.kind if each.step.kind == "model" else each.step.name for each in causes if each.hidden
    ]
    return steps[0].outcome, hidden, [step.target or step.name for step in notice]
