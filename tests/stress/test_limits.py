"""Each stated limit, well below it and just past it, with a cap on every process's memory.

An attempt gives the refusal, or `None` once it has seen its input take effect.
"""

import itertools
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from scratch_home import eventually
from stress_rig import LENGTH, forbid, submission, submitter

KIB, MIB = 1 << 10, 1 << 20
# Heap and thread stacks, of which the daemon's are 32 MiB each.
CAP = 768 * MIB
NO_MAKE = 'resource == Program::"make"'
NUMBERS = itertools.count()
PING = {"jsonrpc": "2.0", "id": "after", "method": "ping"}


@pytest.fixture(scope="module")
def capped(new_home):
    with new_home() as home:
        plain = home.run
        home.run = lambda *words, **options: plain("prlimit", f"--data={CAP}", *words, **options)
        home.uncapped = plain
        yield home


@pytest.fixture
def home(capped):
    """Fails a test in which the daemon died: the next caller would quietly start another."""
    daemon = capped.json("daemon", "start")["pid"]
    yield capped
    survivor = capped.daemon_pid()
    shutil.rmtree(capped.config, ignore_errors=True)
    assert survivor == daemon


def test_the_cap_binds_commands_and_the_daemon(home):
    greedy = ("python3", "-c", f"import mmap; mmap.mmap(-1, {CAP}, mmap.MAP_PRIVATE)")
    assert home.uncapped(*greedy).returncode == 0
    assert "Cannot allocate memory" in home.run(*greedy).stderr
    limit = ("prlimit", f"--pid={home.daemon_pid()}", "--data", "--noheadings", "--output=SOFT")
    assert int(home.uncapped(*limit).stdout) == CAP


