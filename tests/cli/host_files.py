"""Where `install` puts each host's hooks."""

HOOKS = {
    "claude": "~/.claude/settings.json",
    "codex": "~/.codex/hooks.json",
    "gemini": "~/.gemini/settings.json",
    "opencode": "~/.config/opencode/plugins/palisade.js",
    "copilot": "~/.copilot/hooks/palisade.json",
    "cursor": "~/.cursor/hooks.json",
    "antigravity": "~/.gemini/config/hooks.json",
}
