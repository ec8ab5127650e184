"""python with_langchain.py PROVIDER:MODEL PROMPT"""

import getpass
import sys
from typing import Any

import shop
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel

import palisade
from palisade.langchain import PalisadeMiddleware


def answer(model: str | BaseChatModel, prompt: str) -> Any:
    tools: list[Any] = [shop.read_file, shop.refund]
    agent = create_agent(model, tools, middleware=[PalisadeMiddleware()], name="support")
    with palisade.task(human=getpass.getuser()):
        return agent.invoke({"messages": [{"role": "user", "content": prompt}]})


if __name__ == "__main__":
    print(answer(sys.argv[1], sys.argv[2])["messages"][-1].text)
