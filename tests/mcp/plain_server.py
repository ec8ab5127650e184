"""A stdio server whose tools are those in a JSON file, which it reads afresh for each listing.

It lists one tool a page, and answers a call with "ran NAME". A call of `announce` first tells the
client that the tools have changed.
"""

import json
import sys
from pathlib import Path
from typing import Any


def send(**fields: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


for line in sys.stdin:
    frame = json.loads(line)
    method, params = frame.get("method"), frame.get("params", {})
    if "id" not in frame:
        continue
    result: dict[str, Any]
    if method == "initialize":
        result = {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "plain", "version": "1"},
        }
    elif method == "tools/list":
        tools, at = json.loads(Path(sys.argv[1]).read_text()), int(params.get("cursor", 0))
        result = {"tools": tools[at : at + 1]}
        if tools[at + 1 :]:
            result["nextCursor"] = str(at + 1)
    elif method == "tools/call":
        if params["name"] == "announce":
            send(method="notifications/tools/list_changed")
        result = {"content": [{"type": "text", "text": f"ran {params['name']}"}]}
    else:
        send(id=frame["id"], error={"code": -32601, "message": "no such method"})
        continue
    send(id=frame["id"], result=result)
