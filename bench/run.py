#!/usr/bin/env python3
"""Measure Palisade against its speed and memory targets.

The binaries come from the folder in $PALISADE_BIN (default: target/release). Each ratio compares
the medians of two commands that ran in turns. Exit status: 0 if every target was met, 1 if one
was missed, 2 if a measurement could not be taken. `--quick` only checks that the benchmarks
work: its figures are not fit to quote, and a miss does not fail it.
"""

from __future__ import annotations

import argparse
import os
import pwd
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import commands
import ledgers
import mcp
import workbench
from harness import Bench, BenchError, Row, line

BINARIES = ("palisade", "palisade-shim")

BENCHMARKS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "hook": commands.hook,
    "start": commands.start,
    "daemon": commands.daemon,
    "supervisor": commands.supervisor,
    "compile": commands.compile_c,
    "git-status": commands.git_status,
    "grep": commands.grep,
    "tar": commands.tar,
    "patterns": commands.patterns,
    "ledger": ledgers.sizes,
    "record": ledgers.record,
    "rules": workbench.rules,
    "simulate": workbench.simulate,
    "relay": mcp.relay,
    "streams": mcp.streams,
}


def measure_all(scratch: Path, names: Sequence[str], quick: bool) -> int:
    bench, status = Bench(scratch, quick), 0
    print(line(("", "Palisade", "baseline", "ratio", "target", "")), flush=True)
    try:
        for name in names:
            try:
                for row in BENCHMARKS[name](bench):
                    print(line(row.cells()), flush=True)
                    status = max(status, int(row.missed and not quick))
            except BenchError as error:
                print(f"bench: {name}: {str(error).rstrip()}", file=sys.stderr, flush=True)
                status = 2
    finally:
        bench.run("palisade", "daemon", "stop")
    return status


def in_child(work: Callable[[], int], user: pwd.struct_passwd | None) -> int:
    """Only the child gives up root: the parent needs it to remove the scratch folder."""
    child = os.fork()
    if child != 0:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return status if status >= 0 else 2
    status = 2
    try:
        if user:
            os.setgroups([])
            os.setgid(user.pw_gid)
            os.setuid(user.pw_uid)
        status = work()
    except KeyboardInterrupt:
        status = 130
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def make_scratch() -> Path:
    """On a real disk, and not in a temporary folder, which has rules of its own."""
    try:
        parent = Path("/home") if os.geteuid() == 0 else Path.home() / ".cache"
        parent.mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="palisade-bench-", dir=parent)).resolve()
    except OSError as error:
        print(f"bench: using /var/tmp, so figures may differ: {error}", file=sys.stderr)
        return Path(tempfile.mkdtemp(prefix="palisade-bench-", dir="/var/tmp"))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", action="append", choices=BENCHMARKS, help="may be repeated")
    parser.add_argument("--quick", action="store_true", help="small inputs and few turns")
    options = parser.parse_args()
    names = [name for name in BENCHMARKS if name in (options.only or BENCHMARKS)]
    release = Path(__file__).resolve().parent.parent / "target/release"
    built = Path(os.environ.get("PALISADE_BIN") or release)
    fills = "ledger" in names or "simulate" in names
    needed = (*BINARIES, "examples/fill") if fills else BINARIES
    if missing := [name for name in needed if not (built / name).is_file()]:
        print(f"bench: no {missing[0]} in {built}; build it, or set PALISADE_BIN", file=sys.stderr)
        return 2

    os.umask(0o022)
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
    scratch = make_scratch()
    try:
        (scratch / "bin").mkdir()
        for name in BINARIES:
            Path(shutil.copyfile(built / name, scratch / "bin" / name)).chmod(0o755)
        if fills:
            Path(shutil.copyfile(built / "examples/fill", scratch / "bin/fill")).chmod(0o755)
        if user:
            os.chown(scratch, user.pw_uid, user.pw_gid)
        return in_child(lambda: measure_all(scratch, names, options.quick), user)
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    sys.exit(main())
