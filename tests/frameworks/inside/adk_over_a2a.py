"""Runs in ADK's environment: a `RemoteA2aAgent` and the task that it sends are one delegation."""

import asyncio
import logging

import httpx
from a2a.client import ClientConfig, ClientFactory
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from opentelemetry import trace

import truespan
import truespan.a2a
from truespan.core import guard

from ...support.traces import Traces
from ..cast import DOWN, OVERLOADED
from ..plays import _a2a_server, _servers, adk

# What the server does, the delegation's outcome, and who is in the notice.
ENDINGS = [
    ("complete", "success", []),
    ("message", "success", []),
    ("fail", "error", ["finder"]),
    ("reject", "error", ["finder"]),
    ("cancel", "cancelled", ["finder"]),
    ("raise", "error", ["finder"]),
    ("nothing", "unknown", ["finder"]),
    ("writer_fails complete", "success", ["writer"]),
]


async def play(shape, orders, streaming, url):
    async with httpx.AsyncClient(timeout=120, trust_env=False) as http:
        factory = ClientFactory(ClientConfig(streaming=streaming, httpx_client=http))
        remote = RemoteA2aAgent("finder", _a2a_server.card(url), a2a_client_factory=factory)
        if shape == "tool":
            root = adk.lead_of(remote, adk.calls("finder", request=orders), adk.says())
        elif shape == "transfer":
            root = adk.agent("lead", adk.transfers("finder"), sub_agents=[remote])
        with truespan.watch() as turn:
            await adk.Session(remote if shape == "root" else root).ask(adk.types.Part(text=orders))
    return turn


def main():
    logging.disable()
    guard.strict = errors = []
    _servers.cast.set_up = "configure"
    server = _servers.Server("_a2a_server", SEND_REPORTS="1")
    traces = Traces(truespan.DelegationSpanProcessor)
    trace.set_tracer_provider(traces.provider)
    truespan.instrument()
    cases = [(shape, *ending) for shape in ("tool", "transfer") for ending in ENDINGS]
    cases += [("transfer", "ask", "interrupted", []), ("root", "fail", "error", ["researcher"])]
    for shape, orders, outcome, notice in cases:
        for streaming in (False, True):
            traces.exporter.clear()
            turn = asyncio.run(play(shape, orders, streaming, server.url))
            case = f"{shape}, {orders}, {streaming}\n{turn}"
            (span,) = (each for each in traces.spans if each.attributes.get("truespan.kind") == "delegation")
            (run,) = (each for each in traces.spans if each.attributes.get("truespan.kind") == "run")
            named = []
            text = turn.annotate("", wording=lambda row, named=named: named.append(row.name))
            assert (span.attributes["truespan.outcome"], named) == (outcome, notice), case
            failed = len(notice) * (outcome != "unknown")
            assert run.attributes.get("truespan.failed_delegations", 0) == failed, case
            assert span.attributes["server.address"] == "127.0.0.1", case
            assert {"fail": DOWN, "writer_fails complete": OVERLOADED}.get(orders, "") in text, case
    assert not errors, errors


if __name__ == "__main__":
    main()
