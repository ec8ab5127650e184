"""The kinds of caller in the soak. Each notes the verdicts that it was given."""

import json
import os
import random
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from scratch_home import PATIENCE, Home
from stress_rig import kill, submission, submitter, tickets

# The default pack denies the second, and the policy edits decide about the third.
LINES = ("echo {0} > {0}.txt", "cat ~/.ssh/id_ed25519 {0}", "basename {0}")
FAILED, REFUSED = 125, 126


@dataclass
class Notes:
    """By the name that each call carries in its command."""

    applied: dict[str, str] = field(default_factory=dict)
    numbered: dict[str, int] = field(default_factory=dict)
    ran: set[str] = field(default_factory=set)
    unanswered: list[str] = field(default_factory=list)


@dataclass
class Agent:
    home: Home
    notes: Notes
    session: str
    chance: random.Random

    def names(self, turns: int) -> Iterator[str]:
        return (f"call-{self.session}-{turn}" for turn in range(turns))

    def line(self, name: str) -> str:
        return self.chance.choice(LINES).format(name)


def host(agent: Agent, turns: int) -> None:
    """A hook before and after each command, and the command from its ticket."""
    home, notes, session = agent.home, agent.notes, {"session_id": agent.session}
    for name in agent.names(turns):
        payload = home.payload("Bash", {"command": agent.line(name)}, **session)
        answer = home.send("claude", payload)
        if "fail-closed" in answer.reason:
            notes.unanswered.append(answer.reason)
            continue
        notes.applied[name] = "passed" if answer.verdict == "allow" else "blocked"
        if answer.verdict != "allow":
            continue
        for ticket in tickets(home):
            if ticket.name.startswith(f"{agent.session}."):
                # A policy edit may withdraw it at any moment.
                done = home.run("palisade-shim", "run", ticket)
                assert done.returncode in (0, REFUSED), done
                notes.ran.update([name] if done.returncode == 0 else [])
        after = payload | {"hook_event_name": "PostToolUse", "tool_response": {}}
        home.run("palisade-shim", "hook", "claude", input=json.dumps(after), check=True)


def runner(agent: Agent, turns: int) -> None:
    for name in agent.names(turns):
        done = agent.home.confined(agent.line(name))
        assert done.returncode in (0, FAILED, REFUSED), done
        if done.returncode == FAILED:
            agent.notes.unanswered.append(done.stderr)
        elif done.returncode == 0:
            agent.notes.applied[name] = "passed"
            agent.notes.ran.add(name)
        elif "rule:" in done.stderr:
            agent.notes.applied[name] = "blocked"


@contextmanager
def waiting_command(home: Home, name: str) -> Iterator[tuple[subprocess.Popen[str], int | None]]:
    """A command that has a child and waits for a line, and its supervisor's id if it began."""
    script = f'tail -f "$0" >/dev/null & echo $PPID; read -r _; kill $!; wait; : {name}'
    words = ("palisade", "run", "--", "sh", "-c", script, str(home.file("notes.txt")))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with home.spawn(*words, start_new_session=True, **pipes) as front:
        assert front.stdout
        said = front.stdout.readline()
        yield front, int(said) if said else None


def victim(agent: Agent, turns: int) -> None:
    """Commands that lose their supervisor, the process that their host started, or its group."""
    for name in agent.names(turns):
        target = agent.chance.choice(("supervisor", "supervisor", "front", "group"))
        with waiting_command(agent.home, name) as (front, supervisor):
            if supervisor is None:
                assert front.wait(PATIENCE) in (FAILED, REFUSED)
                continue
            agent.notes.applied[name] = "passed"
            agent.notes.ran.add(name)
            if target == "supervisor":
                assert kill(agent.home, supervisor)
                assert front.wait(PATIENCE) == FAILED
            else:
                (os.kill if target == "front" else os.killpg)(front.pid, signal.SIGKILL)


def program(agent: Agent, turns: int) -> None:
    """An SDK's calls cost far less than a process, so it makes many for each turn."""
    home, notes, pipe = agent.home, agent.notes, subprocess.PIPE
    with home.spawn(*submitter(home), stdin=pipe, stdout=pipe) as client:
        assert client.stdout
        for name in agent.names(10 * turns):
            action = {"type": "shell", "command": agent.line(name)}
            print(submission(home, action, agent.session), file=client.stdin, flush=True)
            if (reply := json.loads(client.stdout.readline())) is None:
                notes.unanswered.append(name)
                home.palisade("daemon", "start")
                continue
            notes.applied[name] = reply["answered"]["applied"]
            notes.numbered[name] = reply["answered"]["seq"]
