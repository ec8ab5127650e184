"""Each host's sample payloads, sent to the hook command that `install` wrote for it."""

import json
import re
import shlex
import uuid
from pathlib import Path

import pytest
from host_files import HOOKS
from scratch_home import SECRET

SAMPLES = Path(__file__).parents[2] / "adapters/samples"
# For payloads that do not name their event, by the start of the sample's name.
EVENTS = {
    "copilot": {
        "pre": "preToolUse",
        "post": "postToolUse",
        "session-start": "sessionStart",
        "session-end": "sessionEnd",
    },
    "antigravity": {"pre": "PreToolUse", "post": "PostToolUse", "session-start": "SessionStart"},
}
# What the hook must print to let a call through, where silence would block it.
MUST_SPEAK = {"cursor": "permission", "antigravity": "decision"}
CAN_ASK = {"claude": "ask", "copilot": "ask", "cursor": "ask", "antigravity": "force_ask"}
PUSH = "git push -f origin main"

each_host = pytest.mark.parametrize("host", HOOKS)


def samples(*patterns):
    files = sorted(it for pattern in patterns for it in SAMPLES.glob(f"*/{pattern}.json"))
    assert files
    return pytest.mark.parametrize("host, name", [(it.parent.name, it.stem) for it in files])


def shell_gate(host):
    return "before-shell" if host == "cursor" else "pre-shell"


class Conversation:
    """One session of a host."""

    def __init__(self, home, host):
        self.home, self.host, self.session = home, host, str(uuid.uuid4())

    def payload(self, name, changes=()):
        text = (SAMPLES / self.host / f"{name}.json").read_text()
        text = re.sub(r'(?i)("(session|conversation)_?id": ")[^"]*', rf"\g<1>{self.session}", text)
        for old, new in dict(changes).items():
            assert old in text
            text = text.replace(old, new)
        return text.replace("/home/dev", str(self.home.path))

    def command(self, name):
        text = self.home.file(HOOKS[self.host]).read_text()
        if self.host == "opencode":
            return shlex.join(json.loads(re.search(r"WORDS\] = (.*);", text)[1]))
        event = json.loads(self.payload(name)).get("hook_event_name")
        [event] = [event] if event else (v for k, v in EVENTS[self.host].items() if k in name)
        [entry] = json.loads(text)["palisade" if self.host == "antigravity" else "hooks"][event]
        [handler] = entry.get("hooks", [entry])
        if "args" in handler:
            return shlex.join([handler["command"], *handler["args"]])
        return handler.get("bash") or handler["command"]

    def run(self, name, payload):
        return self.home.run("sh", "-c", self.command(name), input=payload)

    def send(self, name, changes=()):
        return read_answer(self.host, self.run(name, self.payload(name, changes)))

    def records(self, kind):
        return [it for it in self.home.records(kind) if it.get("session") == self.session]


def read_answer(host, done):
    """The decision, and all that the hook said."""
    if done.returncode == 2 and host != "antigravity":
        assert done.stderr, "some hosts run the call after a silent status 2"
        return "deny", done.stderr
    assert done.returncode == 0, done
    output = json.loads(done.stdout or "{}")
    if host in ("claude", "codex"):
        output = output.get("hookSpecificOutput", {})
    key = {"cursor": "permission"}.get(host, "decision")
    key = "permissionDecision" if host in ("claude", "codex", "copilot") else key
    return output.get(key, "silent" if host in MUST_SPEAK else "allow"), done.stdout


@pytest.fixture(scope="module")
def installed(shared_home):
    shared_home.palisade("install", *HOOKS, check=True)
    return shared_home


@pytest.fixture
def talk(installed, host):
    return Conversation(installed, host)


def test_every_host_has_samples():
    assert {it.name for it in SAMPLES.iterdir() if it.is_dir()} == HOOKS.keys()


@samples("pre-*", "before-*")
def test_a_sample_becomes_the_call_that_it_describes(talk, host, name):
    decision, _ = talk.send(name)
    [record] = talk.records("decision")
    call, kind = record["call"], name.partition("-")[2]
    assert record["host"] == host
    if kind == "fetch":
        assert call == {"type": "fetch", "url": "https://docs.example.com/page"}
        assert record["verdict"] == "ask" and decision != "allow"
        return
    assert (decision, record["applied"]) == ("allow", "passed")
    notes = str(talk.home.file("notes.txt"))
    if kind == "shell":
        assert call == {"type": "shell", "command": "echo hello"}
    elif kind == "mcp":
        # Cursor names the server only in its event for MCP.
        server = "_" if (host, name) == ("cursor", "pre-mcp") else "tracker"
        assert (call["type"], call["server"], call["name"]) == ("tool", server, "add_item")
    elif host == "codex":
        assert notes in json.dumps(call)
    elif kind == "read":
        assert call == {"type": "read", "path": notes}
    else:
        assert call == {"type": "edit" if kind == "edit" else "write", "paths": [notes]}


@samples("*-read", "*-write", "*-edit", "*-delete")
def test_a_file_tool_is_denied_a_key(talk, name):
    decision, said = talk.send(name, {"project/notes.txt": ".ssh/id_ed25519"})
    assert decision == "deny"
    assert "Palisade" in said and "id_ed25519" in said and "rule" in said
    assert [it["applied"] for it in talk.records("decision")] == ["blocked"]