def filled(template, size, unit):
    """`template` in `size` bytes: FILL becomes as many of `unit` as fit, and spaces follow."""
    room = size - len(template) + len("FILL")
    return template.replace("FILL", unit * (room // len(unit))).ljust(size)


def refusal(answer):
    return None if answer.verdict == "allow" else answer.reason


# Hook payloads and shell lines


def payload_of_text(home, size):
    payload = home.payload("Write", {"file_path": "big", "content": "FILL"})
    return refusal(home.send("claude", filled(json.dumps(payload), size, "x")))


def payload_of_values(home, size):
    payload = json.dumps(home.payload("mcp__store__put", {"rows": "ROWS"}))
    return refusal(home.send("claude", filled(payload.replace('"ROWS"', "[FILL0]"), size, "0,")))


def line_of(template, unit):
    return lambda home, size: refusal(home.bash(filled(template, size, unit)))


def nested_line(home, depth):
    return refusal(home.bash("echo $(" * depth + "true" + ")" * depth))


def message(home, size):
    line = submission(home, {"type": "read", "path": "notes.txt"}).ljust(size - 1)
    reply = json.loads(home.run(*submitter(home), input=line + "\n", check=True).stdout)
    return None if reply and reply["answered"]["allowed"] else f"the daemon answered {reply}"


def job_step(home, size):
    file = home.write("job.toml", f'[[step]]\nrun = "{filled("true FILL", size, "x")}"\n')
    done = home.palisade("job", "submit", file)
    if done.returncode != 0:
        return done.stderr
    eventually(lambda: home.json("job", "status", done.stdout.strip())["steps_done"] == 1)


# Policies


def policy(rules):
    """The rule `no-make` gets a new id each time, to tell it from the last good policy's."""

    def attempt(home, size):
        name = f"no-{next(NUMBERS):04}"
        home.write_policy(rules(size).replace("no-make", name))
        if name in home.json("check", "--", "make")["rules"]:
            return None
        done = home.palisade("policy", "validate")
        assert done.returncode == 6, done
        return done.stderr

    return attempt


def nested_rule(depth):
    return forbid("no-make", "run", "(" * (depth - 1) + NO_MAKE + ")" * (depth - 1))


def operators(count):
    # The braces count as one.
    return forbid("no-make", "run", " && ".join([NO_MAKE] * count))


def many_rules(count):
    scope = 'principal, action == Action::"run", resource == Program::"tool{}"'
    others = (f"forbid ({scope.format(it)});\n" for it in range(count - 1))
    return forbid("no-make", "run", NO_MAKE) + "".join(others)


def long_file(size):
    return filled(forbid("no-make", "run", NO_MAKE) + "FILL", size, f"// {'x' * 76}\n")


def alternatives(count):
    glob = 'resource in Glob::"$PROJECT/{' + ",".join(f"f{it}" for it in range(count)) + '}"'
    return forbid("no-make", "run", NO_MAKE) + forbid("no-files", "write", glob)


def write_among_globs(home, globs, matching):
    """The rule forbids only a file that matches one more glob than this one does."""
    marks = [f"-{it}-" for it in range(globs)]
    condition = " && ".join(f'resource in Glob::"~/area/*{it}*"' for it in [*marks, "never"])
    permit = 'permit (principal, action == Action::"write", resource in Path::"~/area");\n'
    home.write_policy(permit + forbid("all-at-once", "write", condition))
    path = home.mkdir("~/area") / "".join(marks[-matching:])
    return refusal(home.hook("Write", {"file_path": str(path)}))


def pack(home, size):
    folder, key, file = (home.file(f"~/pack-{size}{it}") for it in ("", ".key", ".pack"))
    home.palisade("pack", "init", folder, check=True)
    home.palisade("pack", "keygen", key, check=True)
    home.write(folder / "company.cedar", long_file(size))
    done = home.palisade("pack", "build", folder, "--version=1", "--key", key, "-o", file)
    if done.returncode != 0:
        return done.stderr
    assert file.stat().st_size > size
    home.palisade("pack", "inspect", file, check=True)


# MCP, with `cat` as the server: what passes comes back


def relayed(frame):
    def attempt(home, size):
        sent, after = frame(size), json.dumps(PING)
        words = ("mcp", "wrap", "--name", "echo", "--", "cat")
        done = home.palisade(*words, input=f"{sent}\n{after}\n", check=True)
        *answers, last = done.stdout.splitlines()
        assert last == after
        return None if answers == [sent] else json.loads(answers[0])["error"]["message"]

    return attempt


def tool_call(arguments):
    params = f'{{"name":"put","arguments":{{"rows":{arguments}}}}}'
    return f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}'


def batch(count):
    return json.dumps([PING | {"id": it} for it in range(count)])


def paths(count):
    return tool_call(json.dumps([{"path": f"file{it}"} for it in range(count)]))


@dataclass
class Limit:
    attempt: Callable
    most: int
    # In the refusal.
    words: str
    below: int = 0
    # Of the limit, what is taken up besides the input.
    overhead: int = 0


LIMITS = {
    "payload-text": Limit(payload_of_text, 64 * MIB, "64 MiB"),
    "payload-values": Limit(payload_of_values, 64 * MIB, "64 MiB", below=MIB),
    "line-word": Limit(line_of("echo FILL", "x"), MIB, "1 MiB"),
    "line-escapes": Limit(line_of("echo 'FILL'", "\x01"), MIB, "1 MiB"),
    "line-words": Limit(line_of("echo FILL", "x "), MIB, "1 MiB"),
    "line-commands": Limit(line_of("FILLtrue", "ls;"), MIB, "1 MiB", below=32 * KIB),
    "line-nesting": Limit(nested_line, 128, "128"),
    "message": Limit(message, 8 * MIB, "the daemon answered None"),
    "job-step": Limit(job_step, 127 * KIB, "127 KiB"),
    "rule-nesting": Limit(policy(nested_rule), 128, "limit of 128"),
    "rule-operators": Limit(policy(operators), 1024, "1024 operators"),
    "layer-rules": Limit(policy(many_rules), 10_000, "limit of 10000", below=500),
    "layer-bytes": Limit(policy(long_file), 16 * MIB, "16 MiB", below=256 * KIB),
    "glob-alternatives": Limit(policy(alternatives), 256, "256 alternatives"),
    "globs-on-a-path": Limit(lambda home, it: write_among_globs(home, it, it), 8, "rule:", below=3),
    "pack": Limit(pack, 16 * MIB, "16 MiB", below=256 * KIB, overhead=MIB // 2),
    "frame-text": Limit(
        relayed(lambda it: filled(tool_call('"FILL"'), it, "x")), 64 * MIB, "64 MiB"
    ),
    "frame-values": Limit(
        relayed(lambda it: filled(tool_call("[FILL0]"), it, "0,")), 64 * MIB, "64 MiB", below=MIB
    ),
    "frame-nesting": Limit(
        relayed(lambda it: tool_call("[" * (it - 3) + "]" * (it - 3))), 127, "Palisade"
    ),
    "frame-batch": Limit(relayed(batch), 1000, "1000"),
    "frame-paths": Limit(relayed(paths), 10_000, "10000"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_input_past_a_limit_is_refused_and_input_below_it_is_taken(home, name):
    limit = LIMITS[name]
    for size in (limit.most + 1, 10 * limit.most)[:LENGTH]:
        assert limit.words in (limit.attempt(home, size) or "it was taken"), size
    for size in (limit.below or limit.most // 10, limit.most - limit.overhead)[:LENGTH]:
        assert limit.attempt(home, size) is None, size


def test_a_combination_of_globs_past_those_tabulated_is_denied(home):
    assert "rule:" in write_among_globs(home, 24, matching=5)
    assert write_among_globs(home, 5, matching=5) is None


@pytest.mark.parametrize(("mode", "most"), [("enforce", 20), ("monitor", 100)])
def test_refusals_past_the_limit_are_applied_and_not_recorded(home, mode, most):
    rule = forbid("no-notes", "write", 'resource in Glob::"$PROJECT/**/*.note"')
    home.write_policy(f'@mode("{mode}") {rule}')
    for count in (most // 10, most + 1):
        each = f"mkdir {mode}{count}-$n; true >{mode}{count}-$n/a.note || echo refused"
        done = home.script(f"for n in $(seq {count}); do {each}; done")
        assert done.stdout.count("refused") == (count if mode == "enforce" else 0)
        records = home.records()
        seq = max(it["seq"] for it in records if it["kind"] == "decision")
        refusals = [it for it in records if it["kind"] == "refusal" and it["decision"] == seq]
        assert sum(len(it["findings"]) for it in refusals) == min(count, most)


def test_a_record_past_the_limit_does_not_verify_and_a_large_one_does(home):
    assert line_of("echo 'FILL'", "\x01")(home, MIB // 4) is None
    home.palisade("ledger", "checkpoint", check=True)
    copy = home.file("~/copy")
    home.run("cp", "-r", home.ledger, copy, check=True)
    home.palisade("verify", copy, check=True)

    last = max(copy.glob("*.jsonl"))
    text = last.read_text()
    assert len(text) > MIB
    home.write(last, text.replace("\\u0001", "x" * 16 * MIB, 1))
    done = home.palisade("verify", copy)
    assert done.returncode == 2 and "16 MiB" in done.stdout + done.stderr, done
