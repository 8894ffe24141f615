"""The formats that `translate` reads, and what other JSON looks like."""

from __future__ import annotations

from .ag_ui import AgUiReader
from .langchain import LangChainReader
from .native import NativeReader
from .progress import ProgressReader
from .reader import Reader

READERS: tuple[type[Reader], ...] = (NativeReader, LangChainReader, ProgressReader, AgUiReader)
EXPECTED = "events of LangChain, AG-UI, tinyagents or truespan"

_TRACES = "which is already traces (try truespan show)"
_LOOKALIKES = (
    ({"resourceSpans"}, f"OTLP JSON, {_TRACES}"),
    ({"resource_spans"}, f"OTLP JSON, {_TRACES}"),
    ({"batches"}, f"Tempo's JSON, {_TRACES}"),
    ({"traceID", "spans"}, f"Jaeger's JSON, {_TRACES}"),
    ({"resourceLogs"}, "OTLP logs"),
    ({"resourceMetrics"}, "OTLP metrics"),
    ({"context", "start_time"}, "spans from OpenTelemetry's console exporter"),
    ({"choices"}, "a model's chat completions"),
    ({"run_type"}, "runs exported from LangSmith"),
    ({"ops"}, "LangChain's astream_log (record astream_events instead)"),
    ({"messages"}, "a conversation or a graph's state (record astream_events instead)"),
    ({"role", "content"}, "chat messages"),
    ({"level"}, "a JSON log"),
    ({"levelname"}, "a JSON log"),
    ({"severity"}, "a JSON log"),
)


def lookalike(record: object) -> str:
    """What an input that begins with this record, and holds no event, seems to be."""
    if not isinstance(record, dict):
        return "JSON that holds no objects"
    firsts = (value[0] for value in record.values() if isinstance(value, list) and value)
    for each in (record, record.get("result"), record.get("trace"), *firsts):
        if isinstance(each, dict):
            if each is not record and any(reader.recognises(each) for reader in READERS):
                return "events wrapped in an object (pass the array alone)"
            for keys, kind in _LOOKALIKES:
                if keys <= each.keys():
                    return kind
    keys_shown = ", ".join(str(key)[:40] for key in list(record)[:6])
    return f"JSON objects with the keys {keys_shown}" if record else "empty JSON objects"
