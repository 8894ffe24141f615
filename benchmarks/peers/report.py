"""Prints the results as Markdown."""

from .contenders import PEERS, TITLES, WITH_TRUESPAN

_GROUPS = {
    "failures": "Failures",
    "hidden": "Handled and disguised failures",
    "giving_up": "Agents that give up",
    "healthy_endings": "Healthy endings",
    "deaths": "Deaths mid-delegation",
    "non_failures": "Non-failures",
    "structure": "Trace structure",
    "process_death": "Process death",
}
# Each framework's title, and the tracing that it has without truespan.
FRAMEWORKS = {
    "openai_agents": ("OpenAI Agents SDK", "OpenInference"),
    "adk": ("Google ADK", "Its own"),
    "strands": ("Strands", "Its own"),
    "pydantic_ai": ("Pydantic AI", "Its own"),
    "agent_framework": ("Agent Framework", "Its own"),
    "crewai": ("CrewAI", "OpenInference"),
    "llama_index": ("LlamaIndex", "OpenInference"),
    "a2a": ("A2A", "Its own"),
    "mcp": ("MCP 2", "Its own"),
    "mcp1": ("MCP 1", "Traceloop"),
}
_SERVED_CASES = {
    "client": "Served run through `ChatOpenAI`",
    "served": "Served run, scripted model",
    "light": "The same at light traffic",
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
    "Import and set-up, ms of CPU": lambda each: f"{each['set_up']:.0f}",
}


def table(heading, header, rows):
    print(f"\n### {heading}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def _titles(results):
    return [TITLES.get(name, name.capitalize()) for name in results]


def is_right(result):
    return not any(result["modes"].values())


def _score(results, **wanted):
    chosen = [each for each in results.values() if wanted.items() <= each.items()]
    return f"{sum(map(is_right, chosen))}/{len(chosen)}"


def truth(langgraph, frameworks):
    """`langgraph` has each contender's results, and `frameworks` each one's, alone and with truespan."""

    def row(titles, alone, ours):
        parts = (_score(alone, has_failure=each) for each in (True, False))
        return [*titles, _score(alone), _score(ours), *parts]

    peers = [name for name in PEERS if name in langgraph]
    rows = [["LangGraph", "None", "", _score(langgraph["truespan"]), "", ""]]
    rows += [row(("LangGraph", TITLES[n]), langgraph[n], langgraph[n + WITH_TRUESPAN]) for n in peers]
    order = [name for name in FRAMEWORKS if name in frameworks]
    rows += [row(FRAMEWORKS[name], *frameworks[name]) for name in order]
    header = ["Framework", "Existing tracing", "Alone", "With truespan"]
    table("Scenarios right", [*header, "Alone, where a step fails", "Alone, where none does"], rows)

    alone = {name: langgraph[name] for name in ("truespan", *peers)}
    rows = [[title, *(_score(each, group=g) for each in alone.values())] for g, title in _GROUPS.items()]
    table("LangGraph by group, each alone", ["", *_titles(alone)], rows)


def faults(heading, by_name):
    """Scenarios that are wrong. Modes that have the same faults share a row."""
    rows = []
    for name, results in by_name.items():
        for scenario, result in results.items():
            modes = {}
            for mode, found in result["modes"].items():
                modes.setdefault(" ".join("; ".join(found).split()), []).append(mode)
            rows += [[name, f"`{scenario}`", ", ".join(each), text] for text, each in modes.items() if text]
    if rows:
        table(heading, ["Set-up", "Scenario", "Modes", "Fault"], rows)


def cost(names, cases, sizes):
    """`cases` has the CPU time of those that were run. `sizes` may be empty."""
    rows = []
    for case, title in _SERVED_CASES.items():
        if served := cases.get(case):
            title = f"{title}, CPU added to its {served.bare_milliseconds:.0f} ms"
            rows.append([title, *(f"{share:.1%}" for share in served.shares.values())])
    for case, title in _TOOL_CALL_CASES.items():
        if added := cases.get(case):
            title = f"{title}, ms added to its {added.bare_milliseconds:.0f}"
            rows.append([title, *(f"{added.milliseconds(name):.1f}" for name in names)])
    if sizes:
        rows += [[title, *(cell(sizes[name]) for name in names)] for title, cell in _SIZES.items()]
    table("Cost on LangGraph", ["", *_titles(names)], rows)


def cost_ratios(cases):
    for case, title in (_SERVED_CASES | {"tools": _TOOL_CALL_CASES["tools"]}).items():
        shares = {name: share.mean for name, share in cases[case].shares.items()} if case in cases else {}
        if lightest := min(shares.keys() & PEERS, key=shares.get, default=None):
            title = f"{title}: added CPU to the lightest peer's ({TITLES[lightest]})"
            yield [title, f"{shares['truespan'] / shares[lightest]:.2f}"]


def on_top(by_name):
    rows = [
        [
            FRAMEWORKS[name][0],
            f"{each.bare_milliseconds:.0f}",
            *(f"{each.milliseconds(n):.1f}" for n in each.shares),
        ]
        for name, each in by_name.items()
    ]
    header = ["", "Untraced run, ms", "Its own tracing adds, ms", "truespan adds to that, ms"]
    table("Cost on frameworks that trace themselves", header, rows)


def on_top_ratios(by_name):
    for name, each in by_name.items():
        ratio = each.shares["truespan"].mean / each.shares["own"].mean
        yield [f"{FRAMEWORKS[name][0]}: added CPU to its own tracing's", f"{ratio:.2f}"]
