"""`install`, `uninstall` and `doctor`, for every host."""

import json
import tomllib

import pytest
from host_files import HOOKS

CURSOR_SANDBOX = "~/.cursor/sandbox.json"
ANTIGRAVITY_SANDBOX = "~/.gemini/antigravity-cli/settings.json"
CODEX = "~/.codex/config.toml"
OPENCODE = "~/.config/opencode/opencode.json"

OWN = {"hooks": [{"type": "command", "command": "own-hook"}]}
SERVER = {"command": "files-server", "args": ["--root", "a b"], "env": {"LEVEL": "2"}}
SERVERS = {"mcpServers": {"files": SERVER, "remote": {"url": "https://mcp.example.com"}}}
SERVER_FILES = (
    "~/.claude.json",
    "~/.gemini/settings.json",
    "~/.copilot/mcp-config.json",
    "~/.cursor/mcp.json",
    "~/.gemini/config/mcp_config.json",
)
SETTINGS = dict.fromkeys(SERVER_FILES, SERVERS) | {
    HOOKS["gemini"]: {"ui": {"theme": "café"}, "hooks": {"BeforeTool": [OWN]}, **SERVERS},
    HOOKS["cursor"]: {"version": 1, "hooks": {"preToolUse": [{"command": "own-hook"}]}},
    HOOKS["antigravity"]: {"own": {"PreToolUse": [OWN]}},
    OPENCODE: {"mcp": {"files": {"type": "local", "command": ["files-server", "--root", "a b"]}}},
    CURSOR_SANDBOX: {"type": "insecure_none", "additionalReadwritePaths": ["/opt/own"]},
    ANTIGRAVITY_SANDBOX: {"permissions": {"deny": ["command(rm)"]}},
}
FORMS = {
    "plain": lambda text: text,
    # A byte-order mark, comments and Windows line ends.
    "marked": lambda text: (
        "\ufeff" + text.replace("{\n", "{ // mine\n  /* too */\n", 1).replace("\n", "\r\n")
    ),
    "empty": lambda text: "",
}


def write_settings(home, form="plain"):
    for name, value in SETTINGS.items():
        home.write(name, FORMS[form](json.dumps(value, indent=4, ensure_ascii=False) + "\n"))
    toml = '[mcp_servers.files]\ncommand = "files-server" # mine\nargs = ["--root", "a b"]\n'
    home.write(CODEX, FORMS[form](toml))


def settings(home):
    """Every file of every host."""
    files = (it for it in home.path.rglob("*") if it.is_file())
    named = {f"~/{it.relative_to(home.path)}": it for it in files}
    hosts = ("~/.claude", "~/.codex", "~/.gemini", "~/.copilot", "~/.cursor", "~/.config/opencode")
    return {name: it.read_bytes() for name, it in named.items() if name.startswith(hosts)}


def read(home, name):
    return json.loads(home.file(name).read_text())


def install(home, *words):
    return home.json("install", *HOOKS, *words, check=True)


def diagnose(home, **options):
    """What `doctor` says, by name: the worst status, and all the details."""
    found = {}
    for check in home.json("doctor", **options)["checks"]:
        status, detail = found.get(check["name"], ("ok", ""))
        worst = max(status, check["status"], key=["ok", "warn", "fail"].index)
        found[check["name"]] = worst, f"{detail}\n{check['detail']}"
    return found


@pytest.mark.parametrize("form", FORMS)
def test_install_is_idempotent_keeps_each_files_form_and_is_undone_byte_for_byte(home, form):
    write_settings(home, form)
    original = settings(home)
    install(home, "--wrap-mcp")
    installed = settings(home)
    assert all(b"palisade-shim" in installed[it] for it in HOOKS.values())
    for name in SETTINGS if form != "empty" else ():
        data = installed[name]
        assert data != original[name], name
        assert data.count(b"\r\n") == (data.count(b"\n") if form == "marked" else 0), name
        assert data.startswith(b"\xef\xbb\xbf") == (form == "marked"), name
        assert (b"// mine" in data and b"/* too */" in data) == (form == "marked"), name

    assert install(home, "--wrap-mcp")["changed"] == [] and settings(home) == installed
    home.palisade("uninstall", check=True)
    assert settings(home) == original


def test_uninstall_removes_the_files_that_install_made(home):
    install(home)
    home.palisade("uninstall", check=True)
    assert settings(home) == {}


def test_uninstall_keeps_what_the_user_changed_since(home):
    write_settings(home)
    install(home, "--wrap-mcp")
    for name in SETTINGS:
        home.write(name, json.dumps(read(home, name) | {"later": True}))
    home.palisade("uninstall", check=True)
    for name, value in SETTINGS.items():
        assert read(home, name) == value | {"later": True}, name


