"""All that an integration imports of truespan, beside its own dialect. `docs/architecture.md` teaches it."""

from .conventions import attributes as attr
from .conventions import requests
from .conventions.control_flow import verdict_of_exception
from .conventions.replies import Reply
from .core import error_types, values
from .core.forks import after_fork
from .core.outcomes import INTERRUPTED, SUCCESS, UNKNOWN, Kind, Outcome, Verdict, cancelled, failure
from .core.results import verdict_of_result
from .core.timer import call_weakly
from .runtime import context, pauses
from .runtime.identity import run_attributes
from .runtime.modules import module_exists
from .runtime.overrides import Overrides
from .runtime.patching import Patch, after, around, before, on_error
from .runtime.registry import INTEGRATIONS
from .runtime.scopes import Reader, StepScope, scoped
from .runtime.source import Source
from .runtime.step import TrackedStep as Step
from .turn import services

__all__ = [
    "INTEGRATIONS",
    "INTERRUPTED",
    "SUCCESS",
    "UNKNOWN",
    "Kind",
    "Outcome",
    "Overrides",
    "Patch",
    "Reader",
    "Reply",
    "Source",
    "Step",
    "StepScope",
    "Verdict",
    "after",
    "after_fork",
    "around",
    "attr",
    "before",
    "call_weakly",
    "cancelled",
    "context",
    "error_types",
    "failure",
    "module_exists",
    "on_error",
    "pauses",
    "requests",
    "run_attributes",
    "scoped",
    "services",
    "values",
    "verdict_of_exception",
    "verdict_of_result",
]
