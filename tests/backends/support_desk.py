"""A support desk on the real OpenAI and Anthropic clients, with a mock of both providers on loopback.

The lead, on Claude, hands work to a retrieval graph and to an agent whose model is rate limited. It then asks
to pay a refund, pauses for approval, and answers. Run as a script, this prints what the providers billed.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USER, SESSION = "user-42", "ticket-7"
QUESTION = "My anvil arrived cracked. Can I have my money back?"
ANSWER = "Yes. I have refunded 80 dollars for order A17."
INSTRUCTIONS = "You lead the support desk."
POLICIES = ["Damaged goods are refunded in full.", "Rockets cannot be returned."]
QUERY, FINDING = "refund for damaged goods", "The policy allows a full refund."
RATE_LIMIT = "Rate limit reached for gpt-4.1"
CLAUDE, GPT, LIMITED = "claude-sonnet-4-5", "gpt-4.1-mini", "gpt-4.1"


def tool_use(call_id, name, **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


LEAD_REPLIES = [
    tool_use("call_1", "task", subagent_type="policy", description="Is a cracked anvil refundable?"),
    tool_use("call_2", "task", subagent_type="billing", description="What was paid for order A17?"),
    tool_use("call_3", "refund", order="A17", dollars=80),
    {"type": "text", "text": ANSWER},
]


def claude_reply(request):
    turn = sum(message["role"] == "assistant" for message in request["messages"])
    block = LEAD_REPLIES[turn]
    return {
        "id": f"msg_{turn}",
        "type": "message",
        "role": "assistant",
        "model": CLAUDE,
        "content": [block],
        "stop_reason": "tool_use" if block["type"] == "tool_use" else "end_turn",
        "usage": {"input_tokens": 1000 + turn, "output_tokens": 100 + turn},
    }


def gpt_reply(request):
    text = QUERY if "search query" in request["messages"][0]["content"] else FINDING
    return {
        "id": f"chatcmpl-{len(text)}",
        "model": GPT,
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}],
        "usage": {"prompt_tokens": 50, "completion_tokens": 7, "total_tokens": 57},
    }


class Providers(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request["model"] == LIMITED:
            status, reply = 429, {"error": {"message": RATE_LIMIT, "code": "rate_limit_exceeded"}}
        else:
            status, reply = 200, (claude_reply if request["model"] == CLAUDE else gpt_reply)(request)
            self.server.billed.append(list(reply["usage"].values())[:2])
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def policy_graph(model):
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever
    from langgraph.graph import START, MessagesState, StateGraph

    class Handbook(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document(text, metadata={"page": page}) for page, text in enumerate(POLICIES, 1)]

    class State(MessagesState):
        query: str
        passages: list

    def rewrite(state):
        return {"query": model.invoke([("system", "Write a search query."), *state["messages"]]).text}

    def retrieve(state):
        return {"passages": [found.page_content for found in Handbook().invoke(state["query"])]}

    def answer(state):
        return {"messages": model.invoke([("system", " ".join(state["passages"])), *state["messages"]])}

    graph = StateGraph(State).add_sequence([rewrite, retrieve, answer]).add_edge(START, "rewrite")
    return graph.compile(name="policy")


def team(url):
    from deepagents import create_deep_agent
    from langchain.agents.middleware import wrap_tool_call
    from langchain_anthropic import ChatAnthropic
    from langchain_core.messages import ToolMessage
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from openai import RateLimitError

    def refund(order: str, dollars: int) -> str:
        """Pay a refund."""
        return f"Refunded {dollars} dollars for {order}."

    @wrap_tool_call
    def carry_on(request, handler):
        try:
            return handler(request)
        except RateLimitError:
            return ToolMessage("That agent is busy.", tool_call_id=request.tool_call["id"])

    client = {"base_url": url, "api_key": "none", "max_retries": 0}
    policy = policy_graph(ChatOpenAI(model=GPT, temperature=0.2, **client))
    billing = {"system_prompt": "You look up payments.", "model": ChatOpenAI(model=LIMITED, **client)}
    return create_deep_agent(
        ChatAnthropic(model=CLAUDE, max_tokens=1024, **client),
        [refund],
        name="lead",
        system_prompt=INSTRUCTIONS,
        subagents=[
            {"name": "policy", "description": "Reads the handbook.", "runnable": policy},
            {"name": "billing", "description": "Knows payments.", **billing},
        ],
        middleware=[carry_on],
        interrupt_on={"refund": True},
        checkpointer=InMemorySaver(),
    )


def serve_customer():
    """Returns the input and output tokens of each call that a provider answered."""
    from langgraph.types import Command

    with ThreadingHTTPServer(("127.0.0.1", 0), Providers) as server:
        server.billed = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        lead = team(f"http://127.0.0.1:{server.server_port}")
        config = {"configurable": {"thread_id": SESSION}, "metadata": {"user_id": USER}, "tags": ["refunds"]}
        assert "__interrupt__" in lead.invoke({"messages": [("user", QUESTION)]}, config)
        resumed = lead.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
        assert resumed["messages"][-1].text == ANSWER
        server.shutdown()
        return server.billed


if __name__ == "__main__":
    import truespan

    truespan.configure("support-desk", capture_content=True)
    print(json.dumps(serve_customer()))
