"""One realistic application, sent straight to Phoenix and to MLflow, as their own APIs show it."""

import json

import pytest

from ..support.processes import python
from . import support_desk as desk
from .programs import wait_for
from .servers import MLflow, Phoenix

pytestmark = [pytest.mark.backends, pytest.mark.timeout(600)]

SPANS = 22
CLAUDE, GPT, LIMITED = (f"chat {model}" for model in (desk.CLAUDE, desk.GPT, desk.LIMITED))
CLIENTS_OWN = "anthropic.messages.create"
FAILED = ["execute_tool task", "invoke_agent billing", LIMITED]
# Each answered call: the end of its prompt, and its reply or the id of the call that it asks for.
CALLS = [
    (desk.QUESTION, "call_1"),
    ("Is a cracked anvil refundable?", desk.QUERY),
    ("Is a cracked anvil refundable?", desk.FINDING),
    (desk.FINDING, "call_2"),
    ("That agent is busy.", "call_3"),
    ("Refunded 80 dollars for A17.", desk.ANSWER),
]


def run_desk(endpoint, headers=""):
    """Returns the input and the output tokens that the providers billed."""
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_HEADERS": headers}
    billed = json.loads(python(desk.__file__, env=env, check=0, timeout=300).stdout)
    assert len(billed) == len(CALLS)
    return [sum(tokens) for tokens in zip(*billed, strict=True)]


def named(spans, *names):
    return [span["attributes"] for span in spans if span["name"] in names]


class TestPhoenix:
    @pytest.fixture(scope="class")
    @classmethod
    def phoenix(cls, module_servers):
        return module_servers.start(Phoenix)

    @pytest.fixture(scope="class")
    @classmethod
    def billed(cls, phoenix):
        return run_desk(phoenix.url)

    @pytest.fixture(scope="class")
    @classmethod
    def spans(cls, phoenix, billed):
        spans = wait_for(phoenix.spans, lambda spans: len(spans) >= SPANS)
        return sorted(spans, key=lambda span: span["start_time"])

    def test_the_paused_run_has_the_question_and_its_resume_has_the_answer(self, spans):
        paused, resumed = named(spans, "invoke_agent lead")
        assert (paused["input.value"], paused.get("output.value")) == (desk.QUESTION, None)
        assert "approve" in resumed["input.value"] and resumed["output.value"] == desk.ANSWER

    def test_each_model_call_has_its_messages(self, spans):
        def last_input(call):
            last = sum(key.startswith("llm.input_messages.") and key.endswith(".role") for key in call) - 1
            return call[f"llm.input_messages.{last}.message.content"]

        def reply(call):
            message = "llm.output_messages.0.message"
            return call.get(f"{message}.content") or call[f"{message}.tool_calls.0.tool_call.id"]

        assert [(last_input(call), reply(call)) for call in named(spans, CLAUDE, GPT)] == CALLS
        assert last_input(*named(spans, LIMITED)) == "What was paid for order A17?"
        for call in named(spans, CLAUDE):
            assert call["llm.input_messages.0.message.content"].startswith(desk.INSTRUCTIONS)

    def test_every_step_has_the_user_and_the_session(self, spans):
        steps = [span["attributes"] for span in spans if span["name"] != CLIENTS_OWN]
        assert {(step["user.id"], step["session.id"]) for step in steps} == {(desk.USER, desk.SESSION)}

    def test_the_session_has_both_traces_and_each_token_once(self, phoenix, spans, billed):
        traces, tokens = phoenix.session(desk.SESSION)
        assert (traces, tokens) == (2, billed)

    def test_a_client_that_traces_itself_is_a_second_model_span_and_alone_has_the_tokens(self, spans):
        models = [span for span in spans if span["span_kind"] == "LLM"]
        has_tokens = {(span["name"], "llm.token_count.total" in span["attributes"]) for span in models}
        assert has_tokens == {(CLAUDE, False), (CLIENTS_OWN, True), (GPT, True), (LIMITED, False)}

    def test_only_the_failed_hand_off_is_an_error(self, spans):
        errors = [span for span in spans if span["status_code"] == "ERROR"]
        assert [span["name"] for span in errors] == FAILED
        assert all(desk.RATE_LIMIT in span["status_message"] for span in errors)

    def test_the_retrieval_is_under_its_node_with_its_documents(self, spans):
        (retrieval,) = (span for span in spans if span["span_kind"] == "RETRIEVER")
        (node,) = (span for span in spans if span["context"]["span_id"] == retrieval["parent_id"])
        shown = retrieval["attributes"]
        assert (node["name"], shown["input.value"]) == ("node retrieve", desk.QUERY)
        assert [shown[f"retrieval.documents.{index}.document.content"] for index in (0, 1)] == desk.POLICIES
        assert shown["retrieval.documents.1.document.metadata.page"] == 2

    def test_a_node_and_a_tool_have_an_input_and_an_output(self, spans):
        node, tool = named(spans, "node rewrite", "execute_tool refund")
        assert "cracked anvil" in node["input.value"] and desk.QUERY in node["output.value"]
        assert json.loads(tool["input.value"]) == {"order": "A17", "dollars": 80}
        assert tool["output.value"] == "Refunded 80 dollars for A17."


