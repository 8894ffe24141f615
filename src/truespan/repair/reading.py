"""How another library's live span says that it ended.

By its status and evidence; else by a cancellation that is in flight as it ends and was not when it started.
"""

from __future__ import annotations

import sys

from opentelemetry.sdk.trace import ReadableSpan

from ..conventions.control_flow import outcome_of_exception, verdict_of_exception
from ..conventions.dialects import role_of, traceloop
from ..conventions.evidence import verdict_of_span, verdict_without_evidence
from ..conventions.recognition import Identity, identity_of
from ..conventions.span_record import SpanRecord, to_record
from ..conventions.verdicts import stated_verdict
from ..core.outcomes import Kind, Outcome, Verdict, inherited


def own_verdict(
    span: SpanRecord, identity: Identity, parent: ReadableSpan | None, earlier: BaseException | None
) -> Verdict:
    """`parent` is the open span above, and `earlier` the exception that was in flight at the start."""
    verdict = None
    if identity.may_be_cut_off and parent is not None and traceloop.states_error(above := to_record(parent)):
        verdict = inherited(stated_verdict(above))
    return verdict or _shown_verdict(span, identity, earlier) or verdict_without_evidence(span, identity.role)


def late_verdict(span: ReadableSpan) -> Verdict:
    """For the owner's end of a span that was force-ended, which may be a plain one."""
    record = to_record(span)
    role = role_of(record.attributes, record.scope, record.name) or Kind.PLUMBING
    return _shown_verdict(record, identity_of(record, role), None) or stated_verdict(record)


def _shown_verdict(span: SpanRecord, identity: Identity, earlier: BaseException | None) -> Verdict | None:
    if (verdict := verdict_of_span(span, identity.role)) is not None:
        return verdict
    passing = sys.exc_info()[1]
    if passing is not None and passing is not earlier and identity.may_be_cancelled:
        is_group = hasattr(passing, "exceptions") and not isinstance(passing, Exception)
        if is_group or outcome_of_exception(passing) is not Outcome.ERROR:
            return verdict_of_exception(passing)
    return None
