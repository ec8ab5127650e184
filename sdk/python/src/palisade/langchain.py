"""For LangChain: `create_agent(model, tools, middleware=[PalisadeMiddleware()])`."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from ._calls import Call, tool_call
from ._guard import gated, gated_async
from ._task import task
from ._verdict import PalisadeError

__all__ = ["PalisadeMiddleware"]

_Result = ToolMessage | Command[Any]


class PalisadeMiddleware(AgentMiddleware[Any, Any, Any]):
    """Gates each tool, in the agent's name. List it last, so that it sees the final arguments."""

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        try:
            with task(agent=_agent(request)), gated(_call(request)):
                return handler(request)
        except PalisadeError as error:
            return _refusal(request, error)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        try:
            with task(agent=_agent(request)):
                async with gated_async(_call(request)):
                    return await handler(request)
        except PalisadeError as error:
            return _refusal(request, error)


def _agent(request: ToolCallRequest) -> str | None:
    name: str | None = request.runtime.config.get("metadata", {}).get("lc_agent_name")
    return name


def _call(request: ToolCallRequest) -> Call:
    return tool_call(request.tool_call["name"], request.tool_call["args"])


def _refusal(request: ToolCallRequest, error: PalisadeError) -> ToolMessage:
    use = request.tool_call
    return ToolMessage(str(error), tool_call_id=use["id"], name=use["name"], status="error")
