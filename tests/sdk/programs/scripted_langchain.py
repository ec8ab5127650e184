"""LangChain with a model that makes the tool use on each input line. Prints what it is told."""

import asyncio
import json
import sys
from typing import Any, Self

import shop
import with_langchain
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from palisade.langchain import PalisadeMiddleware

PROMPT: Any = {"messages": [{"role": "user", "content": "Go."}]}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self


def model(name: str, arguments: dict[str, Any]) -> Scripted:
    use = AIMessage("", tool_calls=[{"id": "1", "name": name, "args": arguments}])
    return Scripted(messages=iter([use, "Done."]))


def told(state: Any) -> Any:
    return state["messages"][-2].content


def play(way: str, scripted: Scripted) -> Any:
    if way == "example":
        return with_langchain.answer(scripted, "Go.")
    tools: list[Any] = [shop.read_file, shop.refund]
    if way == "unguarded":
        return create_agent(scripted, tools).invoke(PROMPT)
    helper = create_agent(scripted, tools, middleware=[PalisadeMiddleware()], name="helper")

    async def delegate() -> Any:
        """Ask the helper."""
        return told(await helper.ainvoke(PROMPT))

    middleware = [PalisadeMiddleware()]
    lead = create_agent(model("delegate", {}), [delegate], middleware=middleware, name="lead")
    return asyncio.run(lead.ainvoke(PROMPT))


for line in sys.stdin:
    use = json.loads(line)
    state = play(use.pop("way", "example"), model(**use))
    print(json.dumps(told(state)), flush=True)
