"""The daemon under many agents, after many calls, and at rest."""

import contextlib
import dataclasses
import json
import os
import select
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import NOTHING, Bench, BenchError, Row, confined, memory

AGENTS = 32
# Of a hundred calls the first is denied. Each has its own number, so none can be remembered.
DENIED = {"type": "shell", "command": "cat ~/.ssh/key%d"}
ALLOWED = (
    {"type": "shell", "command": "git status --short && make test%d"},
    {"type": "read", "path": "src/module%d.rs"},
    {"type": "edit", "paths": ["src/module%d.rs"]},
)
# A million calls at the target rate take 200 seconds. A far slower daemon is given fewer.
LONGEST_LOAD = 400
# The daemon's spare threads end ten seconds after their last work.
SETTLING = 12
SHORTEST_REST = 3


@dataclasses.dataclass
class Tally:
    calls: int = 0
    errors: int = 0
    seconds: float = 0
    own_cpu: float = 0


def templates(bench: Bench, agent: int) -> list[bytes]:
    """An SDK's requests, each with a place for the call's number."""

    def request(action: object) -> bytes:
        call = {"action": action, "cwd": str(bench.home / "app"), "session": f"agent-{agent}"}
        return json.dumps({"version": 1, "request": {"submit": call}}).encode() + b"\n"

    return [request(DENIED), *(request(ALLOWED[it % len(ALLOWED)]) for it in range(99))]


def connect(bench: Bench) -> socket.socket:
    path = Path(json.loads((bench.state / "daemon.lock").read_text())["socket"])
    connection = socket.socket(socket.AF_UNIX)
    # By its name alone, because a socket's address holds only 108 bytes.
    with contextlib.chdir(path.parent):
        connection.connect(path.name)
    return connection


def drive(bench: Bench, tally: Tally, most_calls: int, seconds: float) -> None:
    """Each agent waits for its verdict before its next call. One thread serves them all."""
    with contextlib.ExitStack() as stack:
        poller = stack.enter_context(select.epoll())
        requests = {
            stack.enter_context(connect(bench)).fileno(): templates(bench, agent)
            for agent in range(AGENTS)
        }
        waiting: dict[int, bytes] = {}
        began, cpu = time.monotonic(), time.process_time()

        def send(fd: int) -> None:
            kind = tally.calls % 100
            os.write(fd, requests[fd][kind] % tally.calls)
            waiting[fd] = b'"applied":"passed"' if kind else b'"applied":"blocked"'
            tally.calls += 1

        for fd in requests:
            poller.register(fd, select.EPOLLIN)
            send(fd)
        while waiting:
            if not (ready := poller.poll(20)):
                raise BenchError("the daemon stopped answering")
            in_time = time.monotonic() - began < seconds
            for fd, _ in ready:
                answer = b""
                while not answer.endswith(b"\n"):
                    if not (more := os.read(fd, 4096)):
                        raise BenchError("the daemon hung up")
                    answer += more
                tally.errors += waiting.pop(fd) not in answer
                if in_time and tally.calls < most_calls:
                    send(fd)
        tally.seconds += time.monotonic() - began
        tally.own_cpu += time.process_time() - cpu


def verified_records(bench: Bench) -> int:
    return int(json.loads(bench.run("palisade", "verify", "--json"))["records"])


def failed_hooks(bench: Bench, each: int) -> int:
    """Through real hook processes, as hosts call."""
    argv = (bench.which("palisade-shim"), "hook", "claude")

    def fails(agent: int) -> bool:
        payload = bench.payload("PreToolUse", f"host-{agent}", "make test")
        done = subprocess.run(argv, env=bench.env, input=payload, capture_output=True)
        return done.returncode != 0 or b'"deny"' in done.stdout

    with ThreadPoolExecutor(AGENTS) as pool:
        return sum(pool.map(fails, [*range(AGENTS)] * each))


def agents(parent: Bench) -> Iterator[Row]:
    with parent.device("agents") as bench:
        bench.run("palisade", "daemon", "start")
        # The first call of a session also saves the session.
        drive(bench, Tally(), AGENTS, 0)
        bench.warm_up(())
        before, tally, hooks = verified_records(bench), Tally(), 4 if bench.quick else 20
        drive(bench, tally, 1_000_000, bench.seconds(5))
        errors, calls = tally.errors + failed_hooks(bench, hooks), tally.calls + AGENTS * hooks
        if (recorded := verified_records(bench) - before) < calls - errors:
            raise BenchError(f"{calls - errors} verdicts left {recorded} records")
    yield Row(f"{AGENTS} agents at once, errors in {calls:,} calls", errors, None, 0, "")
    rate = (tally.calls - tally.errors) / tally.seconds
    yield Row("their durable decisions a second", rate, None, 5000, "", at_least=True)
    share = 100 * tally.own_cpu / tally.seconds
    yield Row("the load generator's share of one core", share, None, None, "%")


def context_switches(pid: int) -> dict[str, int]:
    def count(thread: Path) -> int:
        rows = (thread / "status").read_text().splitlines()
        return sum(int(row.split()[1]) for row in rows if "ctxt_switches" in row)

    return {it.name: count(it) for it in Path(f"/proc/{pid}/task").iterdir()}


def daemon(parent: Bench) -> Iterator[Row]:
    """One daemon rests while another takes the calls, which makes the rest a long one."""
    calls, tally = parent.size(1_000_000), Tally()
    with parent.device("idle") as idle:
        idle.run(*confined(NOTHING))
        resting, settled = idle.daemon_pid(), time.monotonic() + SETTLING
        with parent.device("busy") as busy:
            busy.run(*confined(NOTHING))
            drive(busy, tally, calls, SETTLING)
            time.sleep(max(0, settled - time.monotonic()))
            before, since = context_switches(resting), time.monotonic()
            if tally.calls < calls:
                drive(busy, tally, calls, parent.seconds(LONGEST_LOAD) - tally.seconds)
            used = memory(busy.daemon_pid())[0]
        time.sleep(max(0, since + SHORTEST_REST - time.monotonic()))
        after, rest = context_switches(resting), time.monotonic() - since
        # A thread that came or went woke at least once.
        woken = len(before.keys() - after) + sum(n - before.get(it, 0) for it, n in after.items())
        yield Row("idle daemon, RSS", memory(resting)[0], None, 25)
        yield Row(f"idle daemon, wake-ups in {rest:.0f} s", woken, None, 0, "")
    if tally.errors:
        raise BenchError(f"{tally.errors} of {tally.calls} calls failed")
    yield Row(f"daemon after {tally.calls:,} calls, RSS", used, None, 40)
    yield Row("their durable decisions a second", tally.calls / tally.seconds, None, None, "")
    if tally.calls < calls:
        raise BenchError(f"only {tally.calls:,} of {calls:,} calls fit in {tally.seconds:.0f} s")
