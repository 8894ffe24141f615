"""The scenarios, and what is true of each in every framework.

The cast: `lead` is the run, `researcher` and `writer` are its specialists, `lookup` and `send` are tools,
`ask` is the tool that runs `researcher`, and `hand_off` passes control to `writer`. `nobody` does not exist.

A step is "agent NAME", "tool NAME", or "model" for the model calls that did not succeed. A list is several
steps of that name, in the order of their starts. A step that is not named must not fail.
"""

from typing import NamedTuple

from .cast import DOWN, NOT_FOUND, OVERLOADED


class Step(NamedTuple):
    # Any of these is true.
    outcomes: tuple[str, ...]
    # A part of the reason.
    reason: str = ""
    error_type: str = ""
    # The framework may never start it.
    optional: bool = False

    @property
    def failed(self):
        return self.outcomes[0] in ("error", "cancelled")


class Expected(NamedTuple):
    steps: dict
    # The specialists that the notice names.
    notice: tuple[str, ...] = ()
    # Whether an exception leaves the run; None where frameworks differ.
    raises: bool | None = False


def error(reason="", error_type=""):
    return Step(("error",), reason, error_type)


def maybe(step):
    return step._replace(optional=True)


OK = Step(("success",))
PAUSED = Step(("interrupted",))
CANCELLED = Step(("cancelled",))
FAILED = Step(("error", "cancelled"))
NOT_FAILED = Step(("interrupted", "success"))
NO_SUCCESS = Step(("error", "cancelled", "unknown"))
ANY_ENDING = Step(("success", "error"))
OUT_OF_BUDGET = error(error_type="budget_exhausted")
UNUSABLE = error(error_type="unusable_reply")

LEAD, RESEARCHER, WRITER, NOBODY = "agent lead", "agent researcher", "agent writer", "agent nobody"
LOOKUP, SEND, ASK, HAND_OFF, MODEL = "tool lookup", "tool send", "tool ask", "tool hand_off", "model"
_RESEARCHER, _WRITER = ("researcher",), ("writer",)

SCENARIOS = {
    # Healthy endings
    "answers": Expected({LEAD: OK, LOOKUP: OK}),
    "result_mentions_errors": Expected({LEAD: OK, LOOKUP: OK}),
    "structured_answer": Expected({LEAD: OK}),
    "reply_cut_off_with_text": Expected({LEAD: OK}),
    "fallback_model_answers": Expected({LEAD: OK, MODEL: maybe(error(OVERLOADED))}),
    "delegation": Expected({LEAD: OK, ASK: OK, RESEARCHER: OK}),
    "hand_off": Expected({LEAD: OK, HAND_OFF: maybe(OK), WRITER: OK}),
    "workflow": Expected({RESEARCHER: OK, WRITER: OK}),
    # Tools and models that fail. `lookup` raises ConnectionError(DOWN), or returns NOT_FOUND as a failure.
    "tool_raises": Expected({LEAD: error(DOWN), LOOKUP: error(DOWN)}, raises=True),
    "tool_error_goes_to_model": Expected({LEAD: OK, LOOKUP: error(DOWN)}),
    "tool_returns_failure": Expected({LEAD: OK, LOOKUP: error(NOT_FOUND)}),
    "invalid_arguments": Expected({LEAD: OK, LOOKUP: error()}),
    "unknown_tool": Expected({LEAD: OK, "tool nobody": error()}),
    "mcp_is_error": Expected({LEAD: OK, LOOKUP: error(NOT_FOUND)}),
    "model_raises": Expected({LEAD: error(OVERLOADED), MODEL: error(OVERLOADED)}, raises=True),
    "model_blocked": Expected({LEAD: error(), MODEL: UNUSABLE}, raises=None),
    "budget_exhausted": Expected({LEAD: error()}, raises=None),
    # Delegations. The researcher's model raises OVERLOADED, or it hangs in `lookup`.
    "sub_agent_fails": Expected(
        {LEAD: OK, ASK: error(), RESEARCHER: error(OVERLOADED), MODEL: error(OVERLOADED)}, _RESEARCHER
    ),
    "sub_agent_out_of_budget": Expected({LEAD: OK, ASK: error(), RESEARCHER: error()}, _RESEARCHER),
    "sub_agent_blocked": Expected(
        {LEAD: OK, ASK: error(), RESEARCHER: error(), MODEL: UNUSABLE}, _RESEARCHER
    ),
    "sub_agent_times_out": Expected(
        {LEAD: OK, ASK: FAILED, RESEARCHER: CANCELLED, LOOKUP: CANCELLED}, _RESEARCHER
    ),
    "run_times_out_in_delegation": Expected(
        {LEAD: CANCELLED, ASK: CANCELLED, RESEARCHER: CANCELLED, LOOKUP: CANCELLED}, _RESEARCHER, raises=True
    ),
    # `send` raises DOWN while the researcher hangs.
    "sibling_fails_in_delegation": Expected(
        {LEAD: error(DOWN), SEND: error(DOWN), ASK: FAILED, RESEARCHER: FAILED, LOOKUP: FAILED},
        _RESEARCHER,
        raises=True,
    ),
    "hand_off_target_fails": Expected(
        {
            LEAD: Step(("error", "success")),
            HAND_OFF: maybe(OK),
            WRITER: error(OVERLOADED),
            MODEL: error(OVERLOADED),
        },
        _WRITER,
        raises=None,
    ),
    "hand_off_to_nobody": Expected(
        {LEAD: Step(("error", "success")), HAND_OFF: error(), NOBODY: maybe(error())},
        ("nobody",),
        raises=None,
    ),
    # In a workflow, graph or swarm that is named `team`, `writer` comes after `researcher`.
    "workflow_member_fails": Expected(
        {"agent team": maybe(error()), RESEARCHER: OK, WRITER: error(OVERLOADED), MODEL: error(OVERLOADED)},
        _WRITER,
        raises=None,
    ),
    # No failures of the run. `send` needs approval.
    "sub_agent_recovers": Expected({LEAD: OK, ASK: OK, RESEARCHER: OK, LOOKUP: [error(), OK]}),
    "sub_agent_is_asked_again": Expected(
        {LEAD: OK, ASK: [error(), OK], RESEARCHER: [error(OVERLOADED), OK], MODEL: error(OVERLOADED)}
    ),
    "pause": Expected({LEAD: PAUSED, SEND: maybe(PAUSED)}),
    "pause_and_resume": Expected({LEAD: [PAUSED, OK], SEND: [maybe(PAUSED), OK]}),
    "approval_rejected": Expected(
        {LEAD: [PAUSED, OK], SEND: [maybe(PAUSED), error(error_type="approval_rejected")]}
    ),
    # The researcher fails, `send` pauses the run, and its resume answers.
    "failure_before_pause": Expected(
        {LEAD: [PAUSED, OK], ASK: error(), RESEARCHER: error(OVERLOADED), MODEL: error(OVERLOADED)},
        _RESEARCHER,
    ),
    "pause_in_sub_agent": Expected({LEAD: PAUSED, ASK: PAUSED, RESEARCHER: PAUSED, SEND: maybe(PAUSED)}),
    "reader_leaves": Expected({LEAD: PAUSED, MODEL: maybe(PAUSED)}),
}


