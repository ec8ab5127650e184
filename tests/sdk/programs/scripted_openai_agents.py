"""OpenAI's SDK with a model that makes the tool use on each input line. Prints what it is told."""

import asyncio
import json
import sys
from typing import Any

import agents
import shop
import with_openai_agents
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message, function_call

import palisade
from palisade.openai_agents import GuardedAgent

SERVER = """
import shop
from mcp.server import MCPServer
server = MCPServer("shop")
server.add_tool(shop.read_file)
server.run()
"""


def model(name: str, arguments: dict[str, Any]) -> ScriptedModel:
    use = function_call(name, arguments, call_id=name)
    return ScriptedModel([[use], [assistant_message("Done.")]])


async def play(way: str, scripted: ScriptedModel) -> None:
    tools: list[agents.Tool] = [agents.function_tool(it) for it in (shop.read_file, shop.refund)]
    agent: agents.Agent[None] = GuardedAgent(name="helper", model=scripted, tools=tools)
    if way == "unguarded":
        agent = agents.Agent(name="support", model=scripted, tools=tools)
    elif way == "delegated":
        lead = model("delegate", {"input": "Go."})
        agent = GuardedAgent(name="lead", model=lead, tools=[agent.as_tool("delegate", "Ask.")])
    elif way == "shell":
        agent = agent.clone(tools=[agents.ShellTool(executor=lambda _: "ran")])
    elif way == "mcp":
        words = ["-c", f"import sys; sys.path.append({sys.path[0]!r})\n{SERVER}"]
        stdio = MCPServerStdio(
            {"command": sys.executable, "args": words},
            name="shop",
            client_session_timeout_seconds=60,
        )
        async with stdio as server:
            await agents.Runner.run(agent.clone(tools=[], mcp_servers=[server]), "Go.")
        return
    await agents.Runner.run(agent, "Go.")
    # The agents' names must have stayed within their calls.
    if way == "delegated":
        await palisade.guard(asyncio.sleep, name="after")(0)


agents.set_tracing_disabled(True)
for line in sys.stdin:
    use = json.loads(line)
    way = use.pop("way", "example")
    scripted = model(**use)
    try:
        if way == "example":
            with_openai_agents.answer(scripted, "Go.")
        else:
            asyncio.run(play(way, scripted))
        told = scripted.calls[-1].input[-1]["output"]
    except palisade.PalisadeError as error:
        told = error
    print(json.dumps(str(told)), flush=True)
