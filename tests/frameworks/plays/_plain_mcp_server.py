"""An MCP server on stdio, with no SDK, for the wire forms that the SDK's own server does not give.

python -m MODULE older    refuses the probe of the protocol's version, and its `lookup` answers
python -m MODULE tasks    runs `lookup` as a task, which fails
"""

import json
import sys

from ..cast import DOWN

_TOOLS = {"tools": [{"name": "lookup", "description": "Finds.", "inputSchema": {"type": "object"}}]}
_TIMES = {"createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z"}
_TASK = {"taskId": "1", "ttlMs": 60000, "pollIntervalMs": 1, **_TIMES}
_WHOLE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
_RESULTS = {
    "older": {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "billing", "version": "1"},
        },
        "ping": {},
        "tools/list": _TOOLS,
        "tools/call": {"content": [{"type": "text", "text": "gold"}]},
    },
    "tasks": {
        "server/discover": {
            "supportedVersions": ["2026-07-28"],
            "capabilities": {"tools": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}},
            **_WHOLE,
        },
        "tools/list": _TOOLS | _WHOLE,
        "tools/call": {"resultType": "task", "status": "working", **_TASK},
        "tasks/get": {
            "resultType": "complete",
            "status": "failed",
            "error": {"code": -32603, "message": DOWN},
            **_TASK,
        },
    },
}[sys.argv[1]]

for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = _RESULTS.get(request["method"])
        reply = (
            {"error": {"code": -32601, "message": "Method not found"}}
            if result is None
            else {"result": result}
        )
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
