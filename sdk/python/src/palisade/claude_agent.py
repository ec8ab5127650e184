"""For the Claude Agent SDK: `query(prompt=prompt, options=guard_options(options))`."""

import asyncio
import dataclasses
import json
import os
import shutil
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher

from ._calls import Json, begin, finish, tool_call
from ._daemon import state_folder
from ._task import task
from ._verdict import PalisadeError

__all__ = ["guard_options"]

_HOST = "claude"
_PREFIX = "CLAUDE_CODE_SHELL_PREFIX"


def guard_options(options: ClaudeAgentOptions) -> ClaudeAgentOptions:
    """A copy with which every tool is gated, and every shell command confined."""
    hooks = dict(options.hooks or {})
    # Claude would otherwise run the tool when the hook raises.
    before = HookMatcher(hooks=[_before], on_failure="block")
    hooks["PreToolUse"] = [*hooks.get("PreToolUse", ()), before]
    for event in ("PostToolUse", "PostToolUseFailure"):
        hooks[event] = [*hooks.get(event, ()), HookMatcher(hooks=[_after])]
    return dataclasses.replace(options, hooks=hooks, settings=_with_prefix(options))


def _with_prefix(options: ClaudeAgentOptions) -> str:
    """In `settings`, because a project's own settings override `env`."""
    if not (shim := shutil.which("palisade-shim")):
        raise PalisadeError("`palisade-shim` is not on PATH, so commands cannot be confined")
    text = options.settings or "{}"
    if not text.lstrip().startswith("{"):
        with open(os.path.join(options.cwd or "", text), encoding="utf-8") as file:
            text = file.read()
    settings = json.loads(text)
    env = settings.setdefault("env", {})
    earlier = {**os.environ, **options.env, **env}.get(_PREFIX)
    if earlier and not earlier.endswith("/palisade-shim"):
        env["PALISADE_INNER_SHELL_PREFIX"] = earlier
    env |= {_PREFIX: os.path.abspath(shim), "PALISADE_STATE": state_folder()}
    return json.dumps(settings)


async def _before(event: Any, *_: Any) -> Any:
    call = tool_call(event["tool_name"], event["tool_input"], _HOST)
    call["tool"], call["cwd"] = event["tool_name"], event["cwd"]
    try:
        # The shell prefix finds its ticket by Claude's own name for the session.
        with task(agent=event.get("agent_type"), session=event["session_id"]):
            await asyncio.to_thread(begin, call, event["tool_use_id"], _HOST, native=True)
    except PalisadeError as error:
        denial = {"permissionDecision": "deny", "permissionDecisionReason": str(error)}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}
    # Not "allow", which would pass over the program's own permission rules.
    return {}


async def _after(event: Any, *_: Any) -> Any:
    begun: Json = {"host": _HOST, "session": event["session_id"], "id": event["tool_use_id"]}
    response = event.get("tool_response")
    goes_on = isinstance(response, dict) and "backgroundTaskId" in response
    background = goes_on or event["tool_name"] == "Monitor"
    await asyncio.to_thread(finish, begun, None, background=background)
    return {}
