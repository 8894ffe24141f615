"""The pytest plugin. pytest loads it wherever truespan is installed, so it imports nothing until asked."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("truespan").addoption(
        "--fail-on-hidden-failures",
        action="store_true",
        help="fail a test in which an agent's run succeeded over a failure that no retry made good",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "allow_hidden_failures: --fail-on-hidden-failures skips this test")
    if config.getoption("fail_on_hidden_failures"):
        from . import check

        config.pluginmanager.register(check, "truespan-hidden-failures")
