"""Token and duration histograms. They come from the ledger, so sampling loses none of our steps."""

from __future__ import annotations

from typing import Any

from opentelemetry import metrics

from ..conventions import attributes as attr
from ..core.error_types import UNKNOWN_AGENT, UNKNOWN_TOOL
from ..core.outcomes import AGENTS, OTHER_ERROR, Kind, shows_as_error
from ..core.steps import Listener
from ..core.text import name_of
from ..core.version import __version__

# Beyond this many sets of attributes, names are replaced, so that no run can add series without end.
MAX_SERIES = 1000

_SECONDS = [0.01 * 2**power for power in range(17)]
_TOKENS = [4**power for power in range(14)]
_CLIENT_DURATION = "gen_ai.client.operation.duration"
_CONVENTIONAL = {
    **dict.fromkeys(AGENTS, "gen_ai.invoke_agent.duration"),
    Kind.TOOL: "gen_ai.execute_tool.duration",
    Kind.MODEL: _CLIENT_DURATION,
}
_TOKEN_TYPES = {attr.INPUT_TOKENS: "input", attr.OUTPUT_TOKENS: "output"}
_FIXED = (attr.KIND, attr.OUTCOME, attr.OPERATION)


class Metrics(Listener):
    """Listens to the ledger, and records to the global `MeterProvider` if there is one."""

    def __init__(self) -> None:
        self._provider: object = None
        self._look_at_ns = 0
        self._histograms: dict[str, metrics.Histogram] = {}
        self._series: set[tuple[object, ...]] = set()

    def started(self, step: Any) -> None:
        # Asking for the provider reads the environment, so it is done once for a run, or once a second.
        if step.parent is None or step.start_ns > self._look_at_ns:
            self._look_at_ns = step.start_ns + 10**9
            if (provider := metrics.get_meter_provider()) is not self._provider:
                self._use(provider)

    def ended(self, step: Any) -> None:
        if not self._histograms or not step.is_counted or step.is_replayed:
            return
        verdict, seconds = step.verdict, (step.end_ns - step.start_ns) / 1e9
        names = _names(step)
        outcome = {attr.KIND: step.kind.value, attr.OUTCOME: verdict.outcome.value}
        self._record("truespan.step.duration", seconds, {**outcome, **names})
        if step.library_has_metrics or step.kind not in _CONVENTIONAL:
            return
        conventional = {
            attr.OPERATION: step.attribute(attr.OPERATION) or attr.BY_KIND[step.kind].operation,
            **names,
        }
        if step.kind is Kind.MODEL:
            conventional[attr.REQUEST_MODEL] = step.name
            conventional.update(
                (key, name_of(v))
                for key in (attr.PROVIDER, attr.RESPONSE_MODEL)
                if (v := step.attribute(key))
            )
            for key, token_type in _TOKEN_TYPES.items():
                if type(count := step.attribute(key)) is int and count >= 0:
                    self._record(
                        "gen_ai.client.token.usage", count, conventional, {"gen_ai.token.type": token_type}
                    )
        if shows_as_error(verdict):
            conventional[attr.ERROR_TYPE] = verdict.error_type
        self._record(_CONVENTIONAL[step.kind], seconds, conventional)

    def _record(self, name: str, value: float, attributes: dict[str, Any], more: Any = None) -> None:
        series = tuple(attributes.items())
        if series not in self._series:
            if len(self._series) < MAX_SERIES:
                self._series.add(series)
            else:
                attributes = {key: each if key in _FIXED else OTHER_ERROR for key, each in series}
        self._histograms[name].record(value, {**attributes, **more} if more else attributes)

    def _use(self, provider: metrics.MeterProvider) -> None:
        histograms = {}
        # The API's own providers are its no-op and its stand-in for one that is not set yet.
        if not type(provider).__module__.startswith("opentelemetry.metrics"):
            meter = provider.get_meter(attr.SCOPE, __version__)
            for name in ("truespan.step.duration", *dict.fromkeys(_CONVENTIONAL.values())):
                histograms[name] = meter.create_histogram(
                    name, "s", explicit_bucket_boundaries_advisory=_SECONDS
                )
            name = "gen_ai.client.token.usage"
            histograms[name] = meter.create_histogram(
                name, "{token}", explicit_bucket_boundaries_advisory=_TOKENS
            )
        self._histograms, self._series, self._provider = histograms, set(), provider


def _names(step: Any) -> dict[str, str]:
    # A model invents the names of tools and agents that do not exist.
    name = (
        OTHER_ERROR
        if step.verdict.error_type in (UNKNOWN_TOOL, UNKNOWN_AGENT) and step.attribute(attr.INFERRED)
        else step.name
    )
    names = (
        {attr.AGENT_NAME: name}
        if step.kind in AGENTS
        else {attr.AGENT_NAME: step.caller}
        if step.caller
        else {}
    )
    if step.kind is Kind.TOOL:
        names[attr.TOOL_NAME] = name
    return names
