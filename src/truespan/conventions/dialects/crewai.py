"""The dialect of CrewAI."""

from __future__ import annotations

from ...core.outcomes import Outcome
from .dialect import Dialect

DIALECT = Dialect("CrewAI", control_flow={"crewai.HumanFeedbackPending": Outcome.INTERRUPTED})
