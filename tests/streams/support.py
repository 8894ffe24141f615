"""Records real runs as streams, and translates streams into memory."""

import json
from pathlib import Path

import truespan

from ..support.traces import Traces

FIXTURES = Path(__file__).with_name("fixtures")


def _dumps(event):
    from langchain_core.load import dumps

    return dumps(event)


def _model_dump(value):
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


SERIALISATIONS = {
    "dumps": _dumps,
    "default_str": lambda event: json.dumps(event, default=str),
    "default_repr": lambda event: json.dumps(event, default=repr),
    "model_dump": lambda event: json.dumps(event, default=_model_dump),
}


def recorded(function, tracer=None, **options):
    """Play a scenario's function through `astream_events`. Returns its stream in each serialisation."""
    from ..scenarios.playing import Run

    streams = {name: [] for name in (*SERIALISATIONS, "objects")}

    class Recording(Run):
        async def stream(self, graph, input, config=None):
            events = graph.astream_events(input, config, version="v2", **options)
            try:
                async for event in events:
                    streams["objects"].append(event)
                    for name, serialise in SERIALISATIONS.items():
                        streams[name].append(serialise(event))
                    yield event
            finally:
                await events.aclose()

    function(Recording("astream_events", tracer))
    return streams


def translated(events, problems=()):
    """The traces of a path or a list of events, which must give just these problems."""
    traces = Traces()
    assert truespan.translate(events, tracer_provider=traces.provider).problems == list(problems)
    return traces
