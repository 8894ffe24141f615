"""How another library's span says that it ended.

By its status and evidence; else by a cancellation that is in flight as it ends and was not when it started.
"""

from __future__ import annotations

import sys
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from ..conventions.control_flow import outcome_of_exception, verdict_of_exception
from ..conventions.dialects import Role, dialect_of, role_of
from ..conventions.evidence import verdict_of_span, verdict_without_evidence
from ..conventions.span_record import SpanRecord, statement_of
from ..conventions.verdicts import stated_verdict, verdict_of_cut_off
from ..core.outcomes import Outcome, Verdict


def own_verdict(span: SpanRecord, role: Role | None, parent: Any, earlier: BaseException | None) -> Verdict:
    """`parent` is the open span above, and `earlier` the exception that was in flight at the start."""
    may_be_cut_off = parent is not None and dialect_of(span.scope).cuts_children
    if may_be_cut_off and (cut_off := verdict_of_cut_off(span, statement_of(parent))):
        return cut_off
    return _shown_verdict(span, role, earlier) or verdict_without_evidence(span, role)


def late_verdict(span: ReadableSpan) -> Verdict:
    """For the owner's end of a span that was force-ended, which may be a plain one."""
    record = statement_of(span)
    role = role_of(record.attributes, record.scope, record.name)
    return _shown_verdict(record, role, None) or stated_verdict(record)


def _shown_verdict(span: SpanRecord, role: Role | None, earlier: BaseException | None) -> Verdict | None:
    if (verdict := verdict_of_span(span, role)) is not None:
        return verdict
    passing, dialect = sys.exc_info()[1], dialect_of(span.scope)
    if passing is not None and passing is not earlier and (span.status != "OK" or dialect.ok_when_cancelled):
        is_group = hasattr(passing, "exceptions") and not isinstance(passing, Exception)
        if is_group or outcome_of_exception(passing) is not Outcome.ERROR:
            return verdict_of_exception(passing)
    return None
