"""What the MCP relay adds to a tool call, and what a long stream does to a relay's memory."""

import contextlib
import http.client
import json
import os
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import IO

from harness import Bench, BenchError, Row, Timer

WRAP = ("palisade", "mcp", "wrap", "--name", "bench")
TOOL = {"name": "read_file", "description": "Reads a file.", "inputSchema": {"type": "object"}}
CALL = {"name": "read_file", "arguments": {"path": "notes.txt"}}
SHORT_MIB, LONG_MIB = 16, 1024
# What an allocator may keep or give back between two looks.
FLAT_MIB = 1

# Answers at once, so that a call's time is the transport's. It first sends `mib` MiB of events.
SERVER = """
import json, sys
for line in sys.stdin:
    frame = json.loads(line)
    for _ in range(frame.get("params", {}).get("arguments", {}).get("mib", 0)):
        sys.stdout.write(EVENT * 1024)
    result = {"tools": [TOOL]} if frame["method"] == "tools/list" else {}
    if "id" in frame:
        print(json.dumps({"jsonrpc": "2.0", "id": frame["id"], "result": result}), flush=True)
"""


def frame(method: str, params: object, **fields: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **fields, "method": method, "params": params}).encode()


# A KiB, with its line's end.
EVENT = frame("notifications/message", {"level": "info", "data": "x" * 900}).ljust(1023) + b"\n"


def server(bench: Bench) -> tuple[str, ...]:
    script = bench.home / "server.py"
    script.write_text(f"TOOL, EVENT = {TOOL!r}, {EVENT.decode()!r}{SERVER}")
    return (bench.which("python3"), str(script))


@contextlib.contextmanager
def running(bench: Bench, *argv: str) -> Iterator[tuple[int, IO[bytes], IO[bytes]]]:
    words, pipe = (bench.which(argv[0]), *argv[1:]), subprocess.PIPE
    with subprocess.Popen(words, env=bench.env, stdin=pipe, stdout=pipe) as process:
        assert process.stdin and process.stdout
        try:
            yield process.pid, process.stdin, process.stdout
        finally:
            process.terminate()


def call_timer(feed: IO[bytes], answers: IO[bytes]) -> Timer:
    request = frame("tools/call", CALL, id=1) + b"\n"

    def once() -> float:
        start = time.perf_counter_ns()
        os.write(feed.fileno(), request)
        answer = answers.readline()
        elapsed = time.perf_counter_ns() - start
        if b'"result"' not in answer:
            raise BenchError(f"the call was answered with {answer!r}")
        return elapsed / 1e6

    return once


def sync_timer(file: IO[bytes]) -> Timer:
    """Appends about one record and syncs it, as the ledger does."""

    def once() -> float:
        start = time.perf_counter_ns()
        os.write(file.fileno(), b"x" * 700)
        os.fdatasync(file.fileno())
        return (time.perf_counter_ns() - start) / 1e6

    return once


def relay(bench: Bench) -> Iterator[Row]:
    bench.enter("small")
    Path("notes.txt").write_text("notes\n")
    command, turns = server(bench), bench.size(3000)
    bench.run("palisade", "mcp", "pin", "--name", "bench", "--", *command)
    with (
        running(bench, *WRAP, "--session", "timed", "--", *command) as (_, *relayed),
        running(bench, *command) as (_, *direct),
        (bench.home / "synced").open("ab") as file,
    ):
        timers = [call_timer(*relayed), call_timer(*direct), sync_timer(file)]
        times: list[list[float]] = [[] for _ in timers]
        for timer in timers:
            timer()
        if not bench.quick:
            os.sync()
        for turn in range(turns):
            for which in ((turn + it) % 3 for it in range(3)):
                times[which].append(timers[which]())
    bench.run("palisade", "mcp", "pin", "--remove", "bench")
    recorded = bench.run("palisade", "log", "--json", "--session", "timed").count("mcp__bench__")
    if recorded != turns + 1:
        raise BenchError(f"{turns + 1} calls left {recorded} records")
    ours, theirs, sync = map(statistics.median, times)
    yield Row("MCP tool call, relayed / direct", ours, theirs, None)
    yield Row("one append and disk sync", sync, None, None, "ms")
    yield Row("what the relay adds beyond one sync", ours - theirs - sync, None, 0.3, "ms")


def peak(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def growth(bench: Bench, name: str, pid: int, stream: Callable[[int], int]) -> Iterator[Row]:
    """`stream` has so many MiB sent, and gives the number of bytes that arrived."""
    peaks, long = [], bench.size(LONG_MIB)
    for mib in (SHORT_MIB, long):
        if (arrived := stream(mib)) < mib << 20:
            raise BenchError(f"{name}: {arrived} bytes of {mib} MiB arrived")
        peaks.append(peak(pid))
    yield Row(f"{name}, peak RSS after {SHORT_MIB} MiB", peaks[0], None, None)
    yield Row(f"{name}, growth over {long:,} MiB more", peaks[1] - peaks[0], None, FLAT_MIB)


def streaming(mib: int) -> bytes:
    return frame("tools/call", {"name": "stream", "arguments": {"mib": mib}}, id=1)


class Events(BaseHTTPRequestHandler):
    """Sends as many MiB of events as the path says."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for _ in range(int(self.path[1:])):
            self.wfile.write(b"data: %s\n" % EVENT * 1024)

    def log_message(self, *_: object) -> None:
        pass


def over_http(bench: Bench, name: str, upstream: str, body: bytes) -> Iterator[Row]:
    with running(bench, "palisade", "proxy", "--upstream", upstream) as (pid, _, said):
        address = said.readline().decode().strip().removeprefix("http://")

        def stream(mib: int) -> int:
            with contextlib.closing(http.client.HTTPConnection(address)) as connection:
                connection.request("POST", f"/{mib}", body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                return sum(map(len, iter(lambda: response.read(1 << 16), b"")))

        yield from growth(bench, name, pid, stream)


def streams(bench: Bench) -> Iterator[Row]:
    bench.enter("small")
    with running(bench, *WRAP, "--", *server(bench)) as (pid, feed, answers):

        def stream(mib: int) -> int:
            os.write(feed.fileno(), streaming(mib) + b"\n")
            arrived = 0
            while answers.readline() == EVENT:
                arrived += len(EVENT)
            return arrived

        yield from growth(bench, "stdio relay", pid, stream)

    with HTTPServer(("127.0.0.1", 0), Events) as upstream:
        threading.Thread(target=upstream.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{upstream.server_address[1]}"
            yield from over_http(bench, "MCP proxy", url, streaming(0))
            yield from over_http(bench, "model proxy", url, b'{"model":"small","stream":true}')
        finally:
            upstream.shutdown()