class TestMLflow:
    @pytest.fixture(scope="class")
    @classmethod
    def mlflow(cls, module_servers):
        return module_servers.start(MLflow)

    @pytest.fixture(scope="class")
    @classmethod
    def billed(cls, mlflow):
        return run_desk(mlflow.url, mlflow.HEADERS)

    @pytest.fixture(scope="class")
    @classmethod
    def traces(cls, mlflow, billed):
        return wait_for(mlflow.traces, lambda traces: sum(len(trace["spans"]) for trace in traces) >= SPANS)

    @pytest.fixture(scope="class")
    @classmethod
    def spans(cls, traces):
        spans = [span for trace in traces for span in trace["spans"]]
        return sorted(spans, key=lambda span: int(span["start_time_unix_nano"]))

    def test_the_paused_run_has_the_question_and_its_resume_has_the_answer(self, traces):
        paused, resumed = traces
        assert desk.QUESTION in paused["request_preview"] and "response_preview" not in paused
        assert "approve" in resumed["request_preview"] and desk.ANSWER in resumed["response_preview"]

    def test_each_model_call_has_its_messages(self, spans):
        def last(messages):
            part = messages[-1]["parts"][-1]
            return part.get("content") or part.get("response") or part["id"]

        calls = named(spans, CLAUDE, GPT)
        assert [
            (last(call["mlflow.spanInputs"]), last(call["mlflow.spanOutputs"])) for call in calls
        ] == CALLS
        assert last(named(spans, LIMITED)[0]["mlflow.spanInputs"]) == "What was paid for order A17?"

    def test_each_trace_has_the_user_and_the_session(self, traces):
        metadata = [trace["trace_metadata"] for trace in traces]
        whose = [(each["mlflow.trace.user"], each["mlflow.trace.session"]) for each in metadata]
        assert whose == [(desk.USER, desk.SESSION)] * 2

    def test_the_traces_have_each_token_once(self, traces, billed):
        usage = [json.loads(trace["trace_metadata"]["mlflow.trace.tokenUsage"]) for trace in traces]
        assert [sum(each[key] for each in usage) for key in ("input_tokens", "output_tokens")] == billed

    def test_a_client_that_traces_itself_is_a_second_model_span_and_alone_has_the_tokens(self, spans):
        models = [span for span in spans if span["attributes"].get("mlflow.spanType") == "CHAT_MODEL"]
        has_tokens = {(span["name"], "mlflow.chat.tokenUsage" in span["attributes"]) for span in models}
        assert has_tokens == {(CLAUDE, False), (CLIENTS_OWN, True), (GPT, True), (LIMITED, False)}

    def test_only_the_failed_hand_off_is_an_error(self, traces, spans):
        errors = [span for span in spans if span["status"].get("code") == "STATUS_CODE_ERROR"]
        assert [span["name"] for span in errors] == FAILED
        assert all(desk.RATE_LIMIT in span["status"]["message"] for span in errors)
        assert [trace["state"] for trace in traces] == ["OK", "OK"]

    def test_a_retrieval_has_its_query_and_its_documents(self, spans):
        (retrieval,) = named(spans, "retrieval Handbook")
        assert retrieval["mlflow.spanInputs"] == desk.QUERY
        assert retrieval["mlflow.spanOutputs"].splitlines() == desk.POLICIES
