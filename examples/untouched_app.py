"""An agent with no tracing code. Run it as: opentelemetry-instrument python examples/untouched_app.py"""

from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException, tool


class ScriptedModel(FakeMessagesListChatModel):
    """Stands in for your model."""

    model: str = "scripted"

    def bind_tools(self, tools, **kwargs):
        return self


@tool
def lookup(customer: str) -> str:
    """Look a customer up."""
    raise ToolException(f"customer not found: {customer}")


lookup.handle_tool_error = True  # the model gets the error as text, and most traces show a success

call = {"name": "lookup", "args": {"customer": "Acme"}, "id": "call_1"}
model = ScriptedModel(responses=[AIMessage("", tool_calls=[call]), AIMessage("I could not find Acme.")])
agent = create_agent(model, [lookup], name="support")

if __name__ == "__main__":
    print(agent.invoke({"messages": "Is Acme a customer?"})["messages"][-1].content)