def test_uninstalling_one_host_leaves_the_others(home):
    install(home)
    # Antigravity's folder lies inside Gemini's.
    home.palisade("uninstall", "gemini", check=True)
    assert [host for host, it in HOOKS.items() if not home.file(it).exists()] == ["gemini"]


@pytest.mark.parametrize(
    "name, content",
    [
        (HOOKS["gemini"], '{"hooks": {"BeforeTool": {}}}'),
        (HOOKS["cursor"], '{"hooks": []}'),
        (HOOKS["antigravity"], '{"own": '),
        (CURSOR_SANDBOX, '{"networkPolicy": "none"}'),
        ("~/.copilot/mcp-config.json", "{"),
    ],
)
def test_malformed_settings_are_named_and_nothing_changes(home, name, content):
    home.write(name, content)
    before = settings(home)
    done = home.palisade("install", *HOOKS, "--wrap-mcp")
    assert done.returncode == 6 and home.file(name).name in done.stderr
    assert settings(home) == before


@pytest.mark.parametrize(
    "host, variable, file",
    [
        ("gemini", "GEMINI_CLI_HOME", ".gemini/settings.json"),
        ("opencode", "XDG_CONFIG_HOME", "opencode/plugins/palisade.js"),
        ("copilot", "COPILOT_HOME", "hooks/palisade.json"),
    ],
)
def test_install_follows_a_moved_folder(home, host, variable, file):
    moved = home.mkdir("~/moved")
    home.palisade("install", host, env={variable: str(moved)}, check=True)
    assert (moved / file).exists() and settings(home) == {}
    home.palisade("uninstall", host, check=True)
    assert not (moved / file).exists()


def test_servers_are_wrapped_only_on_request(home):
    write_settings(home)
    done = home.palisade("install", *HOOKS, check=True)
    assert "--wrap-mcp" in done.stdout + done.stderr
    assert all(read(home, it)["mcpServers"] == SERVERS["mcpServers"] for it in SERVER_FILES)

    install(home, "--wrap-mcp")
    lines = [read(home, OPENCODE)["mcp"]["files"]["command"]]
    servers = [tomllib.loads(home.file(CODEX).read_text())["mcp_servers"]["files"]]
    for name in SERVER_FILES:
        listed = read(home, name)["mcpServers"]
        assert listed["remote"] == SERVERS["mcpServers"]["remote"]
        assert listed["files"]["env"] == SERVER["env"]
        servers.append(listed["files"])
    for words in lines + [[it["command"], *it["args"]] for it in servers]:
        assert words[:3] == [str(home.bin / "palisade"), "mcp", "wrap"]
        assert words[-4:] == ["--", "files-server", "--root", "a b"]


def test_the_profile_goes_into_a_hosts_own_sandbox(home):
    write_settings(home)
    shared = home.mkdir("~/shared")
    home.palisade("allow", "write", shared, "--everywhere", check=True)
    home.palisade("allow", "connect", "registry.example.com", "--everywhere", check=True)
    done = home.palisade("install", "cursor", "antigravity", check=True)
    assert "can read credentials" in done.stdout + done.stderr

    cursor = read(home, CURSOR_SANDBOX)
    assert cursor["type"] == "workspace_readwrite"
    assert {"/opt/own", str(shared)} <= set(cursor["additionalReadwritePaths"])
    assert str(home.path) not in cursor["additionalReadwritePaths"]
    assert cursor["networkPolicy"]["default"] == "deny"
    assert "*.registry.example.com" in cursor["networkPolicy"]["allow"]

    antigravity = read(home, ANTIGRAVITY_SANDBOX)
    allow, deny = (set(antigravity["permissions"][it]) for it in ("allow", "deny"))
    assert antigravity["enableTerminalSandbox"]
    assert {f"write_file({shared})", "read_url(registry.example.com)"} <= allow
    assert {"command(rm)", f"read_file({home.path}/.ssh)", f"read_file({home.state})"} <= deny


def test_doctor_finds_hooks_that_are_missing(home):
    write_settings(home)
    assert "palisade install gemini" in diagnose(home)["gemini"][1]
    install(home)
    for name in HOOKS.values():
        home.write(name, "{}")
    found = diagnose(home)
    for host in HOOKS:
        status, detail = found[host]
        assert status == "fail" and f"palisade install {host}" in detail
    install(home)
    assert home.json("doctor")["hooks"] == dict.fromkeys(HOOKS, "on")


