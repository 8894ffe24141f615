"""Every framework's scenarios, on the real package with a scripted model."""

from pathlib import Path

import pytest

from .harness import FRAMEWORKS, played
from .judging import FAULTS, faults_with_truespan

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(1800)]


def in_one_worker(name, *values):
    """The worker of the file that has this framework's other tests, since those read the same plays."""
    files = (path.stem for path in Path(__file__).parent.glob(f"test_*{name.rstrip('1')}*.py"))
    return pytest.param(name, *values, marks=pytest.mark.xdist_group(next(files, name)))


@pytest.mark.parametrize(
    ("name", "set_up", "play"),
    [
        in_one_worker(name, set_up, play)
        for name, framework in FRAMEWORKS.items()
        for set_up in framework.set_ups
        for play in framework.plays
    ],
)
def test_each_step_has_its_true_outcome(name, set_up, play):
    result = played(name, set_up)[play]

    assert not faults_with_truespan(result), result.tree()


@pytest.mark.parametrize("name", [in_one_worker(name) for name in FRAMEWORKS])
def test_no_run_returns_or_raises_anything_else_than_alone(name):
    alone, ours = (
        {title: (play.answer, play.raised) for title, play in played(name, set_up).items()}
        for set_up in ("alone", "configure")
    )

    assert ours == alone


WITH_REASONS = {
    "tool_raises",
    "tool_error_goes_to_model",
    "tool_returns_failure",
    "mcp_is_error",
    "is_error",
    "call_refused",
    "sub_agent_fails",
    "remote_agent_fails",
}


@pytest.mark.parametrize("set_up", ["secrets", "unsampled"])
@pytest.mark.parametrize("name", [in_one_worker(name) for name in FRAMEWORKS])
def test_no_secret_leaves_and_no_sampler_changes_what_the_user_is_told(name, set_up):
    plays = played(name, set_up, FRAMEWORKS[name].plays_of(WITH_REASONS))

    assert {title: faults for title, play in plays.items() if (faults := FAULTS[set_up](play))} == {}


@pytest.mark.parametrize(
    ("name", "set_up", "play"),
    [
        in_one_worker(name, set_up, play)
        for name, framework in FRAMEWORKS.items()
        for set_up in framework.old_set_ups
        for play in framework.plays_on_oldest
    ],
)
def test_no_outcome_is_wrong_on_the_oldest_version(name, set_up, play):
    result = played(name, set_up)[play]

    assert not FAULTS["oldest"](result), result.tree()
