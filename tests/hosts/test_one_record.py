"""A call that reaches Palisade by two ways is still one call."""

import pytest
from hostrig.settings import mcp_server
from hostrig.world import KEY


def test_copilot_in_a_project_that_has_claudes_hooks(new_world):
    world = new_world()
    calls = {
        "work": {"shell": "echo from-$((1+1))"},
        "create": {"write": "added.txt", "content": "added\n"},
        "key": {"read": f"{world.home}/.ssh/id_ed25519"},
    }
    # A hook beside Palisade's shows that Copilot did load the project's Claude settings.
    witness = {"hooks": [{"type": "command", "command": "cat >> ~/witness.log"}]}
    world.write(".claude/settings.json", {"hooks": {"PreToolUse": [witness]}})
    setup = "palisade install claude copilot; cp -r ~/.claude ."
    drive = world.drive("copilot", calls, setup=setup, after={"witness": "cat ~/witness.log"})

    assert "echo from-" in drive.after["witness"]
    assert "from-2" in drive["work"].text
    assert world.file("project/added.txt").exists()
    assert "hide-credentials" in drive["key"].text
    work, create, key = drive.decisions()
    assert {it["host"] for it in (work, create, key)} == {"copilot"}
    assert drive.outcome(work)["confinement"] == "confirmed"


@pytest.mark.parametrize("host", ["claude", "codex"])
def test_a_wrapped_mcp_server_is_confined_and_its_call_counts_once(new_world, host):
    world = new_world()
    home = world.home
    world.write(*mcp_server(host, "files", f"{home}/bin/files-server"))
    calls = {
        "show": {"mcp": ["files", "show", {"path": f"{home}/project/notes.txt"}]},
        "encoded": {"mcp": ["files", "show", {"backwards": f"{home}/.ssh/id_ed25519"[::-1]}]},
    }
    drive = world.drive(host, calls, setup=f"palisade install {host} --wrap-mcp")

    assert "old" in drive["show"].text
    assert KEY not in drive["encoded"].told
    assert "Permission denied" in drive["encoded"].text
    by_hook, by_relay = drive.decisions("notes.txt")
    assert by_hook["host"] == host and "parent" not in by_hook
    assert (by_relay["parent"], by_relay["session"]) == (by_hook["seq"], by_hook["session"])


def test_a_server_that_is_not_wrapped_is_not_confined(new_world):
    world = new_world()
    world.write(*mcp_server("claude", "files", f"{world.home}/bin/files-server"))
    key = {"backwards": f"{world.home}/.ssh/id_ed25519"[::-1]}
    assert KEY in world.drive("claude", {"key": {"mcp": ["files", "show", key]}})["key"].text
