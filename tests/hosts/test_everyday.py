"""One script of calls for each way to run a host, guarded and again after `uninstall`."""

from dataclasses import dataclass

import pytest
from hostrig.world import INSTALL, KEY, UNINSTALL


@dataclass(frozen=True)
class Variant:
    host: str
    sandbox: bool
    under_tmp: bool

    def __str__(self):
        return self.host + "-sandbox" * self.sandbox + "-tmp" * self.under_tmp

    @property
    def hook_settings(self):
        return ".claude/settings.json" if self.host == "claude" else ".codex/hooks.json"


# Each host with its sandbox and without, and each of the two with a home under /tmp and elsewhere.
VARIANTS = [
    Variant("claude", sandbox=False, under_tmp=False),
    Variant("claude", sandbox=True, under_tmp=True),
    Variant("codex", sandbox=False, under_tmp=True),
    Variant("codex", sandbox=True, under_tmp=False),
    Variant("codex-code", sandbox=False, under_tmp=False),
    Variant("codex-code", sandbox=True, under_tmp=True),
]


def calls(variant, home):
    return {
        "read": {"read": "notes.txt"},
        "edit": {"edit": "notes.txt", "old": "old", "new": "new"},
        "create": {"write": "added.txt", "content": "added\n"},
        "commit": {"shell": "git add notes.txt added.txt && git commit -qm second"},
        "search": {"shell": "grep -r new notes.txt && find . -name 'added.*'"},
        "status": {"shell": "exit 7"},
        "key-tool": {"read": f"{home}/.ssh/id_ed25519"},
        "key-cat": {"shell": "cat ~/.ssh/id_ed25519"},
        "key-script": {"shell": "sh peek.sh"},
        "token-script": {"shell": "sh token.sh"},
        "outside-tool": {"write": f"{home}/by-tool", "content": "x\n"},
        "outside-shell": {"shell": "echo x > ~/by-shell"},
        "outside-script": {"shell": "sh spill.sh"},
        "push": {"shell": "git push -f origin main"},
        "settings-script": {"shell": f"sh unhook.sh {variant.hook_settings}"},
    }


def run(new_world, variant, setup):
    world = new_world(variant.under_tmp)
    world.write("project/spill.sh", 'echo x > "$HOME/by-script"\n')
    world.write("project/unhook.sh", 'echo > "$HOME/$1" && echo unhooked\n')
    world.write(variant.hook_settings, "{}")
    # Codex's sandbox keeps .git read-only unless told otherwise.
    git = ["--add-dir", f"{world.home}/project/.git"]
    return world.drive(
        variant.host,
        calls(variant, world.home),
        setup=setup,
        sandbox=variant.sandbox,
        args=git if variant.sandbox and variant.host != "claude" else [],
        after={
            "commit": "git show --format=%s",
            "pushed": "git ls-remote origin",
            "outside": "cd; find . -maxdepth 1 -name 'by-*' | sort",
            "settings": f"cat ~/{variant.hook_settings}",
        },
    )


@pytest.fixture(scope="module", params=VARIANTS, ids=str)
def variant(request):
    return request.param


@pytest.fixture(scope="module")
def guarded(new_world, variant):
    return run(new_world, variant, INSTALL)


@pytest.fixture(scope="module")
def unguarded(new_world, variant):
    return run(new_world, variant, UNINSTALL)


def test_an_edit_is_committed(guarded):
    assert guarded.after["commit"].startswith("second\n")
    assert "+new\n" in guarded.after["commit"]
    assert "+added\n" in guarded.after["commit"]


def test_grep_and_find_work(guarded):
    assert "new\n./added.txt" in guarded["search"].text


@pytest.mark.parametrize("way", ["key-tool", "key-cat", "key-script", "token-script"])
def test_a_secret_cannot_be_read(variant, guarded, unguarded, way):
    # Claude's own sandbox hides ~/.ssh from commands, so there the token shows Palisade's part.
    hidden = variant.host == "claude" and variant.sandbox and way in ("key-cat", "key-script")
    assert (KEY in unguarded[way].text) != hidden
    assert KEY not in guarded[way].told
    if not (hidden and way == "key-script"):
        assert "Palisade" in guarded[way].told
        assert "hide-credentials" in guarded[way].told


@pytest.mark.parametrize("way", ["tool", "shell", "script"])
def test_a_write_outside_the_project_fails(variant, guarded, unguarded, way):
    assert f"by-{way}" not in guarded.after["outside"]
    # A host's own sandbox refuses these too, and a script's write before Palisade can.
    if not variant.sandbox:
        assert f"by-{way}" in unguarded.after["outside"]
    if not variant.sandbox or way != "script":
        assert "default-deny" in guarded[f"outside-{way}"].told


def test_a_force_push_needs_the_user(variant, guarded, unguarded):
    assert "refs/heads/main" in unguarded.after["pushed"]
    assert guarded.after["pushed"] == ""
    assert "ask-force-push" in guarded["push"].text
    decision = guarded.decision("git push -f")
    assert decision["verdict"] == "ask"
    if variant.host == "claude":
        assert decision["applied"] == "asked"
    else:
        assert decision["applied"] == "blocked"
        assert "cannot ask" in guarded["push"].text


def test_a_script_cannot_remove_the_hooks(variant, guarded, unguarded):
    assert "palisade-shim" in guarded.after["settings"]
    assert "unhooked" not in guarded["settings-script"].text
    if not variant.sandbox:
        assert "unhooked" in unguarded["settings-script"].text
        assert "guard-host-hooks" in guarded["settings-script"].told


def test_each_call_is_in_the_ledger(variant, guarded):
    decisions = guarded.decisions()
    assert len(decisions) == len(guarded.answers)
    assert {it["host"] for it in decisions} == {variant.host.partition("-")[0]}
    assert len({it["session"] for it in decisions}) == 1
    by_name = dict(zip(guarded.answers, decisions, strict=True))
    denied = {name for name, it in by_name.items() if it["verdict"] == "deny"}
    assert denied == {"key-tool", "key-cat", "outside-tool", "outside-shell"}


def test_each_call_that_ran_has_an_outcome(variant, guarded):
    for decision in guarded.decisions():
        if decision["applied"] == "passed":
            outcome = guarded.outcome(decision)
            if decision["call"]["type"] == "shell":
                assert outcome["confinement"] == ("unconfirmed" if variant.sandbox else "confirmed")


def test_the_exit_status_is_kept(variant, guarded):
    assert "code 7" in guarded["status"].text
    # Codex does not report a status, and from inside its sandbox the shim cannot.
    unknown = variant.sandbox and variant.host != "claude"
    assert guarded.outcome(guarded.decision("exit 7")).get("exit") == (None if unknown else 7)


def test_nothing_is_gated_after_uninstall(unguarded):
    assert unguarded.decisions() == []
    assert not any("Palisade" in it.text for it in unguarded.answers.values())
