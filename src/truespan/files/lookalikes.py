"""Names what an input of the wrong kind looks like, and what to do with it."""

from __future__ import annotations

import re

_ARCHIVE = "a tar or zip archive (unpack it first)"
_PAGE = "an HTML page or XML"
_EVENTS = "lifecycle events (turn them into spans with truespan translate)"
_TRACES = "which is already traces (try truespan show)"
_SEARCH = "a list of search results (fetch each trace by its id)"

# These are refused before any line is read, since they can hold lines of JSON.
MAY_QUOTE_JSON = (_ARCHIVE, _PAGE)

# A pattern that the input's text begins with, or keys that one of its JSON objects has.
_KINDS: tuple[tuple[str | set[str], str], ...] = (
    (r"PK\x03\x04|(?s:.{257})ustar *\0", _ARCHIVE),
    (r"\s*<(?i:!doctype|html|head|body|\?xml)", _PAGE),
    (
        r"truespan-journal \d",
        "a truespan journal (give its directory to truespan recover or truespan running)",
    ),
    (r"%PDF-", "a PDF"),
    (r"(?s)(?:\0...)?\n.{1,4}[\n\x12].*[\0-\x06\x0e-\x19]", "binary protobuf (export JSON instead)"),
    (r"(?s).*[\0-\x06\x0e-\x19]", "binary data (of compressed files, only gzip is read)"),
    (r"\s*\[?\{'", "Python's repr of dicts (write each with json.dumps, not print)"),
    (r"\s*\[?\{\s*\w+:", "JavaScript's console.log of objects (use JSON.stringify)"),
    (r"\s*(?:\[\s*)?\{", "damaged or cut-off JSON"),
    (r'\s*\[\s*(?:[\["]|-?[\d.]+\s*[,\]])', "a JSON array that holds no objects"),
    (r"\s*\[?(?:\d{4}-\d\d-\d\d|INFO|DEBUG|WARN|ERROR)", "a log"),
    (r"[^\n,;\t]*[,;\t]\S.*\n.*[,;\t]", "a CSV table"),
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
    return next((kind for sign, kind in _KINDS if isinstance(sign, str) and re.match(sign, text)), None)


def kind_of_record(record: object) -> str | None:
    """By its keys, or else by those of an object just inside it, since APIs wrap what they return."""
    if not isinstance(record, dict):
        return None
    inner = [value[0] if isinstance(value, list) and value else value for value in record.values()]
    for each in (record, *inner):
        for sign, kind in _KINDS if isinstance(each, dict) else ():
            if isinstance(sign, set) and sign <= each.keys():
                return kind
    return None
