import functools
import importlib
import inspect

import pytest

pytest.importorskip("agents")

from agents import function_tool

import truespan
from truespan.integrations.openai_agents import PATCHES
from truespan.runtime.tracker import live

from ...support.processes import ROOT, python, script
from ...support.traces import Traces
from .support import RUNNERS, add, agent, call

NO_UPLOAD = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "OPENAI_API_KEY": ""}

run = RUNNERS["run"]


def place(patch):
    *classes, name = patch.name.split(".")
    return functools.reduce(getattr, classes, importlib.import_module(patch.module)), name


def found(patch):
    owner, name = place(patch)
    return vars(owner)[name]


@pytest.mark.parametrize("patch", PATCHES.patches, ids=lambda patch: f"{patch.module}.{patch.name}")
def test_each_patch_finds_its_target_once_and_is_undone(patch):
    truespan.uninstrument()
    original = found(patch)
    PATCHES.apply()
    PATCHES.apply()
    assert found(patch) is not original and inspect.unwrap(found(patch)) is inspect.unwrap(original)
    PATCHES.undo()
    assert found(patch) is original


def test_instrumenting_twice_traces_once_and_uninstrument_stops_it(traces):
    truespan.instrument()
    run(agent("lead", call("add"), "done", tools=[add]))
    assert traces.tree() == ["run lead success", "  tool add success"]
    truespan.uninstrument()
    live.writer.use(traces.provider)
    run(agent("other", "done"))
    assert not traces.all("other")


def test_without_the_patch_that_reveals_failures_no_tool_is_a_success(traces, monkeypatch, caplog):
    truespan.uninstrument()
    monkeypatch.setattr(PATCHES, "missing", set())
    monkeypatch.delattr("agents.run_internal.tool_actions.format_shell_error")
    truespan.instrument(traces.provider)
    truespan.instrument(traces.provider)
    run(agent("lead", call("add"), "done", tools=[add]))
    assert traces.tree() == ["run lead success", "  tool add unknown"]
    assert caplog.text.count("has no format_shell_error") == 1


def test_steps_that_are_open_at_uninstrument_still_end_and_claim_nothing(traces):
    @function_tool(failure_error_function=lambda *_: "All fine")
    def leave() -> str:
        truespan.uninstrument()
        raise ValueError("unseen")

    run(agent("lead", call("leave"), "done", tools=[leave]))
    assert traces.tree() == ["run lead success", "  tool leave unknown"]


def test_a_later_patch_by_someone_else_survives_and_ours_beneath_it_is_idle(traces, monkeypatch):
    owner, name = place(PATCHES.patches[0])
    ours = vars(owner)[name]
    with monkeypatch.context() as later:
        later.setattr(owner, name, lambda *args, **kwargs: ours(*args, **kwargs))
        PATCHES.undo()
        assert run(agent("lead", "done")).final_output == "done"
    assert not traces.spans


def test_the_sdk_is_imported_by_the_application_and_traced_from_then_on():
    result = script(
        """
        import sys, truespan
        truespan.configure()
        assert "agents" not in sys.modules and "openai" not in sys.modules
        from agents.testing import ScriptedModel, assistant_message
        from agents import Agent, Runner, set_trace_processors
        set_trace_processors([])
        assert type(sys.modules["agents"].__loader__).__name__ == "SourceFileLoader"
        Runner.run_sync(Agent(name="lead", model=ScriptedModel([[assistant_message("hi")]])), "hi")
        """,
        env=NO_UPLOAD,
    )
    assert "invoke_agent lead  success" in result.stderr


def test_an_applications_own_agents_package_is_left_alone(tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents" / "__init__.py").write_text("MINE = True")
    source = """
        import sys, truespan
        from opentelemetry.sdk.trace import TracerProvider
        before = list(sys.meta_path)
        truespan.instrument(TracerProvider())
        import agents
        truespan.instrument()
        truespan.uninstrument()
        assert agents.MINE and "openai" not in sys.modules
        assert not [each for each in sys.meta_path if "truespan" in repr(each) and each not in before]
        """
    assert script(source, cwd=tmp_path, env=NO_UPLOAD).stderr == ""


def test_the_example_shows_the_failure_that_its_answer_hides():
    result = python(ROOT / "examples" / "openai_agents_team.py", env={"OPENAI_API_KEY": ""}, check=0)
    assert "booming" in result.stdout
    assert "invoke_agent researcher  error" in result.stderr


def test_without_instrument_only_watched_runs_are_traced():
    traces = Traces()
    live.writer.use(traces.provider)

    with truespan.watch():
        run(agent("watched", "Done."), "go")
    run(agent("unwatched", "Done."), "go")

    assert traces.tree() == ["run watched success"]
