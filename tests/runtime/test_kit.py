"""The kit, through the manual's own example of a new framework."""

import importlib
import inspect
import re
import shutil
import sys
import types

import pytest
import wrapt

import truespan
from truespan.runtime.integration import Integration
from truespan.runtime.registry import INTEGRATIONS

from ..support.processes import ROOT

FRAMEWORK = """
from types import SimpleNamespace

class Tool(SimpleNamespace):
    def call(self, **arguments):
        return self.function(**arguments)

class Agent(SimpleNamespace):
    def run(self, question):
        for tool in self.tools:
            tool.call()
        return SimpleNamespace(text="Fine.", stopped_early=not self.tools)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    row, source = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    monkeypatch.setitem(INTEGRATIONS, "tinyloop", eval(row, {"Integration": Integration}))
    module = types.ModuleType("truespan.integrations.tinyloop")
    module.__package__ = "truespan.integrations"
    exec(source, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.syspath_prepend(tmp_path)

    def install(source=FRAMEWORK):
        (tmp_path / "tinyloop.py").write_text(source)
        (tmp_path / "tinyloop-1.dist-info").mkdir()
        (tmp_path / "tinyloop-1.dist-info/METADATA").write_text("Name: tinyloop\nVersion: 1.2\n")
        importlib.invalidate_caches()

    yield install
    truespan.uninstrument()
    sys.modules.pop("tinyloop", None)


def play():
    tinyloop = importlib.import_module("tinyloop")
    scout = tinyloop.Agent(name="scout", tools=[])
    ask = tinyloop.Tool(name="ask", function=lambda: scout.run("Go").text)
    return tinyloop.Agent(name="lead", tools=[ask]).run("Go").text


def test_the_manuals_example_loads_on_import_and_tells_the_truth(install, traces):
    install()
    with truespan.watch() as turn:
        answer = play()

    assert traces.tree() == ["run lead success", "  tool ask error", "    delegation scout error"]
    assert "scout could not finish (it ran out of turns)" in turn.annotate(answer)
    assert str(inspect.signature(sys.modules["tinyloop"].Agent.run)) == "(self, question)"


def test_a_version_that_hides_failures_gets_no_success_and_one_warning(install, traces, caplog):
    install(FRAMEWORK.replace("def call(self, **arguments)", "def __call__(self, **arguments)"))
    tinyloop = importlib.import_module("tinyloop")
    tool = tinyloop.Tool(name="ask", function=str, call=str)
    tinyloop.Agent(name="lead", tools=[tool]).run("Go")
    tinyloop.Agent(name="scout", tools=[]).run("Go")

    assert traces.tree() == ["run lead unknown", "run scout error"]
    (warning,) = caplog.messages
    assert "cannot see how steps end in tinyloop 1.2: it has no Tool.call" in warning


def test_an_integration_can_be_switched_off_by_name(install, traces):
    install()
    play()
    truespan.instrument(disabled_integrations=["tinyloop"])
    traces.exporter.clear()
    with truespan.watch() as turn:
        play()

    assert not traces.spans and not turn.steps


def test_undoing_leaves_someone_elses_later_wrapper_in_place(install, traces):
    install()
    tinyloop, heard = importlib.import_module("tinyloop"), []
    wrapt.wrap_function_wrapper(tinyloop, "Tool.call", lambda f, _, a, k: heard.append(1) or f(*a, **k))
    truespan.uninstrument()

    assert play() == "Fine." and heard == [1] and not traces.spans
    assert type(vars(tinyloop.Agent)["run"]) is types.FunctionType


@pytest.mark.parametrize("stranger", ["put the original back", "wrapped ours and hid that"])
def test_instrumenting_again_after_a_strangers_patch_traces_each_call_once(install, traces, stranger):
    install()
    tool = importlib.import_module("tinyloop").Tool
    ours = vars(tool)["call"]
    tool.call = ours.__wrapped__ if stranger.startswith("put") else lambda self: ours.__get__(self, tool)()
    truespan.uninstrument()
    truespan.instrument(traces.provider)
    play()

    assert len(traces.all("ask")) == 1


def test_a_framework_with_no_package_metadata_is_traced(install, traces, tmp_path):
    install()
    shutil.rmtree(tmp_path / "tinyloop-1.dist-info")
    play()

    assert traces.tree()[0] == "run lead success"
