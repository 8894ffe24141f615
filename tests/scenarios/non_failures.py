"""Control flow that travels as exceptions, and other things that only look like failures."""

import asyncio
import gc

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from truespan.cli.demo.model import ScriptedModel

from . import cast
from .cast import agent, call
from .playing import QUESTION, scenario, until

THREAD = {"configurable": {"thread_id": "conversation-7"}}


@scenario(
    """
    run lead success
      tool search success
    """
)
def result_that_mentions_errors(run):
    run(cast.researcher("lead"))


@scenario(
    """
    run lead interrupted
      tool send_email interrupted
    run lead success
      tool send_email success
    """
)
def interrupt_and_resume(run):
    lead = agent("lead", [cast.send_email()], call("send_email"), "Sent.", checkpointer=InMemorySaver())
    run(lead, config=THREAD)
    run(lead, Command(resume=True), THREAD)


@scenario(
    """
    run lead interrupted
      tool ask interrupted
        delegation mailer interrupted
          tool send_email interrupted
    """
)
def interrupt_inside_a_delegation(run):
    mailer = agent("mailer", [cast.send_email()], call("send_email"), "Sent.")
    run(agent("lead", [cast.as_tool(mailer)], call("ask"), checkpointer=InMemorySaver()), config=THREAD)


@scenario(
    """
    run lead interrupted
    run lead success
      tool search success
    """
)
def interrupt_before_and_resume(run):
    options = {"checkpointer": InMemorySaver(), "interrupt_before": ["tools"]}
    lead = agent("lead", [cast.search()], call("search"), "Found.", **options)
    run(lead, config=THREAD)
    run(lead, None, THREAD)


@scenario(
    """
    run team success
      delegation researcher success
        tool search success
      delegation supervisor success
        tool transfer_to_researcher success
      delegation supervisor success
    """,
    needs=("langgraph_supervisor",),
)
def supervisor_hand_off(run):
    from langgraph_supervisor import create_supervisor

    model = ScriptedModel(script=[call("transfer_to_researcher"), "Acme is fine."])
    run(create_supervisor([cast.researcher()], model=model).compile(name="team"))


@scenario(
    """
    run swarm success
      delegation researcher success
        tool search success
      delegation triage success
        tool transfer_to_researcher success
    """,
    needs=("langgraph_swarm",),
)
def swarm_hand_off(run):
    from langgraph_swarm import create_handoff_tool, create_swarm

    triage = agent("triage", [create_handoff_tool(agent_name="researcher")], call("transfer_to_researcher"))
    run(create_swarm([triage, cast.researcher()], default_active_agent="triage").compile(name="swarm"))


@scenario("run lead interrupted", modes=("stream", "astream"))
def reader_leaves_between_steps(run):
    if run.mode == "stream":
        for _ in run.stream(cast.researcher("lead"), QUESTION):
            break
        return

    async def read():
        async for _ in run.stream(cast.researcher("lead"), QUESTION):
            break

    asyncio.run(read())
    gc.collect()


@scenario(
    """
    run lead interrupted
      tool ask interrupted
        delegation researcher interrupted
          tool crawl interrupted
    """,
    modes=("astream_events",),
)
def reader_leaves_during_a_delegation(run):
    crawl = cast.Crawl()

    async def read():
        async for event in run.stream(
            agent("lead", [cast.as_tool(crawl.researcher())], call("ask")), QUESTION
        ):
            if event["name"] == "crawl":
                await until(crawl.started.is_set)
                break
        await asyncio.sleep(0.05)

    asyncio.run(read())


@scenario(
    """
    run lead success
      tool ask error
        delegation researcher error
          tool fetch_report error
      tool search success
    """
)
def agent_recovers(run):
    tools = [cast.as_tool(cast.failing_researcher(), catch=True), cast.search()]
    run(agent("lead", tools, call("ask"), call("search"), "Found it myself."))
