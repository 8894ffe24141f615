"""Runs a workflow on a real Temporal development server, which `temporal` on the PATH provides."""

import asyncio
import atexit
import functools
import os
import socket
import subprocess
import uuid
from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

import truespan


@functools.cache
def _address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--ip 127.0.0.1 --port {port} --dynamic-config-value frontend.enableServerVersionCheck=false"
    server = subprocess.Popen(
        ["temporal", "server", "start-dev", "--headless", *options.split()],
        env=os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    atexit.register(lambda: (server.kill(), server.wait()))
    return f"127.0.0.1:{port}"


async def _connect(plugin):
    async with asyncio.timeout(120):
        while True:
            try:
                return await Client.connect(_address(), plugins=[plugin])
            except RuntimeError:  # the server is still starting
                await asyncio.sleep(0.2)


async def execute(mode, workflow, plugin, **options):
    """The workflow returns its answer and its turn's report. With no cache, each of its tasks is a replay."""
    with truespan.watch():  # with no set-up, this loads the integrations, which the sandbox could not
        pass
    name, client = uuid.uuid4().hex, await _connect(plugin)
    sandbox = SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("tests"))
    cache = 0 if mode == "evicted" else 10
    worker = Worker(
        client,
        task_queue=name,
        workflows=[workflow],
        workflow_runner=sandbox,
        max_cached_workflows=cache,
        debug_mode=True,  # or a busy machine looks like a deadlock
        **options,
    )
    async with worker:
        with truespan.remote("workflow") as call:
            answer, report = await client.execute_workflow(
                workflow.run,
                call.carrier,
                id=name,
                task_queue=name,
                execution_timeout=timedelta(minutes=2),
            )
            call.merge(report)
    return answer
