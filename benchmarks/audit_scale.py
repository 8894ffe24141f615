"""The CPU time and memory of `truespan audit` and `report` on large files.

    python -m benchmarks.audit_scale [--spans 1000000] [--file "our spans"] [--against COMMIT]

The files are truespan's own spans, another library's, and the three shapes that cost most. Each command runs
in a process of its own, start-up included, and what it finds is checked against what was put in. With
`--against`, that commit reads the same files and must find the same. Needs a Unix.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from tests.support.traffic import a_day

from .commits import ROOT, source_of

MAX_MEMORY_MB = 500
MAX_PAGE_MB = 5
# The time a span at full size, over that at a quarter of it. Linear growth gives 1, and quadratic 4.
MAX_GROWTH = 1.3

# A child's peak memory starts at its parent's, so a small process starts each command.
_LAUNCHER = """
import subprocess, sys
from benchmarks.usage import wait_for
process = subprocess.Popen(sys.argv[1:], stderr=subprocess.DEVNULL)
seconds, megabytes = wait_for(process)
print([process.returncode, seconds, megabytes])
"""

_BATCH = 512
_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_START = 1_700_000_000_000_000_000
_PAGE = "Acme makes anvils, rockets and giant magnets. " * 5
_FAILED = json.dumps({"type": "tool", "tool_call_id": "1", "status": "error", "content": "not found"})
_AGENT = {"gen_ai.operation.name": "invoke_agent"}
_MODEL = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small", "gen_ai.output.messages": _PAGE}


def _id(number: int, digits: int) -> str:
    """Scattered as real ids are."""
    return f"{number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 16**digits:0{digits}x}"


def _span(trace: int, number: int, parent: int, name: str, attributes: dict, code: int = 0) -> dict:
    return {
        "traceId": _id(trace + 1, 32),
        "spanId": _id(number, 16),
        "parentSpanId": _id(parent, 16) if parent else "",
        "name": name,
        "startTimeUnixNano": str(_START + number),
        "endTimeUnixNano": str(_START + number + 10**6),
        "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
        "status": {"code": code},
    }


def _tool(name: str, result: str) -> tuple[str, dict]:
    attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.result": result}
    return f"execute_tool {name}", {"gen_ai.operation.name": "execute_tool", **attributes}


@functools.cache
def _a_day() -> list[dict]:
    return json.loads(a_day(1000))["resourceSpans"][0]["scopeSpans"][0]["spans"]


def _our_spans(count: int) -> Iterator[dict]:
    """Simulated traffic as truespan writes it, in which one run in seven has a failure."""
    for number in range(count):
        day, place = divmod(number, len(_a_day()))
        span = _a_day()[place]
        yield span | {"traceId": f"{int(span['traceId'], 16) ^ day:032x}"}


def _expected_of_ours(count: int) -> tuple[int, int, int]:
    """The last run may be cut off, which leaves spans with no parent."""
    days, rest = divmod(count, len(_a_day()))
    ids = {span["spanId"] for span in _a_day()[:rest]}
    orphans = sum("parentSpanId" in span and span["parentSpanId"] not in ids for span in _a_day()[:rest])
    runs = failures = 0
    for spans, times in ((_a_day(), days), (_a_day()[:rest], 1)):
        failed = [span for span in spans if span["status"].get("code") == 2]
        passed_on = {(span.get("parentSpanId"), span["status"]["message"]) for span in failed}
        runs += times * sum("parentSpanId" not in span for span in spans)
        failures += times * sum(
            (each["spanId"], each["status"]["message"]) not in passed_on for each in failed
        )
    return orphans, runs, failures


def _agent_runs(count: int) -> Iterator[dict]:
    """Ten spans a run, children first. One hides a failure, and one shows a pause as an error."""
    for trace in range(count // 10):
        lead = trace * 10 + 1
        for offset in (1, 2, 3):
            yield _span(trace, lead + offset, lead + 8, "chat small", _MODEL)
        yield _span(trace, lead + 4, lead + 5, "GET", {"http.request.method": "GET"})
        yield _span(trace, lead + 5, lead + 8, *_tool("search", _PAGE))
        yield _span(trace, lead + 6, lead + 8, *_tool("lookup", _FAILED))
        yield _span(trace, lead + 7, lead, "send_email", {"error.type": "GraphInterrupt"}, code=2)
        yield _span(trace, lead + 8, lead + 9, "invoke_agent researcher", _AGENT)
        yield _span(trace, lead + 9, lead, *_tool("ask", _PAGE))
        yield _span(trace, lead, 0, "invoke_agent lead", _AGENT)


def _orphans(count: int) -> Iterator[dict]:
    """Each has a trace and a name of its own."""
    return (_span(n, n + 1, count + n + 1, f"GET /customers/{n}", {}) for n in range(count))


def _one_chain(count: int) -> Iterator[dict]:
    """One trace as deep as it is long, whose top has lost its parent."""
    return (_span(0, n + 1, n + 2, "invoke_agent helper", _AGENT) for n in range(count))


def _all_failures(count: int) -> Iterator[dict]:
    """Two spans a run. Each has its own user, and a failed hand-off whose reason no other has."""
    for trace in range(count // 2):
        lead, word = trace * 2 + 1, str(trace).translate(_LETTERS)
        failure = {"status": {"code": 2, "message": f"no source on {word}. {_PAGE}"}}
        yield _span(trace, lead + 1, lead, "invoke_agent researcher", _AGENT) | failure
        yield _span(trace, lead, 0, "invoke_agent lead", {**_AGENT, "user.id": f"user-{trace}"})


# Each file; and for one of so many spans, the audit's findings, and the report's runs and failures.
_FILES: dict[str, tuple[Callable[[int], Iterator[dict]], Callable[[int], tuple[int, int, int]]]] = {
    "our spans": (_our_spans, _expected_of_ours),
    "agent runs": (_agent_runs, lambda count: (count // 5, count // 10, count // 10)),
    "all orphans": (_orphans, lambda count: (count, 0, 0)),
    "one chain": (_one_chain, lambda count: (1, 1, 0)),
    "all failures": (_all_failures, lambda count: (0, count // 2, count // 2)),
}


def _write(path: Path, spans: Iterator[dict]) -> None:
    with path.open("w", encoding="utf-8") as file:
        while batch := list(itertools.islice(spans, _BATCH)):
            request = {"resourceSpans": [{"scopeSpans": [{"spans": batch}]}]}
            file.write(json.dumps(request, separators=(",", ":")) + "\n")


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    # What it found, as far as every version's JSON has it.
    found: dict


def _run(source: Path, command: str, path: Path) -> Cost:
    options = ["--html", path.with_suffix(".html")] if command == "report" else []
    arguments = [sys.executable, "-m", "truespan", command, path, "--json", *options]
    environment = os.environ | {"PYTHONPATH": str(source)}
    launched = [sys.executable, "-c", _LAUNCHER, *arguments]
    process = subprocess.run(
        launched, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, check=True
    )
    *output, usage = process.stdout.splitlines()
    code, seconds, megabytes = json.loads(usage)
    if code not in (0, 1) or not output:
        sys.exit(f"{command} from {source} ended with {code}")
    found = json.loads("".join(output))
    if command == "report":
        counts: Counter[str] = Counter()
        for cause in found["causes"]:
            counts.update(
                {f"{key} of {cause['name']}": cause[key] for key in ("count", "hidden", "made_good")}
            )
        kept = ("runs", "failed_runs", "hidden_failures", "answers_on_failed_hand_offs", "first", "last")
        found = {key: found[key] for key in kept} | dict(counts)
    return Cost(seconds, megabytes, found)


def _measure(title: str, count: int, path: Path) -> dict[str, Cost]:
    make, expected = _FILES[title]
    _write(path, make(count))
    costs = {command: _run(ROOT / "src", command, path) for command in ("audit", "report")}
    audit, report = costs["audit"].found, costs["report"].found
    findings = sum(each["count"] for each in audit["findings"].values())
    failures = sum(value for key, value in report.items() if key.startswith("count of "))
    if (found := (audit["spans"], findings, report["runs"], failures)) != (count, *expected(count)):
        sys.exit(f"{title}: spans, findings, runs and failures are {found}, not {(count, *expected(count))}")
    return costs


def _print_rows(title: str, count: int, path: Path, other: Path | None) -> int:
    """Returns the number of aims that were missed."""
    quarter, whole = _measure(title, count // 4, path), _measure(title, count, path)
    size, page = (each.stat().st_size / 1e6 for each in (path, path.with_suffix(".html")))
    misses = 0
    for command, (seconds, memory, found) in whole.items():
        growth = seconds / quarter[command].seconds / 4
        is_met = growth <= MAX_GROWTH and memory < MAX_MEMORY_MB and page < MAX_PAGE_MB
        misses += not is_met
        row = f"{title:<14}{command:<8}{size:>6.0f} MB{seconds:>7.1f} s{memory:>6.0f} MB{growth:>8.2f}"
        row += f"{page:>6.2f} MB" if command == "report" else " " * 9
        row += f"  {'met' if is_met else 'MISSED':<6}"
        if other is not None:
            theirs = _run(other, command, path)
            if theirs.found != found:
                sys.exit(f"{title}: the other commit's {command} found {theirs.found}, and this one {found}")
            speed, share = theirs.seconds / seconds, memory / theirs.megabytes
            row += f"  {speed:.2f} times as fast, in {share:.2f} of the memory"
        print(row, flush=True)
    return misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--spans", type=int, default=1_000_000)
    parser.add_argument("--file", choices=_FILES, action="append", help="only this file; may be repeated")
    parser.add_argument("--against", metavar="COMMIT", help="also give the ratios to this commit")
    options = parser.parse_args()
    count = max(options.spans // 40, 1) * 40

    print(f"{count:,} spans, in CPU time")
    print(
        f"The aim: under {MAX_MEMORY_MB} MB, a growth of {MAX_GROWTH} or less, a page under {MAX_PAGE_MB} MB"
    )
    print(f"{'file':<14}{'command':<8}{'size':>9}{'time':>9}{'memory':>9}{'growth':>8}{'page':>9}")
    with tempfile.TemporaryDirectory() as directory:
        other = source_of(options.against, Path(directory)) if options.against else None
        path = Path(directory, "traces.jsonl")
        misses = sum(_print_rows(title, count, path, other) for title in options.file or _FILES)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
