"""One row for each stock middleware of LangChain and deepagents, as in docs/langchain.md."""

import contextlib
import re
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from truespan.cli.demo.model import ScriptedModel

from ...scenarios import SCENARIOS, cast
from ...scenarios.cast import agent, call
from ...scenarios.non_failures import THREAD
from ...scenarios.playing import QUESTION

stock = pytest.importorskip("langchain.agents.middleware")
deep = pytest.importorskip("deepagents.middleware")
backends = pytest.importorskip("deepagents.backends")

DOWN = ConnectionError("provider is down")
SEARCHED = ["run lead success", "  tool search success"]
# These have scenarios of their own, which run in every mode.
IN_SCENARIOS = {
    "ModelRetryMiddleware": "model_retries_run_out",
    "ModelFallbackMiddleware": "fallback_model_answers",
    "ModelCallLimitMiddleware": "model_call_limit",
    "ToolCallLimitMiddleware": "tool_call_limit_ends_the_run",
    "ToolRetryMiddleware": "retried_tool",
    "SubAgentMiddleware": "unknown_subagent",
    "AsyncSubAgentMiddleware": "background_agent_is_unknown",
}
ROWS = {}


def row(name, *tree, raises=()):
    def register(function):
        ROWS[name] = function, list(tree), raises

    return register


def play(middleware, *script, tools=None, input=QUESTION):
    script = script or (call("search"), "Found.")
    agent("lead", [cast.search()] if tools is None else tools, *script, middleware=middleware).invoke(input)


def failed(tool):
    return "run lead success", f"  tool {tool} error"


def classifier(**answer):
    from langchain_core.decisions import ClassifierResponse

    def classify(request):
        return ClassifierResponse(model="judge", answers=dict.fromkeys(request["questions"], answer))

    return RunnableLambda(classify)


@row("ModelRefusalMiddleware", "run lead error", "  model scripted error", raises=Exception)
def _(root):
    refusal = AIMessage([{"type": "refusal", "refusal": "I cannot help."}])
    cast.agent_of(cast.Replies(script=[refusal]), middleware=[stock.ModelRefusalMiddleware()]).invoke(
        QUESTION
    )


@row("ModelRouterMiddleware", "run lead success")
def _(root):
    choices = {"cheap": stock.ModelChoice(ScriptedModel(script=["Fine."]), "Easy questions.")}
    judge = classifier(type="choice", choice="cheap", probabilities={"cheap": 1.0}, confidence=1.0)
    play([stock.ModelRouterMiddleware(choices=choices, instructions="Choose.", classifier=judge)], DOWN)


@row("AutoModeMiddleware", *failed("search"))
def _(root):
    play([stock.AutoModeMiddleware(tools=["search"], classifier=classifier(type="noul", noul=0.9))])


@row("ToolErrorMiddleware", *failed("fetch_report"))
def _(root):
    handling = stock.ToolErrorMiddleware(lambda error, request: "Try later.")
    play([handling], call("fetch_report"), "Sorry.", tools=[cast.fetch_report()])


@row("HumanInTheLoopMiddleware", "run lead interrupted", *failed("search"))
def _(root):
    asking = stock.HumanInTheLoopMiddleware({"search": True}, interrupt_mode="per_call")
    lead = agent(
        "lead", [cast.search()], call("search"), "No.", middleware=[asking], checkpointer=InMemorySaver()
    )
    lead.invoke(QUESTION, THREAD)
    lead.invoke(Command(resume={"type": "reject"}), THREAD)


@row("PIIMiddleware", "run lead success")
def _(root):
    play([stock.PIIMiddleware("email", apply_to_output=True)], "Write to ann@example.com.")


@row("SummarizationMiddleware", "run lead error", "  model scripted error", "  tool search success")
def _(root):
    """The summary that succeeds does not stand in for the reply that fails."""
    summariser = ScriptedModel(script=["So far."], model="summariser")
    model = cast.Replies(script=[AIMessage("", tool_calls=[{**call("search"), "id": "c1"}]), DOWN])
    middleware = [
        stock.ModelRetryMiddleware(max_retries=0),
        stock.SummarizationMiddleware(summariser, trigger=("messages", 2), keep=("messages", 1)),
    ]
    cast.agent_of(model, [cast.search()], middleware=middleware).invoke(QUESTION)


@row("LLMToolSelectorMiddleware", *SEARCHED)
def _(root):
    selector = ScriptedModel(script=[call("ToolSelectionResponse", tools=["search"])])
    play([stock.LLMToolSelectorMiddleware(model=selector)])


@row("LLMToolEmulator", "run lead success")
def _(root):
    play([stock.LLMToolEmulator(model=ScriptedModel(script=["Sales are up."]))])