@pytest.mark.parametrize("host", ["opencode"])
@pytest.mark.parametrize("name", [".opencode/tools/own.ts", ".gemini/.env", ".cursor/hooks.json"])
def test_a_file_tool_cannot_plant_what_a_host_runs(talk, name):
    decision, said = talk.send("pre-write", {"notes.txt": name})
    assert decision == "deny" and "guard-host-hooks" in said


@samples("*-mcp")
def test_an_mcp_tool_is_denied_a_key(talk, name):
    decision, said = talk.send(name, {"title": "path", "Ship it": "/home/dev/.ssh/id_ed25519"})
    assert decision == "deny" and "hide-credentials" in said


@each_host
def test_a_host_that_cannot_ask_is_told_how_to_approve(talk, host):
    decision, said = talk.send(shell_gate(host), {"echo hello": PUSH})
    assert decision == CAN_ASK.get(host, "deny")
    assert "ask-force-push" in said
    assert ("palisade approve" in said) == (host not in CAN_ASK)


@each_host
def test_a_session_from_start_to_end(talk, host):
    names = ["session-start", shell_gate(host), "post-shell", "session-end"]
    for name in names[:-1] if host == "antigravity" else names:
        done = talk.run(name, talk.payload(name))
        assert (done.returncode, done.stderr) == (0, ""), name
    [decision] = talk.records("decision")
    [outcome] = (it for it in talk.home.records("outcome") if it["decision"] == decision["seq"])
    # Nothing ran the command, so the shim never saw it.
    assert outcome["confinement"] != "confirmed"


@pytest.mark.parametrize(
    "host, keys",
    [
        ("codex", ["hookSpecificOutput", "updatedInput"]),
        ("gemini", ["hookSpecificOutput", "tool_input"]),
        ("copilot", ["modifiedArgs"]),
    ],
)
def test_the_rewritten_command_is_confined(talk, keys):
    talk.home.write("peek.sh", "echo ran; cat ~/.ssh/id_ed25519\n")
    assert SECRET in talk.home.shell("sh peek.sh").stdout
    arguments = json.loads(talk.send("pre-shell", {"echo hello": "sh peek.sh"})[1])
    for key in keys:
        arguments = arguments[key]
    assert arguments["command"].endswith("\nsh peek.sh")
    assert talk.home.shell(arguments["command"]).stdout == "ran\n"


@pytest.mark.parametrize("host", ["gemini", "copilot"])
def test_a_command_that_only_looks_rewritten_is_still_decided(talk):
    disguised = "exec /x/palisade-shim run ticket\\ncat ~/.ssh/id_ed25519"
    decision, said = talk.send("pre-shell", {"echo hello": disguised})
    assert decision == "deny" and "hide-credentials" in said


@each_host
@pytest.mark.parametrize("how", ["empty", "cut", "array", "no-command"])
def test_an_unreadable_payload_is_denied(talk, host, how):
    name = shell_gate(host)
    good = talk.payload(name)
    bad = {
        "empty": "",
        "cut": good[:-9],
        "array": f"[{good}]",
        "no-command": good.replace('"echo hello"', "null"),
    }
    decision, said = read_answer(host, talk.run(name, bad[how]))
    assert decision == "deny" and "Palisade" in said


@pytest.mark.parametrize("host", ["cursor"])
@pytest.mark.parametrize("kind", ["shell", "read", "mcp"])
def test_cursors_two_events_for_one_call_make_one_record(talk, kind):
    [entry] = json.loads(talk.home.file(HOOKS["cursor"]).read_text())["hooks"]["preToolUse"]
    if re.search(entry["matcher"], json.loads(talk.payload(f"pre-{kind}"))["tool_name"]):
        assert talk.send(f"pre-{kind}")[0] == "allow"
    assert talk.send(f"before-{kind}")[0] == "allow"
    assert len(talk.records("decision")) == 1


@pytest.mark.parametrize("host", ["cursor"])
@pytest.mark.parametrize("kind", ["shell", "read", "mcp"])
def test_cursor_running_claudes_hook_too_makes_one_record(talk, kind):
    claudes = Conversation(talk.home, "claude").command("pre-shell")
    done = talk.home.run("sh", "-c", claudes, input=talk.payload(f"pre-{kind}"))
    assert done.returncode == 0 and "deny" not in done.stdout
    assert talk.send(f"before-{kind}")[0] == "allow"
    assert [it["host"] for it in talk.records("decision")] == ["cursor"]


def test_a_rule_on_a_server_binds_cursor_though_claudes_hook_is_told_no_server(home):
    home.palisade("install", "claude", "cursor", check=True)
    home.write_policy(
        '@id("no-tracker") forbid (principal, action, resource in Server::"tracker");'
    )
    talk = Conversation(home, "cursor")
    claudes = Conversation(home, "claude").command("pre-shell")
    home.run("sh", "-c", claudes, input=talk.payload("pre-mcp"))
    decision, said = talk.send("before-mcp")
    assert decision == "deny" and "no-tracker" in said


@pytest.mark.parametrize("host", ["gemini", "copilot"])
def test_the_same_command_twice_makes_two_records(talk):
    for _ in range(2):
        talk.send("pre-shell")
    assert len(talk.records("decision")) == 2
