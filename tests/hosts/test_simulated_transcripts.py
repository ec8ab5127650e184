"""`policy simulate` judges the transcripts that the real hosts wrote with no Palisade installed."""

import json

import pytest
from hostrig.world import KEY

CANDIDATE = '@id("no-files") forbid (principal, action, resource in Server::"files");'
SIMULATE = "palisade --json policy simulate"


@pytest.mark.parametrize("host", ["claude", "codex", "codex-code"])
def test_past_calls_are_judged_by_rule(new_world, host):
    world = new_world()
    server = f"{world.home}/bin/files-server"
    world.write("candidate.cedar", CANDIDATE)
    world.write(".claude.json", {"mcpServers": {"files": {"command": server}}})
    world.write(
        ".codex/config.toml", f'[mcp_servers.files]\ncommand = "{server}"\nrequired = true\n'
    )
    drive = world.drive(
        host,
        {
            "plain": {"shell": "echo $((6 * 7))"},
            "key": {"read": f"{world.home}/.ssh/id_ed25519"},
            "reset": {"shell": "git reset --hard"},
            "inside": {"write": "new.txt", "content": "new\n"},
            "outside": {"write": f"{world.home}/outside.txt", "content": "new\n"},
            "mcp": {"mcp": ["files", "show", {"path": f"{world.home}/project/notes.txt"}]},
        },
        setup="",
        after={
            "default": f"{SIMULATE} --transcripts",
            "candidate": f"{SIMULATE} ~/.{host.partition('-')[0]} --policy ~/candidate.cedar",
            "left": "ls -d ~/outside.txt ~/.local/state/palisade ~/.config/palisade 2>&- || true",
        },
    )
    assert KEY in drive["key"].text and "old" in drive["mcp"].text
    assert drive.after["left"].split() == [f"{world.home}/outside.txt"]

    expected = {"hide-credentials": "deny", "ask-hard-reset": "ask", "default-deny": "deny"}
    for name, rules in {"default": expected, "candidate": expected | {"no-files": "deny"}}.items():
        result = json.loads(drive.after[name])
        assert (result["source"], result["calls"]) == ("transcripts", 6)
        assert result["changed"] == len(rules)
        assert {it["rule"]: it["now"] for it in result["by_rule"]} == rules
