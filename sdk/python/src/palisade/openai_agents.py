"""For the OpenAI Agents SDK: `GuardedAgent` in place of `Agent`."""

import asyncio
import copy
import json
from typing import Any, TypeVar

import agents
from agents import FunctionTool, Tool, ToolGuardrailFunctionOutput
from agents.tool import get_function_tool_origin

from . import _task
from ._calls import HOST, Json, begin, finish, tool_call
from ._verdict import PalisadeError

__all__ = ["GuardedAgent"]

_Context = TypeVar("_Context")

# These run here, and the framework has no guardrails for them.
_UNGATED = (agents.ApplyPatchTool, agents.ComputerTool, agents.CustomTool, agents.LocalShellTool)


class GuardedAgent(agents.Agent[_Context]):
    """An agent whose function, MCP and agent tools are gated, in its name."""

    async def get_all_tools(self, run_context: agents.RunContextWrapper[_Context]) -> list[Tool]:
        return [_guarded(it) for it in await super().get_all_tools(run_context)]


def _guarded(tool: Tool) -> Tool:
    if isinstance(tool, _UNGATED) or (isinstance(tool, agents.ShellTool) and tool.executor):
        raise PalisadeError(
            f"Palisade cannot gate `{tool.name}`, a {type(tool).__name__}. "
            "Use a function tool, with `palisade.run` for commands."
        )
    if not isinstance(tool, FunctionTool):
        return tool
    origin = get_function_tool_origin(tool)
    server = origin.mcp_server_name if origin and origin.mcp_server_name else HOST
    name, begun = tool.qualified_name, dict[str, Json]()

    async def before(data: agents.ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        # Never reset: each call has an asyncio task to itself, which goes on to run the tool.
        _task.follow_threads()
        _task.current.set(_task.current.get().handed_to(data.agent.name))
        try:
            call = tool_call(name, json.loads(data.context.tool_arguments or "{}"), server)
            begun[data.context.tool_call_id] = await asyncio.to_thread(begin, call)
        except PalisadeError as error:
            return ToolGuardrailFunctionOutput.reject_content(str(error))
        except ValueError as error:
            message = f"Palisade refused the call: its arguments are not JSON: {error}"
            return ToolGuardrailFunctionOutput.reject_content(message)
        return ToolGuardrailFunctionOutput.allow()

    async def after(data: agents.ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        if ended := begun.pop(data.context.tool_call_id, None):
            # The framework turns a tool's failure into text, so there is no status to give.
            await asyncio.to_thread(finish, ended, None)
        return ToolGuardrailFunctionOutput.allow()

    # Closest to the tool, so that no other guardrail can stop what is recorded as passed.
    guarded = copy.copy(tool)
    guarded.tool_input_guardrails = [
        *(tool.tool_input_guardrails or ()),
        agents.ToolInputGuardrail[Any](before, "palisade"),
    ]
    guarded.tool_output_guardrails = [
        agents.ToolOutputGuardrail[Any](after, "palisade"),
        *(tool.tool_output_guardrails or ()),
    ]
    return guarded