def test_doctor_names_what_switches_hooks_off(home):
    switches = [
        ("claude", ".claude/settings.local.json", {"disableAllHooks": True}),
        ("claude", ".claude/settings.json", {"env": {"CLAUDE_CODE_SHELL_PREFIX": ""}}),
        ("codex", ".codex/config.toml", "[features]\nhooks = false\n"),
        ("gemini", HOOKS["gemini"], {"hooksConfig": {"enabled": False}}),
        ("gemini", ".gemini/settings.json", {"hooksConfig": {"disabled": ["palisade"]}}),
        ("copilot", "~/.copilot/settings.json", {"disableAllHooks": True}),
        ("copilot", ".github/copilot/settings.json", {"disableAllHooks": True}),
        ("copilot", ".claude/settings.json", {"disableAllHooks": True}),
        ("antigravity", ".agents/hooks.json", {"palisade": {"enabled": False}}),
    ]
    install(home)
    for host, name, switch in switches:
        before = home.file(name).read_text() if home.file(name).exists() else ""
        if isinstance(switch, dict):
            switch = json.dumps(json.loads(before or "{}") | switch)
        file = home.write(name, switch)
        status, detail = diagnose(home)[host]
        assert status == "fail" and str(file) in detail
        home.write(name, before)
    assert home.json("doctor")["hooks"] == dict.fromkeys(HOOKS, "on")
    status, detail = diagnose(home, env={"OPENCODE_PURE": "1"})["opencode"]
    assert status == "warn" and "OPENCODE_PURE" in detail


def test_doctor_warns_of_a_host_newer_than_the_tests_run(home, request):
    hosts = {
        "claude": ("@anthropic-ai/claude-code", "{} (Claude Code)"),
        "codex": ("@openai/codex", "codex-cli {}"),
        "gemini": ("@google/gemini-cli", "{}"),
        "opencode": ("opencode-ai", "{}"),
        "copilot": ("@github/copilot", "GitHub Copilot CLI {}."),
    }
    manifest = json.loads((request.config.rootpath / "tests/hosts/package.json").read_text())
    tested = {host: manifest["dependencies"][it] for host, (it, _) in hosts.items()}
    home.palisade("install", *hosts, "--replace-sandbox", check=True)
    for step in (-1, 0, 1, 1000):
        versions = {}
        for host, (_, says) in hosts.items():
            major, minor, patch = map(int, tested[host].split("."))
            versions[host] = f"{major}.{minor}.{patch + step}" if step >= 0 else "0.9.9"
            script = f"#!/bin/sh\necho '{says.format(versions[host])}'\n"
            home.write(home.bin / host, script).chmod(0o755)
        found = diagnose(home)
        for host in hosts:
            status, detail = found[host]
            assert status == ("warn" if step > 0 else "ok"), detail
            assert (versions[host] in detail and tested[host] in detail) == (step > 0)


def test_each_of_a_hosts_folders_is_wired_and_restored(home):
    second = {"COPILOT_HOME": str(home.mkdir("~/second"))}
    files = [home.file(it) for it in ("~/second/hooks/palisade.json", HOOKS["copilot"])]
    home.palisade("install", "copilot", env=second, check=True)
    home.palisade("install", "copilot", check=True)
    assert all(it.exists() for it in files)
    assert [diagnose(home, env=it)["copilot"][0] for it in (second, {})] == ["ok", "ok"]
    home.palisade("uninstall", check=True)
    assert not any(it.exists() for it in files)


def test_a_folder_that_cannot_be_written_stops_install_before_any_change(home):
    home.mkdir("~/.gemini").chmod(0o555)
    done = home.palisade("install", "claude", "gemini")
    assert done.returncode == 6 and ".gemini/settings.json" in done.stderr
    assert settings(home) == {}


def test_a_wrapped_server_keeps_a_number_and_gets_a_variable_that_is_added_later(home):
    server = {"command": "db", "args": ["--port", 8080, "--read-only"]}
    file = home.write("~/.cursor/mcp.json", json.dumps({"mcpServers": {"db": server}}))
    home.palisade("install", "cursor", "--wrap-mcp", check=True)
    wrapped = read(home, file)["mcpServers"]["db"]
    assert wrapped["args"][-4:] == ["db", "--port", "8080", "--read-only"]

    home.write(file, json.dumps({"mcpServers": {"db": wrapped | {"env": {"DB_TOKEN": "x"}}}}))
    home.palisade("install", "cursor", "--wrap-mcp", check=True)
    assert "DB_TOKEN" in home.palisade("allow", "--list").stdout

    home.write(file, file.read_text() + "x")
    assert "mcp.json" in home.palisade("uninstall").stderr


def test_doctor_sees_a_sandbox_left_off_a_subfolders_settings_and_damaged_pins(home):
    install(home)
    home.write("sub/.gemini/settings.json", json.dumps({"hooksConfig": {"enabled": False}}))
    assert {diagnose(home)[it][0] for it in ("cursor", "antigravity", "gemini")} == {"ok"}
    home.write(CURSOR_SANDBOX, json.dumps({"type": "insecure_none"}))
    home.file(ANTIGRAVITY_SANDBOX).unlink()
    home.write(home.state / "pins.json", "{")
    found = diagnose(home, cwd=home.file("sub"))
    assert {found[it][0] for it in ("cursor", "antigravity", "gemini", "pins")} == {"fail"}
