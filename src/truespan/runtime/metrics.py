"""Token and duration metrics. They come from the ledger, so sampling loses no step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry import metrics

from ..conventions import attributes as attr
from ..core.error_types import UNKNOWN_AGENT, UNKNOWN_TOOL
from ..core.outcomes import AGENTS, OTHER_ERROR, Kind, shows_as_error
from ..core.steps import Attributes, Listener
from ..core.text import name_of
from ..core.version import __version__

# Beyond this many sets of attributes, names are replaced, so that no run can add series without end.
MAX_SERIES = 1000

_SECONDS = [0.01 * 2**power for power in range(17)]
_TOKENS = [4**power for power in range(14)]
_FIXED = (attr.KIND, attr.OUTCOME, attr.OPERATION)

_STEP = "truespan.step"
_AGENT, _REMOTE_AGENT, _TOOL = "gen_ai.invoke_agent", "gen_ai.client.invoke_agent", "gen_ai.execute_tool"
_INFERENCE, _EMBEDDINGS = "gen_ai.client.inference", "gen_ai.client.embeddings"
# By the prefix of an operation's metrics, and then by the attribute that each records.
_TOKEN_HISTOGRAMS = {
    _INFERENCE: {
        attr.INPUT_TOKENS: f"{_INFERENCE}.operation.input_tokens",
        attr.OUTPUT_TOKENS: f"{_INFERENCE}.operation.output_tokens",
    },
    _EMBEDDINGS: {attr.INPUT_TOKENS: f"{_EMBEDDINGS}.operation.input_tokens"},
}
_TOKEN_COUNTERS = {
    key: f"{_INFERENCE}.usage.{key.removeprefix(attr.USAGE_PREFIX)}"
    for key in (
        attr.INPUT_TOKENS,
        attr.OUTPUT_TOKENS,
        attr.CACHE_READ_TOKENS,
        attr.CACHE_WRITE_TOKENS,
        attr.REASONING_TOKENS,
    )
}
_ANY_MODALITY = {"gen_ai.token.modality": "unknown"}

_Instruments = dict[str, Callable[[Any, Attributes], None]]


class Metrics(Listener):
    """Listens to the ledger, and records to the global `MeterProvider` if there is one."""

    def __init__(self) -> None:
        self._provider: object = None
        self._look_at_ns = 0
        self._instruments: _Instruments = {}
        self._series: set[tuple[object, ...]] = set()

    def started(self, step: Any) -> None:
        # Asking for the provider reads the environment, so it is done once for a run, or once a second.
        if step.parent is None or step.start_ns > self._look_at_ns:
            self._look_at_ns = step.start_ns + 10**9
            if (provider := metrics.get_meter_provider()) is not self._provider:
                self._instruments, self._series, self._provider = _instruments_of(provider), set(), provider

    def ended(self, step: Any) -> None:
        record = self._instruments
        if not record or not step.is_counted or step.is_replayed:
            return
        verdict, seconds, names = step.verdict, (step.end_ns - step.start_ns) / 1e9, _names(step)
        outcome = {attr.KIND: step.kind.value, attr.OUTCOME: verdict.outcome.value}
        record[f"{_STEP}.duration"](seconds, self._bounded(outcome | names))
        if step.borrowed.library_has_metrics or (prefix := _prefix_of(step)) is None:
            return
        attributes = self._bounded(_operation(step) | names)
        # An agent has a provider where its model calls show no tokens, as in the Claude Agent SDK.
        if prefix == _INFERENCE or (prefix == _AGENT and step.span and attr.PROVIDER in attributes):
            for key, name in _TOKEN_COUNTERS.items():
                if count := _count(step, key):
                    record[name](
                        count, attributes if key == attr.REASONING_TOKENS else attributes | _ANY_MODALITY
                    )
        if shows_as_error(verdict):
            attributes = self._bounded(attributes | {attr.ERROR_TYPE: verdict.error_type})
        record[f"{prefix}.duration"](seconds, attributes)
        for key, name in _TOKEN_HISTOGRAMS.get(prefix, {}).items():
            if (count := _count(step, key)) is not None or verdict.failed:
                record[name](count or 0, attributes)

    def _bounded(self, attributes: Attributes) -> Attributes:
        series = tuple(attributes.items())
        if series not in self._series and len(self._series) >= MAX_SERIES:
            return {key: each if key in _FIXED else OTHER_ERROR for key, each in series}
        self._series.add(series)
        return attributes


def _instruments_of(provider: metrics.MeterProvider) -> _Instruments:
    # The API's own providers are its no-op and its stand-in for one that is not set yet.
    if type(provider).__module__.startswith(metrics.__name__):
        return {}
    meter = provider.get_meter(attr.SCOPE, __version__)

    def histogram(name: str, unit: str, bounds: Any) -> Any:
        return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds).record

    durations = (
        f"{each}.duration" for each in (_STEP, _AGENT, _REMOTE_AGENT, _TOOL, _INFERENCE, _EMBEDDINGS)
    )
    sizes = (name for each in _TOKEN_HISTOGRAMS.values() for name in each.values())
    return {
        **{name: histogram(name, "s", _SECONDS) for name in durations},
        **{name: histogram(name, "{token}", _TOKENS) for name in sizes},
        **{name: meter.create_counter(name, "{token}").add for name in _TOKEN_COUNTERS.values()},
    }


def _prefix_of(step: Any) -> str | None:
    if step.kind in AGENTS:
        return _REMOTE_AGENT if step.attribute(attr.SERVER_ADDRESS) else _AGENT
    if step.kind is Kind.MODEL:
        return _EMBEDDINGS if step.attribute(attr.OPERATION) == attr.EMBEDDINGS else _INFERENCE
    return _TOOL if step.kind is Kind.TOOL else None


def _operation(step: Any) -> Attributes:
    attributes = {attr.OPERATION: step.attribute(attr.OPERATION) or attr.BY_KIND[step.kind].operation}
    if step.kind is Kind.MODEL:
        attributes[attr.REQUEST_MODEL] = step.name
    for key in (attr.PROVIDER, attr.RESPONSE_MODEL):
        if value := step.attribute(key):
            attributes[key] = name_of(value)
    return attributes


def _count(step: Any, key: str) -> int | None:
    count = step.attribute(key)
    return count if type(count) is int and count >= 0 else None


def _names(step: Any) -> Attributes:
    # A model invents the names of tools and agents that do not exist.
    is_invented = step.verdict.error_type in (UNKNOWN_TOOL, UNKNOWN_AGENT) and step.attribute(attr.INFERRED)
    name = OTHER_ERROR if is_invented else step.name
    agent = name if step.kind in AGENTS else step.caller
    names = {attr.AGENT_NAME: agent} if agent else {}
    return {**names, attr.TOOL_NAME: name} if step.kind is Kind.TOOL else names
