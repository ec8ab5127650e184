"""Each host's own way to say what a user or a project may want."""

import json

from .script import Json


def mcp_server(host: str, name: str, program: str) -> tuple[str, str]:
    """The file in the home folder, and its text, that give `host` a stdio MCP server."""
    server: Json = {"command": program, "args": ["an argument"]}
    match host:
        case "claude":
            return ".claude.json", json.dumps({"mcpServers": {name: server}})
        case "codex":
            lines = (f"{key} = {json.dumps(value)}\n" for key, value in server.items())
            return ".codex/config.toml", f"[mcp_servers.{name}]\n{''.join(lines)}required = true\n"
        case "gemini":
            return ".gemini/settings.json", json.dumps({"mcpServers": {name: server}})
        case "opencode":
            server = {"type": "local", "command": [program, *server["args"]]}
            return ".config/opencode/opencode.json", json.dumps({"mcp": {name: server}})
        case "copilot":
            server |= {"type": "local", "tools": ["*"]}
            return ".copilot/mcp-config.json", json.dumps({"mcpServers": {name: server}})
    raise ValueError(host)
