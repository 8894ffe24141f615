"""Names what an input of the wrong kind looks like, and what to do with it."""

from __future__ import annotations

import re

_EVENTS = "lifecycle events (turn them into spans with truespan translate)"
_TRACES = "which is already traces (try truespan show)"
_SEARCH = "a list of search results (fetch each trace by its id)"

# By the start of an input that holds no JSON object.
_BY_TEXT = {
    r"\s*<": "an HTML page or XML",
    r"truespan-journal \d": "a truespan journal (give its directory to truespan recover or truespan running)",
    r"(?s)(?:\0...)?\n.{1,4}[\n\x12].*[\0-\x06\x0e-\x19]": "binary protobuf (export JSON instead)",
    r"(?s).*[\0-\x06\x0e-\x19]": "binary data (of compressed files, only gzip is read)",
    r"\s*\[?\{'": "Python's repr of dicts (write each with json.dumps, not print)",
    r"\s*\[?\{\s*\w+:": "JavaScript's console.log of objects (use JSON.stringify)",
    r"\s*(?:\[\s*)?\{": "damaged or cut-off JSON",
    r"\w[^\n,]*,\S.*\n.*,": "a CSV table",
}
# By keys that one of its JSON objects has.
_BY_KEYS = (
    ({"resourceSpans"}, f"OTLP JSON, {_TRACES}"),
    ({"batches"}, f"Tempo's JSON, {_TRACES}"),
    ({"traceID", "spans"}, f"Jaeger's JSON, {_TRACES}"),
    ({"htmlPath"}, _SEARCH),
    ({"traces"}, _SEARCH),
    ({"traceId", "startTime", "type"}, f"Langfuse's JSON, {_TRACES}"),
    ({"span_id"}, f"a list of spans, {_TRACES}"),
    ({"resourceLogs"}, "OTLP logs"),
    ({"resourceMetrics"}, "OTLP metrics"),
    ({"traceId", "id"}, "Zipkin's JSON (a Collector's zipkin receiver and file exporter make it OTLP JSON)"),
    ({"run_type"}, "runs exported from LangSmith (record the run with truespan.configure(output=FILE))"),
    ({"choices"}, "a model's chat completions"),
    ({"ops"}, "LangChain's astream_log (record astream_events instead)"),
    ({"event", "data"}, _EVENTS),
    ({"event", "truespan"}, _EVENTS),
    ({"type", "runId"}, _EVENTS),
    ({"kind", "run"}, _EVENTS),
    ({"messages"}, "a conversation or a graph's state (record astream_events instead)"),
    ({"level"}, "a JSON log"),
    ({"error"}, "an error reply"),
    ({"errors"}, "an error reply"),
)


def kind_of(text: str) -> str | None:
    return next((kind for pattern, kind in _BY_TEXT.items() if re.match(pattern, text)), None)


def kind_of_record(record: object) -> str | None:
    """Names a record by its keys, or by those of an object just inside it, since APIs wrap their results."""
    if not isinstance(record, dict):
        return None
    inner = [value[0] if isinstance(value, list) and value else value for value in record.values()]
    for each in (record, *inner):
        for keys, kind in _BY_KEYS if isinstance(each, dict) else ():
            if keys <= each.keys():
                return kind
    return None
