"""A2A: a client's tasks are delegations, and a server's work on them joins the client's trace."""

from __future__ import annotations

import os
import sys
from typing import Any

import wrapt

from ...kit import Kind, Patch, around, before, scoped
from . import openai_agents, sdk_client, server
from .tasks import A2A

_CLIENT = "a2a.client.base_client"
_HANDLER = "a2a.server.request_handlers.default_request_handler_v2"
_OLDER_TRACING = "a2a.utils.telemetry"
_TASKS = (Kind.DELEGATION,)

# A global plugin would miss the clients and servers that are already built or have plugins of their own,
# and the application's `set_global` would remove it. Nor can it tell a reader that leaves from a lost stream.
PATCHES = A2A.patches(
    [
        Patch(_CLIENT, "BaseClient.send_message", around(sdk_client.streamed(sdk_client.send)), _TASKS),
        Patch(_CLIENT, "BaseClient.subscribe", around(sdk_client.streamed(sdk_client.subscribe)), _TASKS),
        Patch(_CLIENT, "BaseClient.get_task", scoped(sdk_client.poll), _TASKS),
        Patch(_CLIENT, "BaseClient.cancel_task", scoped(sdk_client.cancel), _TASKS),
        Patch(_CLIENT, "BaseClient._execute_with_interceptors", before(sdk_client.add_headers), hides=()),
        Patch(
            _CLIENT, "BaseClient._execute_stream_with_interceptors", before(sdk_client.add_headers), hides=()
        ),
        Patch(
            _HANDLER, "DefaultRequestHandlerV2._setup_active_task", before(server.trace_executor), hides=()
        ),
        *openai_agents.PATCHES,
    ],
)

_is_installed = _has_silenced = False


def install() -> None:
    global _is_installed
    _is_installed = True
    PATCHES.apply()
    wrapt.register_post_import_hook(_silence_older_tracing, _OLDER_TRACING)


def uninstall() -> None:
    global _is_installed, _has_silenced
    PATCHES.undo()
    if _has_silenced:
        vars(sys.modules[_OLDER_TRACING])["otel_enabled"] = True
    _is_installed = _has_silenced = server.sends_reports = False


@A2A.guard
def _silence_older_tracing(telemetry: Any) -> None:
    """It starts with any global provider, and shows a failed task as some fifty healthy spans."""
    global _has_silenced
    if _is_installed and telemetry.otel_enabled and telemetry.ENABLED_ENV_VAR not in os.environ:
        telemetry.disable_tracing()
        _has_silenced = True
