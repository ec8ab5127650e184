"""python with_openai_agents.py MODEL PROMPT"""

import getpass
import sys

import shop
from agents import Model, Runner, RunResult, Tool, function_tool

import palisade
from palisade.openai_agents import GuardedAgent


def answer(model: str | Model, prompt: str) -> RunResult:
    tools: list[Tool] = [function_tool(shop.read_file), function_tool(shop.refund)]
    agent = GuardedAgent[None](name="support", model=model, tools=tools)
    with palisade.task(human=getpass.getuser()):
        return Runner.run_sync(agent, prompt)


if __name__ == "__main__":
    print(answer(sys.argv[1], sys.argv[2]).final_output)
