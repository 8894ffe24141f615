"""The `OTEL_*` variables for which the SDK or an exporter raises, where the specification says to warn."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator

from . import log


def _matching(pattern: str) -> Callable[[str], str | None]:
    return lambda value: value if re.fullmatch(pattern, value) else None


def _installed(group: str, *built_in: str) -> Callable[[str], str | None]:
    def known_names(value: str) -> str | None:
        from importlib.metadata import entry_points  # slow to load, and seldom needed

        known = {name.lower(): name for name in (*entry_points(group=group).names, *built_in)}
        return ",".join(filter(None, (known.get(name.strip()) for name in value.split(",")))) or None

    return known_names


# For the variables of each name: what can be used of a value, which comes in lower case. None is nothing.
_USABLE = {
    r"OTEL_(SPAN_|EVENT_|LINK_)?(ATTRIBUTE|EVENT|LINK)_(COUNT|VALUE_LENGTH)_LIMIT": _matching(r"[0-9]*"),
    r"OTEL_EXPORTER_OTLP_(\w+_)?COMPRESSION": _matching("gzip|deflate|none"),
    r"OTEL_EXPORTER_OTLP_(\w+_)?TIMEOUT": _matching(r"[0-9]+\.?[0-9]*"),
    r"OTEL_METRIC_EXPORT_(INTERVAL|TIMEOUT)": _matching(r"[1-9][0-9]*\.?[0-9]*|inf(inity)?"),
    r"OTEL_METRICS_EXEMPLAR_FILTER": _matching("always_on|always_off|trace_based"),
    r"OTEL_PROPAGATORS": _installed("opentelemetry_propagator", "none"),
    r"OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": _installed("opentelemetry_resource_detector", "*"),
}


@contextlib.contextmanager
def usable_values_only() -> Iterator[None]:
    """Inside the block, each of these variables holds only what can be used. An ignored value is logged."""
    originals: dict[str, str] = {}
    try:
        for name, given in list(os.environ.items()):
            if name.startswith("OTEL_") and (usable := _usable(name, given)) != given:
                originals[name] = given
                os.environ.pop(name, None)
                if usable is not None:
                    os.environ[name] = usable
        if "OTEL_PROPAGATORS" in originals:
            import opentelemetry.propagate  # noqa: F401 (it reads the variable as it loads)
        yield
    finally:
        os.environ.update(originals)


@functools.lru_cache(maxsize=256)
def _usable(name: str, given: str) -> str | None:
    for pattern, read in _USABLE.items():
        if re.fullmatch(pattern, name):
            value = given.strip().lower()
            usable = read(value)
            if value and (usable is None or usable.count(",") < value.count(",")):
                log.warn_once("truespan: %s=%r has a value that is not supported; ignored", name, given)
            # No compression is the default, and the gRPC exporter refuses its name.
            is_default = usable == "none" and name == "OTEL_EXPORTER_OTLP_COMPRESSION"
            return None if is_default else usable
    return given
