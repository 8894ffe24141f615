"""What the scenarios' outcomes do not show of CrewAI and LlamaIndex: attributes, content and set-up."""

import pytest

from .harness import run_in

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(1800)]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("crewai", "llama_index")]
)
def test_the_rules_that_need_a_set_up_of_their_own_hold(name):
    result = run_in(name, "-m", "pytest", "-q", "--noconftest", f"tests/frameworks/inside/{name}.py")

    assert "passed" in result.stdout
