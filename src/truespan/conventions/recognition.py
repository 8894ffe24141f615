"""What a span says of the step that it stands for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .verdicts import INPUTS, first_of


def task_of(attributes: Mapping[str, Any]) -> object:
    """A call's arguments, by which a retry is told from other work."""
    task = first_of(attributes, INPUTS)
    if isinstance(task, str) and task.startswith('{"input_str": '):
        # Traceloop puts the run's tags and metadata around them, which are alike for every call.
        try:
            return json.JSONDecoder().raw_decode(task, len('{"input_str": '))[0]
        except (ValueError, RecursionError):
            return None
    return task
