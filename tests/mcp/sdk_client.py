"""A client made with the official Python SDK. `sdk_client.cjs` does the same.

Usage: sdk_client.py FILE TARGET...

Each target is JSON: a URL, or a command as a list. For each, it prints one line of what it saw on
a tour of the server, which ends by asking for FILE. With `-` for FILE it makes one call.
"""

import json
import os
import sys
import uuid
import warnings
from typing import Any

import anyio
from mcp import Client, MCPDeprecationWarning, MCPError, StdioServerParameters, types

warnings.simplefilter("ignore", MCPDeprecationWarning)


async def elicit(context: Any, params: Any) -> types.ElicitResult:
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def sample(context: Any, params: Any) -> types.CreateMessageResult:
    content = types.TextContent(type="text", text="sampled")
    return types.CreateMessageResult(role="assistant", content=content, model="none")


async def roots(context: Any) -> types.ListRootsResult:
    return types.ListRootsResult.model_validate({"roots": [{"uri": "file:///w", "name": "work"}]})


async def tour(target: str | list[str], file: str) -> dict[str, Any]:
    seen: dict[str, Any] = {"logs": [], "progress": []}

    async def log(params: types.LoggingMessageNotificationParams) -> None:
        seen["logs"].append(params.data)

    async def progress(progress: float, total: float | None, message: str | None) -> None:
        seen["progress"].append(progress)

    async def cancel(progress: float, total: float | None, message: str | None) -> None:
        hanging.cancel()

    async def text(tool: str, arguments: dict[str, str], on_progress: Any = None) -> str:
        result = await client.call_tool(tool, arguments, progress_callback=on_progress)
        return str(result.model_dump()["content"][0]["text"])

    client = Client(
        target
        if isinstance(target, str)
        else StdioServerParameters(command=target[0], args=target[1:], env=dict(os.environ)),
        elicitation_callback=elicit,
        sampling_callback=sample,
        list_roots_callback=roots,
        logging_callback=log,
        log_level="info",
    )
    async with client:
        seen["version"] = client.protocol_version
        seen["echo"] = await text("echo", {"text": "naïve\n\u2028🌲"})
        if file == "-":
            return seen
        seen["tools"] = sorted(it.name for it in (await client.list_tools()).tools)
        seen["count"] = await text("count", {}, progress)
        seen["interview"] = await text("interview", {})
        ticket = {"ticket": uuid.uuid4().hex}
        with anyio.CancelScope() as hanging:
            await text("hang", ticket, cancel)
        seen["hang"] = await text("await_cancellation", ticket)
        resource = await client.read_resource("note://greeting")
        seen["resource"] = resource.model_dump()["contents"][0]["text"]
        prompt = await client.get_prompt("review")
        seen["prompt"] = prompt.model_dump()["messages"][0]["content"]["text"]
        try:
            seen["file"] = await text("read_file", {"path": file})
        except MCPError as error:
            seen["file"] = {"code": error.error.code, "rules": error.error.data["rules"]}
        seen["after"] = await text("echo", {"text": "still here"})
    return seen


for argument in sys.argv[2:]:
    print(json.dumps(anyio.run(tour, json.loads(argument), sys.argv[1])), flush=True)
