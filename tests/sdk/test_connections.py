"""One process, many callers, and a daemon that comes and goes."""

import os
import signal
import subprocess
from contextlib import ExitStack

import pytest
from scratch_home import eventually, is_alive
from sdk_rig import PLAYERS


def guard(name):
    return {"guard": {"name": name, "arguments": {}}}


SHOW = guard("show")


def sockets_of(pid):
    links = (os.readlink(it) for it in os.scandir(f"/proc/{pid}/fd"))
    return {it for it in links if it.startswith("socket:")}


def unread_requests(home):
    name = os.path.basename(next(home.runtime.rglob("*.sock")))
    rows = subprocess.check_output(["ss", "-xnH"], text=True).splitlines()
    return sum(name in it and it.split()[2] != "0" for it in rows)


@pytest.fixture
def sdks(agents):
    with ExitStack() as stack:
        yield [stack.enter_context(agents.talk(it)) for it in PLAYERS]


def test_a_connection_is_kept_and_a_call_is_never_sent_twice(home, sdks):
    for sdk in sdks:
        assert sdk.ask(SHOW)["allowed"]
        first = sockets_of(sdk.process.pid)
        assert sdk.ask(SHOW)["allowed"]
        assert len(first) == 1 and sockets_of(sdk.process.pid) == first

    daemon = home.daemon_pid()
    os.kill(daemon, signal.SIGSTOP)
    try:
        for sdk in sdks:
            sdk.send(guard("lost"))
        eventually(lambda: unread_requests(home) == len(sdks))
        # Held until there is a new daemon that would take the call.
        for sdk in sdks:
            sdk.process.send_signal(signal.SIGSTOP)
    finally:
        os.kill(daemon, signal.SIGKILL)
    eventually(lambda: not is_alive(daemon))
    eventually(lambda: home.palisade("daemon", "start").returncode == 0)

    for sdk in sdks:
        sdk.process.send_signal(signal.SIGCONT)
        result = sdk.receive()
        assert result["error"] and not result["allowed"]
        assert sdk.ask(SHOW)["allowed"]
    assert [it["tool"] for it in home.records("decision")] == ["show"] * 3 * len(sdks)


def test_a_frozen_daemon_stops_the_tool_and_its_late_answer_counts_for_nothing(home, sdks):
    def late():
        return [it["applied"] for it in home.records("decision") if it["tool"] == "late"]

    assert all(it.ask(SHOW)["allowed"] for it in sdks)
    daemon = home.daemon_pid()
    os.kill(daemon, signal.SIGSTOP)
    try:
        for sdk in sdks:
            sdk.send(guard("late") | {"timeout": "2"})
        for sdk in sdks:
            result = sdk.receive()
            assert not result["allowed"] and "did not answer in time" in result["message"]
    finally:
        os.kill(daemon, signal.SIGCONT)

    for sdk in sdks:
        result = sdk.ask({"check": {"action": {"type": "read", "path": ".env"}}})
        assert result["rules"] == ["hide-dotenv"]
    eventually(lambda: len(late()) == len(sdks))
    assert set(late()) == {"blocked"}


def test_a_restart_between_calls_goes_unnoticed(home, agents):
    agents.python("""
        import subprocess
        for _ in range(2):
            assert palisade.check({"action": {"type": "read", "path": "notes.txt"}})
            subprocess.run("palisade daemon stop && palisade daemon start", shell=True, check=True)
    """)
    # The event loop gets no turn in which to see the connection close.
    agents.node("""
        import { execSync } from "node:child_process";
        const call = { action: { type: "read", path: "notes.txt" } };
        for (const _ of [1, 2]) {
          assert((await palisade.check(call)).allowed && palisade.checkSync(call).allowed);
          execSync("palisade daemon stop && palisade daemon start");
        }
    """)
    assert len(home.records("decision")) == 6


def test_threads_and_forks_get_their_own_answers(home, agents):
    agents.python("""
        import os
        from concurrent.futures import ThreadPoolExecutor

        def ask(name):
            verdict = palisade.check({"action": {"type": "read", "path": f".env.{name}"}})
            assert f".env.{name}`" in verdict.message, verdict

        ask("first")
        child = os.fork()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(ask, (f"{os.getpid()}-{it}" for it in range(100))))
        if child:
            assert os.waitpid(child, 0)[1] == 0
    """)
    decisions = home.records("decision")[1:]
    assert len(decisions) == 200
    assert all(f".{it['observed']['pid']}-" in it["call"]["path"] for it in decisions)


def test_promises_get_their_own_answers(home, agents):
    agents.node("""
        await Promise.all(Array.from({ length: 200 }, async (_, index) => {
          const call = { action: { type: "read", path: `.env.${index}` } };
          const verdict = index % 10 ? await palisade.check(call) : palisade.checkSync(call);
          assert(verdict.message.includes(`.env.${index}\\``));
        }));
    """)
    assert len(home.records("decision")) == 200


def test_a_call_that_cannot_be_decided_does_not_run_and_spoils_no_other(sdks):
    undecidable = {
        "8 MiB": {"guard": {"name": "show", "arguments": {"text": "x" * (8 << 20)}}},
        "1024 bytes": SHOW | {"tasks": [{"agent": "x" * 2000}]},
        "teleport": {"check": {"action": {"type": "teleport"}}},
        "PALISADE_TIMEOUT is `soon`": SHOW | {"timeout": "soon"},
        "PALISADE_TIMEOUT is `0`": SHOW | {"timeout": "0"},
    }
    for sdk in sdks:
        for why, case in undecidable.items():
            result = sdk.ask(case)
            assert result["error"] and not result["allowed"] and why in result["message"]
            assert sdk.ask(SHOW)["allowed"]


def test_a_moved_state_folder_and_a_long_socket_path_are_found(home, agents):
    env = {"XDG_STATE_HOME": str(home.mkdir("~/" + "deep" * 40)), "XDG_RUNTIME_DIR": ""}
    with agents.talk("player.py sync", env=env) as python:
        with agents.talk("player.mjs async", env=env) as node:
            for sdk in (python, node):
                assert "palisade daemon start" in sdk.ask(SHOW)["message"]
            home.palisade("daemon", "start", env=env, check=True)
            try:
                assert python.ask(SHOW)["allowed"] and node.ask(SHOW)["allowed"]
            finally:
                home.palisade("daemon", "stop", env=env, check=True)
        assert not home.records("decision")
