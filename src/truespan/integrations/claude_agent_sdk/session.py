"""Reads the frames of one Claude Code session into steps, live or from a recording.

| Step       | Starts at                       | Ends at                                                     |
|------------|---------------------------------|-------------------------------------------------------------|
| run        | a prompt, or its first frame    | the first `result` with no sub-agent left in the background |
| model call | its agent's frame before it     | the last `assistant` frame with its message's id            |
| tool       | a `tool_use` block              | its `tool_result` block                                     |
| delegation | `task_started`                  | `task_notification`, or the result of its tool              |

A reply's frames have the usage of its stream's start, and a sub-agent's last reply has no frame. So the run
carries the tokens, from its `result`.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from ...kit import (
    INTERRUPTED,
    SUCCESS,
    UNKNOWN,
    Kind,
    Reply,
    Source,
    Step,
    Verdict,
    attr,
    cancelled,
    error_types,
    failure,
    pauses,
)
from . import verdicts
from .verdicts import Frame, text_of

RUN_NAME = "claude"
_DELEGATING_TOOLS = ("Agent", "Task")
_DEFAULT_SUB_AGENT = "general-purpose"
# How older versions report a sub-agent that is `completed` with no answer.
_API_ERROR, _NO_OUTPUT = "API Error: ", "(Subagent completed but returned no output.)"
# The input of the conventions includes what was cached.
_TOKENS = {
    attr.INPUT_TOKENS: ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"),
    attr.OUTPUT_TOKENS: ("outputTokens",),
    attr.CACHE_READ_TOKENS: ("cacheReadInputTokens",),
    attr.CACHE_WRITE_TOKENS: ("cacheCreationInputTokens",),
}


@dataclass(slots=True)
class _Agent:
    step: Step
    # When it last got what it waited for, and so called its model.
    asked_ns: int
    # The model call whose blocks are arriving, and what they have said.
    call: tuple[Step, Reply] | None = None
    was_told_to_stop: bool = False

    def end_call(self, stop_reason: str | None = None) -> None:
        call, self.call = self.call, None
        if call is not None:
            step, reply = call
            reply.finish_reason = stop_reason or reply.finish_reason
            step.replied(reply)


class Session:
    def __init__(self, source: Source, name: str = RUN_NAME, *, counts_tokens: bool = True) -> None:
        self._source, self._name, self._counts_tokens = source, name, counts_tokens
        self._lead: _Agent | None = None
        # By the id of the call that started each, and by its task's id.
        self._agents: dict[str, _Agent] = {}
        self._tools: dict[str, Step] = {}
        # Older versions can start a nested task before the frame of the call that asks for it.
        self._early_tasks: dict[str, Frame] = {}
        self._model = "unknown"
        self._failed_servers: set[str] = set()
        # Of the whole session, and of the open run.
        self._tokens: Counter[str] = Counter()
        self._run_tokens: Counter[str] = Counter()

    def step_for(self, call_id: object = None) -> Step | None:
        """The open tool with this id, or else the open run."""
        return self._tools.get(str(call_id)) or (None if self._lead is None else self._lead.step)

    def prompted(self, prompt: object, resumes: str | None = None) -> None:
        """Start a run, unless one is still at work. `resumes` is the id of the session that it continues."""
        if self._lead is not None and self._lead.step.expected is not None:
            self._end_run(None)
        if self._lead is None:
            pause = pauses.resume((RUN_NAME, resumes))
            step = self._source.start(None, self._name, input=prompt, links=pause.links if pause else ())
            step.is_loop = True
            if pause is not None:
                pause.carry_into(step)
            self._lead = _Agent(step, self._source.now())

    def read(self, frame: Frame) -> None:
        kind = frame.get("subtype") if frame.get("type") == "system" else frame.get("type")
        if kind == "init":
            self._turn_started(frame)
        elif kind == "assistant":
            self._replied(frame)
        elif kind == "user":
            self._tools_returned(frame)
        elif kind == "task_started" and frame.get("task_type", "local_agent").endswith("_agent"):
            if frame.get("tool_use_id") in self._tools or "parent_task_id" in frame:
                self._task_started(frame)
            else:
                self._early_tasks[frame["task_id"]] = frame
        elif kind == "task_updated":
            self._task_updated(frame)
        elif kind == "task_notification":
            self._task_ended(frame)
        elif kind == "result":
            self._turn_ended(frame)

    def close(self, verdict: Verdict) -> None:
        """No more frames will come. A run that has answered keeps its outcome, unless this is a failure."""
        has_answered = self._lead is not None and self._lead.step.expected is not None
        for agent in self._agents.values():
            agent.end_call()
        if verdict.failed or (verdict is INTERRUPTED and not has_answered):
            self._end_run(verdict)
        left = (
            cancelled("the session was closed before it had finished") if verdict is INTERRUPTED else verdict
        )
        _end_all([*self._tools.values(), *(agent.step for agent in self._agents.values())], left)
        self._end_run(None if has_answered else verdict)

    def _run(self) -> _Agent:
        """The run, which goes on if it had only waited for its sub-agents."""
        if self._lead is None:
            self.prompted(None)
        assert self._lead is not None
        self._lead.step.expect(None)
        return self._lead

    def _agent_of(self, frame: Frame) -> _Agent | None:
        """The agent whose frame this is, unless it has ended."""
        call_id = frame.get("parent_tool_use_id")
        if call_id is None:
            return self._run() if frame["type"] == "assistant" else self._lead
        agent = self._task(frame.get("agent_id", "")) or self._agents.get(call_id)
        if agent is None and call_id in self._tools:
            agent = self._start_agent(call_id, frame)
        return agent if agent is not None and agent.step.verdict is None else None

    def _turn_started(self, init: Frame) -> None:
        lead = self._run()
        lead.asked_ns, self._model = self._source.now(), init.get("model") or self._model
        lead.step.describe({attr.CONVERSATION_ID: init.get("session_id")})
        for server in init.get("mcp_servers") or ():
            if server.get("status") == "failed" and server["name"] not in self._failed_servers:
                self._failed_servers.add(server["name"])
                verdict = failure("the tool server could not be reached", error_types.TOOL_ERROR)
                self._source.infer(Kind.TOOL, server["name"], lead.step).finish(verdict)

    def _replied(self, frame: Frame) -> None:
        agent, message = self._agent_of(frame), frame["message"]
        if agent is None or (message.get("model") == "<synthetic>" and not frame.get("error")):
            return
        if frame.get("error"):
            agent.end_call()
            return self._start_call(agent, self._model).finish(verdicts.of_failed_reply(frame))
        if agent.call is None or agent.call[1].attributes.get(attr.RESPONSE_ID) != message.get("id"):
            agent.end_call()
            agent.call = self._start_call(agent, message.get("model") or self._model), Reply()
        step, reply = agent.call
        reply.read({**message, "usage": None})
        step.expect(SUCCESS)
        agent.asked_ns = self._source.now()
        for block in message.get("content") or ():
            if block.get("type") == "text":
                reply.text += block["text"]
            elif "tool_use_id" in block:
                self._end_tool(agent, block, frame)
            elif str(block.get("type")).endswith("tool_use"):
                self._start_tool(agent, block)
                if block["type"] == "tool_use":
                    reply.finish_reason = "tool_use"
                    reply.tool_calls = [*reply.tool_calls, (block["id"], block["name"], block.get("input"))]

    def _start_call(self, agent: _Agent, model: str) -> Step:
        attributes = {attr.PROVIDER: "anthropic"}
        return self._source.start(Kind.MODEL, model, agent.step, attributes, time_ns=agent.asked_ns)

    def _start_tool(self, agent: _Agent, block: Frame) -> None:
        call_id, name, arguments = block["id"], block["name"], block.get("input") or {}
        if call_id in self._tools:
            return
        tool = self._source.start(Kind.TOOL, name, agent.step, {attr.CALL_ID: call_id}, arguments)
        self._tools[call_id] = tool
        if name in _DELEGATING_TOOLS:
            tool.hands_to(arguments.get("subagent_type") or _DEFAULT_SUB_AGENT, attr.RETURN_TO_CALLER)
            tool.task = arguments.get("prompt")
            for task_id, early in list(self._early_tasks.items()):
                if early.get("tool_use_id") == call_id:
                    self._task(task_id)
        elif name == "TaskStop" and (stopped := self._agents.get(str(arguments.get("task_id")))):
            stopped.was_told_to_stop = True

    def _tools_returned(self, frame: Frame) -> None:
        agent, content = self._agent_of(frame), frame["message"].get("content")
        if agent is None:
            return
        agent.asked_ns = self._source.now()
        for block in content if isinstance(content, list) else ():
            if block.get("type") == "tool_result":
                self._end_tool(agent, block, frame)

    def _end_tool(self, caller: _Agent, block: Frame, frame: Frame) -> None:
        call_id = block["tool_use_id"]
        tool = self._tools.pop(call_id, None)
        verdict = verdicts.of_tool("unknown" if tool is None else tool.name, block, frame)
        if tool is None:  # it was asked for before a pause, or before the recording began
            if verdict.failed:
                self._source.infer(Kind.TOOL, "unknown", caller.step, {attr.CALL_ID: call_id}).finish(verdict)
            return
        if (agent := self._agents.get(call_id)) is not None and not block.get("is_error"):
            verdict = SUCCESS  # the sub-agent's outcome decides, and not the words of its report
            self._agent_returned(agent, block, frame.get("tool_use_result"))
        tool.set_output(text_of(block.get("content")))
        tool.finish(verdict)

    def _task(self, task_id: str) -> _Agent | None:
        if (early := self._early_tasks.pop(task_id, None)) is not None:
            self._task_started(early)
        return self._agents.get(task_id)

    def _task_started(self, frame: Frame) -> None:
        call_id = frame.get("tool_use_id") or frame["task_id"]
        agent = self._agents.get(call_id)
        if agent is None or agent.step.verdict is not None:
            agent = self._start_agent(call_id, frame)
        self._agents[frame["task_id"]] = agent

    def _start_agent(self, call_id: str, frame: Frame) -> _Agent:
        """The calls of a nested sub-agent have no frames, so its own sub-agents have no tool."""
        tool = self._tools.get(call_id)
        name = frame.get("subagent_type") or (tool and (tool.attribute(attr.TARGET) or tool.name))
        parent = tool or (self._agents.get(frame.get("parent_task_id", "")) or self._run()).step
        step = self._source.start(
            Kind.DELEGATION, name or _DEFAULT_SUB_AGENT, parent, input=frame.get("prompt")
        )
        step.is_loop = True
        agent = self._agents[call_id] = _Agent(step, self._source.now())
        return agent

    def _task_updated(self, frame: Frame) -> None:
        """Older versions give a failure's reason only here."""
        agent, error = self._task(frame["task_id"]), (frame.get("patch") or {}).get("error")
        if agent is not None and error:
            agent.end_call()
            agent.step.gave_up(agent.step.unanswered or failure(error))

    def _task_ended(self, frame: Frame) -> None:
        if (agent := self._task(frame["task_id"])) is None:
            return
        agent.end_call()
        step, status = agent.step, frame.get("status")
        if status in ("stopped", "killed"):
            return step.finish(
                INTERRUPTED if agent.was_told_to_stop else cancelled("the sub-agent was stopped")
            )
        if status == "failed":
            step.gave_up(step.unanswered or failure(frame.get("summary")))
        elif frame.get("turn_limit"):
            step.out_of_budget("the sub-agent reached its limit on turns")
        elif status != "completed":
            return step.finish(UNKNOWN)
        elif frame.get("report_message_uuids"):
            step.set_output(frame.get("summary"))
        step.expect(SUCCESS)
        if step.unanswered is not None or frame.get("tool_use_id") not in self._tools:
            step.settle()

    def _agent_returned(self, agent: _Agent, block: Frame, details: object) -> None:
        """Its tool has a result, which older versions make the only place for its report."""
        if isinstance(details, dict) and details.get("status") == "async_launched":
            return agent.step.settle()
        blocks = details.get("content") if isinstance(details, dict) else block.get("content")
        report = text_of(blocks[:1] if isinstance(blocks, list) else blocks)
        agent.end_call()
        if report.startswith(_API_ERROR):
            agent.step.gave_up(failure(report))
        agent.step.returned(None if report == _NO_OUTPUT else report)

    def _turn_ended(self, result: Frame) -> None:
        lead = self._run()
        run, verdict = lead.step, verdicts.of_turn(result)
        lead.end_call(result.get("stop_reason"))
        self._count_tokens(run, result)
        if (deferred := result.get("deferred_tool_use")) is not None:
            pauses.note(run, (RUN_NAME, result.get("session_id")), [deferred.get("name")])
        if verdict is not SUCCESS:
            return self._end_run(verdict)
        # Only the result is evidence: the last reply may have been a thought, or an earlier turn's.
        run.result = None
        structured = result.get("structured_output")
        run.set_output(result.get("result") if structured is None else structured)
        if result.get("terminal_reason") in ("hook_stopped", "stop_hook_prevented"):
            run.answered()
        _end_all([tool for tool in self._tools.values() if tool.parent is run], UNKNOWN)
        run.expect(SUCCESS)
        if not any(
            agent.step.verdict is None and agent.step.is_within(run) for agent in self._agents.values()
        ):
            self._end_run(None)

    def _count_tokens(self, run: Step, result: Frame) -> None:
        """`modelUsage` includes the sub-agents, and adds up over the session."""
        total = _tokens_in(result.get("modelUsage"))
        since = result.get("model_usage_since_last_result")
        self._run_tokens += total - self._tokens if since is None else _tokens_in(since)
        self._tokens = total
        if self._counts_tokens and self._run_tokens:
            run.describe({**self._run_tokens, attr.PROVIDER: "anthropic"})

    def _end_run(self, verdict: Verdict | None) -> None:
        """With no verdict, it ends as its last result said."""
        lead, self._lead = self._lead, None
        if lead is not None and verdict is None:
            lead.step.settle()
        elif lead is not None and verdict is not None:
            for agent in (lead, *self._agents.values()):
                agent.end_call()
            lead.step.expect(None)
            lead.step.finish(verdict)
        self._agents = {key: agent for key, agent in self._agents.items() if agent.step.verdict is None}
        self._tools = {key: tool for key, tool in self._tools.items() if tool.verdict is None}
        self._failed_servers, self._run_tokens = set(), Counter()


def _end_all(steps: list[Step], verdict: Verdict) -> None:
    for step in sorted(steps, key=lambda step: -step.depth):
        if step.verdict is None:
            step.finish_now(verdict)


def _tokens_in(by_model: object) -> Counter[str]:
    usages = by_model.values() if isinstance(by_model, dict) else ()
    return Counter(
        {key: sum(each.get(n) or 0 for each in usages for n in names) for key, names in _TOKENS.items()}
    )
