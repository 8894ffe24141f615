"""A2A: a client's tasks are delegations, and a server's work on them joins the client's trace."""

from __future__ import annotations

import os
import sys
from typing import Any

import wrapt

from ...kit import Kind, Patch, after, around, before, module_exists, scoped
from . import openai_agents, sdk_client, server
from .tasks import A2A

_CLIENT = "a2a.client.base_client"
_HANDLER = "a2a.server.request_handlers.default_request_handler_v2"
_OLDER_TRACING = "a2a.utils.telemetry"
_OPT_IN = "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"
_TASKS = (Kind.DELEGATION,)

# A global plugin would miss the clients and servers that are already built or have plugins of their own,
# and the application's `set_global` would remove it. Nor can it tell a reader that leaves from a lost stream.
_VERSION_1 = [
    Patch(_CLIENT, "BaseClient.send_message", around(sdk_client.streamed(sdk_client.send)), _TASKS),
    Patch(_CLIENT, "BaseClient.subscribe", around(sdk_client.streamed(sdk_client.subscribe)), _TASKS),
    Patch(_CLIENT, "BaseClient.get_task", scoped(sdk_client.poll), _TASKS),
    Patch(_CLIENT, "BaseClient.list_tasks", after(sdk_client.listed), hides=()),
    Patch(_CLIENT, "BaseClient.cancel_task", scoped(sdk_client.cancel), _TASKS),
    Patch(_CLIENT, "BaseClient._execute_with_interceptors", before(sdk_client.add_headers), hides=()),
    Patch(_CLIENT, "BaseClient._execute_stream_with_interceptors", before(sdk_client.add_headers), hides=()),
    Patch(_HANDLER, "DefaultRequestHandlerV2._setup_active_task", before(server.trace_executor), hides=()),
    *openai_agents.PATCHES,
]
_VERSION_0 = [Patch(_CLIENT, "BaseClient.send_message", before(sdk_client.sent_unseen), hides=())]
PATCHES = A2A.patches([])

_is_installed = False


class _NoTracing:
    """Takes the place of `opentelemetry.trace` in the older tracing, and of each tracer and span from it."""

    def __init__(self, replaced: object) -> None:
        self.replaced = replaced

    def __getattr__(self, _name: str) -> Any:
        return lambda *_, **__: self

    def __enter__(self) -> _NoTracing:
        return self

    def __exit__(self, *_: object) -> None:
        pass


def install() -> None:
    global _is_installed
    _is_installed = True
    # Not at import: `truespan.a2a` imports this package, perhaps before a2a-sdk is loaded.
    PATCHES.patches = _VERSION_1 if module_exists(_HANDLER) else _VERSION_0
    PATCHES.apply()
    wrapt.register_post_import_hook(_silence_older_tracing, _OLDER_TRACING)


def uninstall() -> None:
    global _is_installed
    PATCHES.undo()
    telemetry = vars(sys.modules[_OLDER_TRACING]) if _OLDER_TRACING in sys.modules else {}
    if isinstance(silenced := telemetry.get("trace"), _NoTracing):
        telemetry["trace"] = silenced.replaced
    _is_installed = server.sends_reports = False


@A2A.guard
def _silence_older_tracing(telemetry: Any) -> None:
    """It starts with any global provider, and shows a failed task as some fifty healthy spans."""
    if _is_installed and _OPT_IN not in os.environ and not isinstance(telemetry.trace, _NoTracing):
        telemetry.trace = _NoTracing(telemetry.trace)
