"""The time and memory of `truespan audit` and `report`, at a quarter of a million spans and at a million.

    python -m benchmarks.audit_scale [--spans 1000000]

There are four files: agent runs, and the three shapes that cost most. Each command runs in a process of its
own, start-up included, and what it finds is checked against what was put in. Needs a Unix.
"""

from __future__ import annotations

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from .usage import wait_for

MAX_MEMORY_MB = 500
MAX_PAGE_MB = 5
# The time a span at full size, over that at a quarter of it. Linear growth gives 1, and quadratic 4.
MAX_GROWTH = 1.3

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
    "agent runs": (_agent_runs, lambda count: (count // 5, count // 10, count // 10)),
    "all orphans": (_orphans, lambda count: (count, 0, 0)),
    "one chain": (_one_chain, lambda count: (1, 1, 0)),
    "all failures": (_all_failures, lambda count: (0, count // 2, count // 2)),
}


def _write(path: Path, spans: Iterator[dict]) -> None:
    with path.open("w", encoding="utf-8") as file:
        while batch := list(itertools.islice(spans, _BATCH)):
            file.write(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": batch}]}]}) + "\n")


def _run(*arguments: object) -> tuple[dict, float, float]:
    """A command's JSON, CPU seconds, and peak megabytes."""
    command = [sys.executable, "-m", "truespan", *map(str, arguments), "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    output = process.stdout.read()
    seconds, megabytes = wait_for(process)
    if process.returncode not in (0, 1) or not output:
        sys.exit(f"{' '.join(command)} ended with {process.returncode}")
    return json.loads(output), seconds, megabytes


def _measure(title: str, count: int) -> dict[str, tuple[float, float, float, float]]:
    """For each command: the file's megabytes, CPU seconds, peak megabytes, and the page's megabytes."""
    make, expected = _FILES[title]
    with tempfile.TemporaryDirectory() as directory:
        path, page = Path(directory, "traces.jsonl"), Path(directory, "report.html")
        _write(path, make(count))
        audit, *audit_cost = _run("audit", path)
        report, *report_cost = _run("report", path, "--html", page)
        size, page_size = (each.stat().st_size / 1e6 for each in (path, page))
    findings = sum(each["count"] for each in audit["findings"].values())
    found = (audit["spans"], findings, report["runs"], sum(each["count"] for each in report["causes"]))
    if found != (count, *expected(count)):
        sys.exit(f"{title}: spans, findings, runs and failures are {found}, not {(count, *expected(count))}")
    return {"audit": (size, *audit_cost, 0.0), "report": (size, *report_cost, page_size)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--spans", type=int, default=1_000_000)
    most = max(parser.parse_args().spans // 40, 1) * 40

    print(f"{most:,} spans, in CPU time")
    print(
        f"The aim: under {MAX_MEMORY_MB} MB, a growth of {MAX_GROWTH} or less, a page under {MAX_PAGE_MB} MB"
    )
    print(f"{'file':<14}{'command':<8}{'size':>9}{'time':>9}{'memory':>9}{'growth':>8}{'page':>9}")
    misses = 0
    for title in _FILES:
        quarter, whole = _measure(title, most // 4), _measure(title, most)
        for command, (size, seconds, memory, page) in whole.items():
            growth = seconds / quarter[command][1] / 4
            is_met = growth <= MAX_GROWTH and memory < MAX_MEMORY_MB and page < MAX_PAGE_MB
            misses += not is_met
            row = f"{title:<14}{command:<8}{size:>6.0f} MB{seconds:>7.1f} s{memory:>6.0f} MB{growth:>8.2f}"
            row += f"{page:>6.2f} MB" if page else " " * 9
            print(f"{row}  {'met' if is_met else 'MISSED'}", flush=True)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
