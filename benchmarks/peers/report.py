"""Prints the results as Markdown."""

from .contenders import PEERS, TITLES

_GROUPS = {
    "failures": "Failures",
    "deaths": "Deaths mid-delegation",
    "non_failures": "Non-failures",
    "structure": "Trace structure",
    "process_death": "Process death",
}
_TOOL_CALL_CASES = {
    "tools": "10 tool calls",
    "history": "The same after 200 messages",
    "captured": "The same with content captured",
}
_SIZES = {
    "Spans": lambda each: each["off"]["spans"],
    "OTLP, kB": lambda each: f"{each['off']['bytes'] / 1000:.1f}",
    "OTLP with content captured, kB": lambda each: f"{each['on']['bytes'] / 1000:.1f}",
    "Retained for each finished run, kB": lambda each: f"{max(each['finished'], 0) / 1000:.1f}",
    "Retained for each cancelled run, kB": lambda each: f"{max(each['cancelled'], 0) / 1000:.1f}",
    "Import and set-up, ms of CPU": lambda each: f"{each['import']:.0f}",
}


def table(heading, header, rows):
    print(f"\n### {heading}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def _titles(results):
    return [TITLES.get(name, name.capitalize()) for name in results]


def is_right(result):
    return not any(result["modes"].values())


def _score(results, group=None):
    chosen = [each for each in results.values() if group in (None, each["group"])]
    return f"{sum(map(is_right, chosen))}/{len(chosen)}"


def _cell(result):
    wrong = sum(map(bool, result["modes"].values()))
    if wrong in (0, len(result["modes"])):
        return "wrong" if wrong else "right"
    return f"wrong in {wrong} of {len(result['modes'])}"


def truth(by_name, verbose):
    everyone = by_name.values()
    rows = [[title, *(_score(each, group) for each in everyone)] for group, title in _GROUPS.items()]
    table("Scenarios right", ["", *_titles(by_name)], [*rows, ["All", *map(_score, everyone)]])
    rows = [[f"`{name}`", *(_cell(each[name]) for each in everyone)] for name in next(iter(everyone))]
    table("Each scenario", ["", *_titles(by_name)], rows)
    if verbose:
        faults = [
            [TITLES[name], scenario, mode, "; ".join(found)]
            for name, results in by_name.items()
            for scenario, result in results.items()
            for mode, found in result["modes"].items()
            if found
        ]
        table("Each fault", ["Instrumentation", "Scenario", "Mode", "Fault"], faults)


def cost(cases, sizes):
    """`cases` has the CPU time of those that were run. `sizes` may be empty."""
    names = next(iter(cases.values())).shares
    rows = []
    if served := cases.get("served"):
        title = f"Served run, CPU added to its {served.bare_milliseconds:.0f} ms"
        rows.append([title, *(f"{share:.1%}" for share in served.shares.values())])
    for case, title in _TOOL_CALL_CASES.items():
        if added := cases.get(case):
            title = f"{title}, ms added to its {added.bare_milliseconds:.0f}"
            rows.append([title, *(f"{added.milliseconds(name):.1f}" for name in names)])
    if sizes:
        rows += [[title, *map(cell, sizes.values())] for title, cell in _SIZES.items()]
    table("Cost on LangGraph", ["", *_titles(names)], rows)


def cost_goals(cases):
    if served := cases.get("served"):
        yield ["Served run: added CPU", f"{served.shares['truespan'].mean:.1%}", "15% at most"]
    if tools := cases.get("tools"):
        shares = {name: share.mean for name, share in tools.shares.items()}
        ours = shares["truespan"]
        yield ["10 tool calls: added CPU to the floor's", f"{ours / shares['floor']:.2f}", "2 at most"]
        if lightest := min(shares.keys() & PEERS, key=shares.get, default=None):
            title = f"10 tool calls: added CPU to the lightest peer's ({TITLES[lightest]})"
            yield [title, f"{ours / shares[lightest]:.2f}", "under 0.5"]
        if history := cases.get("history"):
            ratio = history.milliseconds("truespan").mean / tools.milliseconds("truespan").mean
            yield ["10 tool calls: added CPU after 200 messages, to that after none", f"{ratio:.2f}", "1"]