@row("TodoListMiddleware", *failed("write_todos"), "  tool write_todos error")
def _(root):
    play([stock.TodoListMiddleware()], [call("write_todos", todos=[])] * 2, "Sorry.")


@row("ShellToolMiddleware", *failed("shell"))
def _(root):
    play([stock.ShellToolMiddleware(root)], call("shell", command="false"), "Sorry.")


@row("FilesystemFileSearchMiddleware", *failed("grep_search"), "  tool grep_search success")
def _(root):
    searches = (call("grep_search", pattern=pattern) for pattern in ("(", "Acme"))
    play([stock.FilesystemFileSearchMiddleware(root_path=root)], *searches, "Nothing.")


@row("ToolSearchMiddleware", "run lead success", "  tool tool_search success")
def _(root):
    play(
        [stock.ToolSearchMiddleware(searchable_tools=["search"])], call("tool_search", query="anvil"), "None."
    )


@row("ProviderToolSearchMiddleware", *SEARCHED)
def _(root):
    play([stock.ProviderToolSearchMiddleware()])


@row("ContextEditingMiddleware", *SEARCHED)
def _(root):
    play([stock.ContextEditingMiddleware(edits=[stock.ClearToolUsesEdit(trigger=1, keep=0)])])


@row("FilesystemMiddleware", *failed("read_file"))
def _(root):
    play([deep.FilesystemMiddleware()], call("read_file", file_path="/missing.txt"), "Sorry.")


@row(
    "SummarizationToolMiddleware",
    "run lead success",
    "  tool compact_conversation error",
    "    model scripted error",
)
def _(root):
    failing = ScriptedModel(script=[ValueError("bad request")])
    options = {"trigger": ("messages", 12), "keep": ("messages", 1)}
    summarisation = deep.SummarizationMiddleware(failing, backend=backends.StateBackend(), **options)
    history = {"messages": [("user", "Well?"), ("ai", "Fine.")] * 4 + [("user", "Compact.")]}
    play(
        [deep.SummarizationToolMiddleware(summarisation)],
        call("compact_conversation"),
        "Sorry.",
        input=history,
    )


@row("RubricMiddleware", "run lead success", "  delegation rubric_grader error", "    model scripted error")
def _(root):
    grading = deep.RubricMiddleware(model=ScriptedModel(script=[DOWN]))
    play([grading], "Fine.", input={**QUESTION, "rubric": "Be brief."})


@row("PatchToolCallsMiddleware", "run lead success")
def _(root):
    from deepagents.middleware.patch_tool_calls import PatchToolCallsMiddleware

    dangling = AIMessage("", tool_calls=[{**call("search"), "id": "old"}])
    play(
        [PatchToolCallsMiddleware()],
        "Fine.",
        input={"messages": [("user", "Well?"), dangling, ("user", "So?")]},
    )


@row("MemoryMiddleware", *SEARCHED)
def _(root):
    play(
        [
            deep.MemoryMiddleware(
                backend=backends.FilesystemBackend(root, virtual_mode=True), sources=["/missing.md"]
            )
        ]
    )


@row("SkillsMiddleware", *SEARCHED)
def _(root):
    play(
        [
            deep.SkillsMiddleware(
                backend=backends.FilesystemBackend(root, virtual_mode=True), sources=["/missing/"]
            )
        ]
    )


@row("UnsupportedContentMiddleware", *SEARCHED)
def _(root):
    play([deep.UnsupportedContentMiddleware()])


@row("NemotronProgressBudgetMiddleware", "run lead error", "  tool search success")
def _(root):
    from deepagents.profiles.harness._nvidia_nemotron_3_ultra import NemotronProgressBudgetMiddleware

    play([NemotronProgressBudgetMiddleware(max_model_calls=1)], call("search"))


@pytest.mark.filterwarnings("ignore:.*in beta")
@pytest.mark.parametrize("name", ROWS)
def test_each_middleware_leaves_the_true_outcomes(traces, tmp_path, name):
    function, tree, raises = ROWS[name]
    with pytest.raises(raises) if raises else contextlib.nullcontext():
        function(str(tmp_path))

    assert list(dict.fromkeys(traces.tree(nodes=True))) == list(dict.fromkeys(tree))


def test_each_stock_middleware_has_a_tested_row_in_the_docs():
    names = {name for name in (*stock.__all__, *deep.__all__) if re.search("Middleware$|Emulator$", name)}
    page = Path(__file__).parents[3].joinpath("docs", "langchain.md").read_text(encoding="utf-8")

    assert names - {"AgentMiddleware"} <= {*ROWS, *IN_SCENARIOS} <= set(re.findall(r"`(\w+)`", page))
    assert set(IN_SCENARIOS.values()) <= set(SCENARIOS)
