"""Everyday commands in a project that holds a secret: bare, and in each sandbox."""

import contextlib
import io
import itertools
import os
import sys
import tarfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rivals
from harness import PALISADE, SECRET, Bench, BenchError, Row, Timer

sys.path.append(str(Path(__file__).resolve().parent.parent))
from corpus import linux  # noqa: E402

LONG_AGO = (1_000_000_000, 1_000_000_000)
SOURCES, ARCHIVED, UNITS = 20_000, 2_000, 4
PR_SET_NO_NEW_PRIVS = 38

Results = Iterator[Row | rivals.Standing]


def fill(root: Path, files: int, text: Callable[[int], str]) -> None:
    for number in range(files):
        folder = root / f"pkg{number // 1000}" / f"mod{number // 50 % 20}"
        if number % 50 == 0:
            folder.mkdir(parents=True)
        file = folder / f"file{number}.txt"
        file.write_text(text(number))
        # Git reads again every file that is as new as its index.
        os.utime(file, LONG_AGO)


def source_text(number: int) -> str:
    return f"let value = compute({number % 100}); // an ordinary line of source\n" * 30


def enter_with_secret(bench: Bench, name: str) -> bool:
    if new := bench.enter(name):
        Path(".env").write_text(f"API_KEY={SECRET}\n")
        Path(".gitignore").write_text(".env\n")
    bench.expect_hidden(".env")
    return new


def enter_sources(bench: Bench) -> None:
    if enter_with_secret(bench, "sources"):
        fill(Path("src"), SOURCES, source_text)
        Path("src/found.txt").write_text("needle\n")
        os.utime("src/found.txt", LONG_AGO)
        bench.run("git", "add", "-A")
        bench.run("git", "commit", "-qm", "first")


def restrict_thread() -> None:
    linux.libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    linux.forbid_user_namespaces()


def has_user_namespaces(bench: Bench) -> bool:
    return bench.run("sh", "-c", "unshare --user true && echo yes; true") == "yes\n"


def workload(
    bench: Bench,
    name: str,
    argv: Sequence[str],
    targets: tuple[float, float],
    seconds: float,
    reset: Callable[[], None] = lambda: None,
) -> Results:
    """`targets` are those with user namespaces and without."""

    def timer(wrapper: Sequence[str]) -> Timer:
        timed = bench.timer((*wrapper, *argv))

        def once() -> float:
            reset()
            return timed()

        return once

    # A seccomp filter binds one thread and what it starts, so both kinds can take turns.
    with ThreadPoolExecutor(1, initializer=restrict_thread) as restricted:
        if restricted.submit(has_user_namespaces, bench).result():
            raise BenchError("user namespaces could not be refused")
        restricted.submit(bench.expect_hidden, ".env").result()
        ours = timer(PALISADE)
        timers = {
            rivals.BARE: timer(()),
            rivals.RESTRICTED: lambda: restricted.submit(ours).result(),
        }
        if has_user_namespaces(bench):
            timers[rivals.OURS] = ours
        standing = rivals.race(bench, name, timers, timer, seconds)

    yield standing
    medians, bare = standing.medians, standing.medians[rivals.BARE]
    if rivals.OURS in medians:
        yield Row(f"`{name}` / bare", medians[rivals.OURS], bare, targets[0])
    yield Row(f"`{name}`, no user namespaces / bare", medians[rivals.RESTRICTED], bare, targets[1])
    if rivals.OURS not in medians:
        raise BenchError("this machine refuses user namespaces, so there is no figure with them")


def compile_c(bench: Bench) -> Results:
    enter_with_secret(bench, "c")
    headers = "".join(f"#include <{it}.h>\n" for it in ("stdio", "stdlib", "string", "unistd"))
    body = '(int n) { int s = 0; while (n--) s += printf("%d", rand() % (n + 1)); return s; }\n'
    units = [f"unit{number}.c" for number in range(UNITS)]
    for number, unit in enumerate(units):
        Path(unit).write_text(headers + "".join(f"int f{number}_{n}{body}" for n in range(12)))
    Path("main.c").write_text("int main(void) { return 0; }\n")
    argv = ("cc", "-O2", "-o", "app", "main.c", *units)
    yield from workload(bench, "cc -O2", argv, (1.05, 1.1), 12)


def git_status(bench: Bench) -> Results:
    enter_sources(bench)
    yield from workload(bench, "git status", ("git", "status"), (1.1, 2), 4)


def grep(bench: Bench) -> Results:
    enter_sources(bench)
    argv = ("grep", "-r", "--exclude=.env", "needle", "src")
    yield from workload(bench, "grep -r", argv, (1.15, 3.5), 6)


def tar(bench: Bench) -> Results:
    enter_with_secret(bench, "archive")
    with tarfile.open("files.tar", "w") as archive:
        for number in range(ARCHIVED):
            data = source_text(number).encode()
            member = tarfile.TarInfo(f"out/mod{number // 50}/file{number}.txt")
            member.size, member.mtime = len(data), LONG_AGO[1]
            archive.addfile(member, io.BytesIO(data))

    # Ext4 is slow to reuse inodes that were just freed, so nothing is deleted between turns.
    turns, spent = itertools.count(), bench.home / "unpacked"
    spent.mkdir()

    def reset() -> None:
        with contextlib.suppress(FileNotFoundError):
            os.rename("out", spent / str(next(turns)))

    yield from workload(bench, "tar x", ("tar", "xf", "files.tar"), (2.5, 2.5), 3, reset)
