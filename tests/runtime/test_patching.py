"""An application can do with a patched function all that it could with the plain one."""

import asyncio
import copy
import inspect
import pickle
import weakref
from unittest import mock

import pytest
import wrapt

from truespan.runtime.patching import Patch, PatchSet, before


class Agent:
    def run(self, question="why"):
        return question

    async def arun(self, question="why"):
        return question

    @classmethod
    def make(cls, question="why"):
        return question

    @staticmethod
    def check(question="why"):
        return question


def ask(question="why"):
    return question


CALLABLES = {
    "function": lambda: ask,
    "method": lambda: Agent().run,
    "class method": lambda: Agent.make,
    "static method": lambda: Agent().check,
}
NAMES = ("ask", "Agent.run", "Agent.arun", "Agent.make", "Agent.check")


@pytest.fixture
def heard():
    heard = []
    wrap = before(lambda instance, args, kwargs: heard.append(args))
    patches = PatchSet([Patch(__name__, name, wrap) for name in NAMES])
    patches.apply()
    yield heard
    patches.undo()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
@pytest.mark.parametrize("get", CALLABLES.values(), ids=CALLABLES)
def test_a_copy_of_a_patched_function_works_and_is_heard(heard, get, duplicate):
    assert duplicate(get())("how") == "how"
    assert heard == [("how",)]
    assert str(inspect.signature(get())) == "(question='why')"


def test_a_method_can_be_taken_from_its_class_and_weakly_referenced(heard):
    agent = Agent()

    assert pickle.loads(pickle.dumps(Agent.run))(agent, "how") == weakref.WeakMethod(agent.run)()("how")
    assert Agent.run(self=agent) == "why"
    assert heard == [("how",)] * 2


def test_a_coroutine_function_stays_one(heard):
    assert inspect.iscoroutinefunction(Agent().arun)
    assert asyncio.run(Agent().arun("how")) == "how" and heard == [("how",)]


def test_a_test_can_autospec_a_patched_method(heard):
    agent = Agent()
    with mock.patch.object(Agent, "run", autospec=True) as run:
        agent.run("how")

    run.assert_called_once_with(agent, "how")


def test_another_librarys_wrapper_beneath_ours_still_gets_the_instance(monkeypatch):
    theirs = wrapt.FunctionWrapper(vars(Agent)["run"], lambda _, instance, *__: instance)
    monkeypatch.setattr(Agent, "run", theirs)
    patches, agent = PatchSet([Patch(__name__, "Agent.run", before(lambda *_: None))]), Agent()
    patches.apply()
    assert agent.run() is agent
    patches.undo()
    assert agent.run() is agent
