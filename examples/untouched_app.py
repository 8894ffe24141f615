"""An agent with no tracing code. Run it as: opentelemetry-instrument python examples/untouched_app.py"""

from langchain.agents import create_agent
from langchain_core.tools import ToolException, tool

from truespan.cli.demo.model import ScriptedModel, call  # stands in for your model


@tool
def lookup(customer: str) -> str:
    """Look a customer up."""
    raise ToolException(f"customer not found: {customer}")


lookup.handle_tool_error = True  # the model gets the error as text, and most traces show a success

model = ScriptedModel(script=[call("lookup", customer="Acme"), "I could not find Acme."])
agent = create_agent(model, [lookup], name="support")

if __name__ == "__main__":
    print(agent.invoke({"messages": "Is Acme a customer?"})["messages"][-1].content)
