"""The checklist has no empty cell, and the manual shows it as it is.

python -m tests.frameworks.test_checklist   prints the manual's table
"""

import pytest

from ..support.processes import ROOT
from .expected import CHECKLIST, CHECKLIST_ROWS
from .harness import FRAMEWORKS

COLUMNS = {
    "langchain": "LangChain",
    "openai_agents": "OpenAI",
    "claude_agent_sdk": "Claude",
    "adk": "ADK",
    "strands": "Strands",
    "pydantic_ai": "Pydantic",
    "agent_framework": "Microsoft",
    "crewai": "CrewAI",
    "llama_index": "LlamaIndex",
    "a2a": "A2A",
    "mcp": "MCP",
}


def table():
    lines = [["", *COLUMNS.values()], ["---"] * (len(COLUMNS) + 1)]
    for heading, rows in CHECKLIST.items():
        lines.append([f"**{heading}**", *[""] * len(COLUMNS)])
        for row, (words, _) in rows.items():
            lines.append([words, *("✓" if row in FRAMEWORKS[name].scenarios else "·" for name in COLUMNS)])
    return "\n".join(f"|{'|'.join(line)}|" for line in lines)


@pytest.mark.parametrize("framework", FRAMEWORKS.values(), ids=FRAMEWORKS)
def test_each_row_is_played_or_has_a_reason_why_not(framework):
    unplayed, excused = CHECKLIST_ROWS.keys() - framework.scenarios, framework.lacks.keys() - {"*"}

    assert excused <= unplayed if "*" in framework.lacks else excused == unplayed


def test_the_manual_has_the_table():
    assert FRAMEWORKS.keys() - COLUMNS.keys() == {"mcp1"}
    assert table() in (ROOT / "docs/frameworks.md").read_text(encoding="utf-8")


if __name__ == "__main__":
    print(table())
