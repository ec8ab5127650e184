"""A server made with the official Python SDK. `sdk_server.cjs` offers the same.

With the argument `http` it prints its URL and serves that; otherwise it serves stdio.
"""

import socket
import sys
import warnings
from pathlib import Path
from typing import Annotated

import anyio
import uvicorn
from mcp import MCPDeprecationWarning
from mcp.server.mcpserver import Context, Elicit, ListRoots, MCPServer, Resolve, Sample
from mcp.types import CreateMessageResult, ListRootsResult, SamplingMessage, TextContent
from pydantic import BaseModel

warnings.simplefilter("ignore", MCPDeprecationWarning)
server = MCPServer("sample", log_level="ERROR")
cancelled: set[str] = set()


class Name(BaseModel):
    name: str


def ask_name() -> Elicit[Name]:
    return Elicit("Who is there?", Name)


def ask_model() -> Sample:
    question = SamplingMessage(role="user", content=TextContent(type="text", text="Hello?"))
    return Sample([question], max_tokens=5)


def ask_roots() -> ListRoots:
    return ListRoots()


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
def read_file(path: str) -> str:
    return Path(path).read_text()


@server.tool()
async def count(context: Context) -> str:
    await context.info("counting")
    for step in (1, 2, 3):
        await context.report_progress(step, 3)
    return "counted"


@server.tool()
def interview(
    person: Annotated[Name, Resolve(ask_name)],
    sample: Annotated[CreateMessageResult, Resolve(ask_model)],
    roots: Annotated[ListRootsResult, Resolve(ask_roots)],
) -> str:
    assert isinstance(sample.content, TextContent)
    return f"{person.name}, {sample.content.text}, {roots.roots[0].name}"


@server.tool()
async def hang(ticket: str, context: Context) -> str:
    try:
        await context.report_progress(0)
        await anyio.sleep_forever()
    finally:
        cancelled.add(ticket)
    return "unreachable"


@server.tool()
async def await_cancellation(ticket: str) -> str:
    while ticket not in cancelled:
        await anyio.sleep(0.01)
    return "cancelled"


@server.resource("note://greeting")
def greeting() -> str:
    return "hello"


@server.prompt()
def review() -> str:
    return "Review this."


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    config = uvicorn.Config(
        server.streamable_http_app(), log_level="error", timeout_graceful_shutdown=1
    )
    uvicorn.Server(config).run([listener])
else:
    server.run()
