"""What a recorded check through each SDK takes, beyond the disk sync that it waits for."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from harness import Bench, BenchError, Row, Timer
from mcp import running, sync_timer

ROOT = Path(__file__).resolve().parents[1]
# Both are taken now: the measuring is done as a user who may have no way into the checkout.
TOOLS = os.environ.get("PALISADE_TOOLS", f"/var/tmp/palisade-tools-{os.geteuid()}")
SOURCES = {
    path.relative_to(ROOT): path.read_bytes()
    for pattern in ("scripts/stage-sdks", "examples/sdk/*", "sdk/*/*.json", "sdk/*/src/**/*")
    for path in ROOT.glob(pattern)
    if path.is_file()
}

# For each line of its input, a program makes one check and prints the milliseconds that it took.
PYTHON = """
import sys, time, palisade
action = {"type": "tool", "server": "sdk", "name": "read_file"}
call = {"action": action, "arguments": {"path": "notes.txt"}}
with palisade.task(agent="bench", human="ada", session=sys.argv[1]):
    for _ in sys.stdin:
        start = time.perf_counter_ns()
        verdict = palisade.check(call)
        elapsed = time.perf_counter_ns() - start
        print(elapsed / 1e6 if verdict else verdict.rules, flush=True)
"""
NODE = """
import { createInterface } from "node:readline";
import * as palisade from "palisade";
const action = { type: "tool", server: "sdk", name: "read_file" };
const call = { action, arguments: { path: "notes.txt" } };
const [session, way] = process.argv.slice(2);
await palisade.task({ agent: "bench", human: "ada", session }, async () => {
  for await (const _ of createInterface(process.stdin)) {
    const start = performance.now();
    const verdict = await palisade[way](call);
    const elapsed = performance.now() - start;
    console.log(String(verdict.allowed ? elapsed : verdict.rules));
  }
});
"""


def stage(bench: Bench) -> Path:
    source, site = bench.home / "sdk-source", bench.home / "sdk-site"
    for name, content in SOURCES.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)
    script = str(source / "scripts/stage-sdks")
    bench.run("env", f"PALISADE_TOOLS={TOOLS}", "bash", script, str(site))
    (site / "timed.py").write_text(PYTHON)
    (site / "timed.mjs").write_text(NODE)
    return site


def check_timer(feed: IO[bytes], answers: IO[bytes]) -> Timer:
    def once() -> float:
        os.write(feed.fileno(), b"\n")
        answer = answers.readline()
        try:
            return float(answer)
        except ValueError:
            raise BenchError(f"the check was answered with {answer!r}") from None

    return once


def beside_a_sync(bench: Bench, session: str, *argv: str) -> tuple[float, float]:
    """The medians of the program's checks and of the syncs between them."""
    turns = bench.size(3000)
    with running(bench, *argv) as (_, feed, answers), (bench.home / "synced").open("ab") as file:
        check, sync = check_timer(feed, answers), sync_timer(file)
        check()
        if not bench.quick:
            os.sync()
        checks, syncs = zip(*((check(), sync()) for _ in range(turns)), strict=True)
    recorded = bench.run("palisade", "log", "--json", "--session", session).count('"passed"')
    if recorded != turns + 1:
        raise BenchError(f"{turns + 1} checks left {recorded} records")
    return statistics.median(checks), statistics.median(syncs)


def checks(bench: Bench) -> Iterator[Row]:
    site = stage(bench)
    bench.enter("small")
    Path("notes.txt").write_text("notes\n")
    bench.run("palisade", "daemon", "start")
    for name, runtime, program, way in (
        ("Python", "python3", "timed.py", "check"),
        ("TypeScript", "node", "timed.mjs", "check"),
        ("TypeScript", "node", "timed.mjs", "checkSync"),
    ):
        session = f"{name}-{way}"
        ours, sync = beside_a_sync(bench, session, runtime, str(site / program), session, way)
        yield Row(f"{name} SDK {way} / one disk sync", ours, sync, None)
        yield Row(f"{name} SDK {way}, beyond one sync", ours - sync, None, 0.3, "ms")