def _failed_call(tool, reason=""):
    return Expected({LEAD: OK, tool: error(reason)})


def _no_answer(**more):
    return Expected({LEAD: OK, ASK: NO_SUCCESS, RESEARCHER: NO_SUCCESS, **more}, _RESEARCHER)


_REMOTE_FAILS = Expected({LEAD: OK, ASK: maybe(ANY_ENDING), RESEARCHER: error()}, _RESEARCHER)

# Each framework plays each of these rows, or its `LACKS` says why it has no such thing.
# By heading: each row's name, its words in the manual, and what is true of it.
CHECKLIST = {
    "A call fails off the usual path: one `error` tool step": {
        "call_refused": ("Refused by middleware, a hook or the framework", _failed_call(LOOKUP)),
        "call_unparsable": ("Cannot be parsed", _failed_call(LOOKUP)),
        "provider_tool_fails": ("Run by the provider", _failed_call("tool web_search")),
        "code_executor_fails": ("Run by a code executor", _failed_call("tool code")),
        "direct_call_fails": ("Called directly", Expected({LOOKUP: error(DOWN)}, raises=None)),
        "structured_answer_rejected": ("A structured answer is rejected", _failed_call("tool Summary")),
        "tool_server_down": (
            "A tool server cannot be reached or listed",
            Expected({LEAD: maybe(ANY_ENDING), "tool server": error()}, raises=None),
        ),
        "mcp_task_fails": ("An MCP task", _failed_call(LOOKUP)),
    },
    "An agent returns with no answer: never `success`, and nor is its tool": {
        "team_out_of_rounds": ("A team's limit on rounds", Expected({"agent team": error()}, raises=None)),
        "structured_answer_never_converts": ("A structured answer never converts", _no_answer()),
        "reply_absent": ("The reply is absent", _no_answer(model=maybe(NO_SUCCESS))),
        "reply_failed": ("The reply says that it failed", _no_answer(model=error())),
        "reply_flagged": ("The framework flags the reply", _no_answer(model=maybe(error()))),
        "sub_agent_cancelled": ("Cancelled while its lead goes on", _no_answer()),
    },
    "A remote agent fails: a failed delegation and the notice": {
        "remote_agent_fails": ("Through the framework's own A2A client", _REMOTE_FAILS),
        "remote_failure_listed": ("Learned from a list of tasks", _REMOTE_FAILS),
        "remote_refused_by_server": ("Refused by the server's SDK", _REMOTE_FAILS),
    },
    "Control flow: no error and no notice": {
        "sibling_stopped": ("A sibling is stopped on purpose", Expected({RESEARCHER: OK, WRITER: PAUSED})),
        "live_session_closed": ("A live session is closed", Expected({LEAD: NOT_FAILED})),
        "version_probe": ("A probe of a protocol's version", Expected({LEAD: OK, LOOKUP: OK})),
        "one_poll_fails": ("One poll fails", Expected({LEAD: OK, RESEARCHER: OK})),
        "forced_answer": ("An answer is forced at a limit", Expected({LEAD: OK})),
        "durable_replay": ("A durable engine evicts and replays", Expected({LEAD: OK, LOOKUP: OK})),
    },
    "The reason and the counts survive": {
        "node_times_out": ("A node's timeout", Expected({"agent team": ANY_ENDING}, raises=None)),
        "nested_result_exception": (
            "A nested result's exception",
            Expected({"agent team": error(DOWN)}, raises=None),
        ),
        "parent_ends_before_child": (
            "A parent ends just before its cancelled child",
            Expected({LEAD: OK, ASK: FAILED, RESEARCHER: CANCELLED, LOOKUP: CANCELLED}, _RESEARCHER),
        ),
    },
}
CHECKLIST_ROWS = {name: expected for rows in CHECKLIST.values() for name, (_, expected) in rows.items()}
SCENARIOS |= CHECKLIST_ROWS
