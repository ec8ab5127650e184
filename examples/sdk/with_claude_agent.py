"""python with_claude_agent.py PROMPT"""

import asyncio
import getpass
import sys
from typing import Any

import shop
from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, create_sdk_mcp_server, query, tool

import palisade
from palisade.claude_agent import guard_options


@tool("refund", "Pay a customer back.", {"order": str, "cents": int})
async def refund(arguments: dict[str, Any]) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": shop.refund(**arguments)}]}


async def main(prompt: str) -> None:
    options = ClaudeAgentOptions(
        mcp_servers={"shop": create_sdk_mcp_server("shop", tools=[refund])},
        allowed_tools=["Bash", "Read", "mcp__shop__refund"],
        setting_sources=["project"],
    )
    with palisade.task(agent="support", human=getpass.getuser()):
        async for message in query(prompt=prompt, options=guard_options(options)):
            if isinstance(message, ResultMessage):
                print(message.result)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
