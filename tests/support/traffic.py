"""A seeded day of a support team's runs, written by the real tracker on a clock of its own."""

import random

from opentelemetry.context import Context

from truespan.core.outcomes import INTERRUPTED, SUCCESS, Kind, failure
from truespan.export.otlp_json import request_line
from truespan.runtime.tracker import Tracker

from .traces import Traces

HOUR = 3600 * 10**9
MIDNIGHT = 1_773_100_800 * 10**9  # 10 March 2026, UTC


class _Day:
    def __init__(self):
        self.random, self.now, self.traces = random.Random(7), MIDNIGHT, Traces()
        self.tracker = Tracker(self.traces.provider, lambda: self.now)

    def start(self, kind, name, parent, attributes=None):
        self.now += 2_000_000
        return self.tracker.start(kind, name, parent, attributes, context=Context())

    def call(self, kind, name, parent, seconds, *risks):
        """Each risk is a chance, a reason and an error type."""
        step = self.start(kind, name, parent)
        self.now += int(self.random.uniform(0.5, 1.5) * seconds * 1e9)
        failures = (failure(*rest) for chance, *rest in risks if self.random.random() < chance)
        step.finish(verdict := next(failures, SUCCESS))
        return verdict

    def think(self, agent):
        is_peak = 9 <= (self.now - MIDNIGHT) / HOUR < 11
        limit = f"Rate limit reached, retry in {self.random.randint(2, 40)} s"
        if self.call(Kind.MODEL, "large", agent, 1.2, (0.06 if is_peak else 0.004, limit, "429")).failed:
            return self.call(Kind.MODEL, "small", agent, 0.6, (0.2, "The server is overloaded", "529"))
        return SUCCESS

    def research(self, lead):
        tool = self.start(Kind.TOOL, "ask_researcher", lead)
        researcher = self.start(None, "researcher", tool)
        is_down = 14 <= (self.now - MIDNIGHT) / HOUR < 15.7
        outage = (0.85 if is_down else 0.01, "search.internal did not answer within 5 s", "TimeoutError")
        verdict = self.think(researcher)
        if not verdict.failed:
            verdict = self.call(Kind.TOOL, "web_search", researcher, 2, outage)
        if not verdict.failed:
            self.call(Kind.RETRIEVAL, "help_centre", researcher, 0.3, (0.02, "index is being rebuilt"))
            verdict = self.think(researcher)
        if not verdict.failed and self.random.random() < 0.04:
            verdict = failure("stopped after 25 steps with no answer", "budget_exhausted")
        researcher.finish(verdict)
        tool.finish(verdict)
        return verdict

    def converse(self, lead):
        if (verdict := self.think(lead)).failed:
            return verdict
        dice = self.random.random()
        if dice < 0.45:
            if self.research(lead).failed and self.random.random() < 0.4:
                self.think(lead)
                self.research(lead)
        elif dice < 0.85:
            missing = f"order A-{self.random.randint(10_000, 99_999)} not found"
            self.call(Kind.TOOL, "lookup_order", lead, 0.2, (0.1, missing, "tool_error"))
        elif dice < 0.95:
            risk = (0.2, "billing database unreachable", "ConnectionError")
            if (verdict := self.call(Kind.TOOL, "refund", lead, 0.8, risk)).failed:
                return verdict
        else:
            self.start(Kind.TOOL, "send_email", lead).finish(INTERRUPTED)
            return INTERRUPTED
        return self.think(lead)


def a_day(runs):
    """As a line of OTLP JSON. The model is rate-limited in the morning, and search is down after lunch."""
    day = _Day()
    for number in range(runs):
        day.now = MIDNIGHT + int(day.random.triangular(0, 23.9, 13) * HOUR)
        whose = {
            "user.id": f"user-{day.random.randint(100, 400)}",
            "gen_ai.conversation.id": f"chat-{number}",
        }
        lead = day.start(None, "support_lead", None, whose)
        lead.finish(day.converse(lead))
    return request_line(day.traces.spans)
