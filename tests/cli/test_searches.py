"""A search is spared the broker, and is held as firmly as any other command."""

import subprocess

import pytest
from scratch_home import SECRET, eventually

# It waits on its input, with its rules in place, until the test lets it go on.
HELD = "echo ready; head -n1 >/dev/null; grep -rI . ."


@pytest.fixture
def home(home):
    home.write("app/.env.local", f"{SECRET}\n")
    home.write("app/src/main.c", "needle in main\n")
    home.write("lib/util.c", "needle in util\n")
    return home


def held_search(home):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    search = home.spawn("palisade", "run", "--", "sh", "-c", HELD, **pipes)
    assert search.stdout.readline() == "ready\n"
    return search


def holds_the_lock(home):
    return home.run("flock", "-n", home.state, "true").returncode == 1


@pytest.mark.parametrize("line", ["grep -r . .", "find . -type f -execdir cat {} +"])
def test_it_finds_all_but_the_secrets_and_is_told_why(home, line):
    assert home.run("sh", "-c", f"{line} | grep -ac {SECRET}").stdout == "2\n"
    done = home.palisade("run", "--", "sh", "-c", line, errors="replace")
    assert SECRET not in done.stdout
    assert "needle in main" in done.stdout and "needle in util" in done.stdout
    for name in (".env", "app/.env.local"):
        assert f"denied reading `{home.file(name)}`" in done.stderr


def test_files_that_arrive_meanwhile_are_found_and_a_secret_saved_anew_is_not(home):
    search = held_search(home)
    assert holds_the_lock(home)
    for name in ("new.txt", "app/new.txt", "fresh/deep/new.txt", "lib/new.txt"):
        home.write(name, f"arrived at {name}\n")
    for name in (".env", ".env.production", "app/.env.local", "fresh/.env"):
        home.write(name, f"{SECRET}\n")
    found, _ = search.communicate("\n")
    assert found.count("arrived at") == 4 and SECRET not in found


@pytest.mark.parametrize("move", ["mv .env lib/.env", "ln .env lib/.env", "mv app lib/app"])
def test_no_command_carries_a_secret_into_a_folder_that_it_was_granted(home, move):
    search = held_search(home)
    mover = home.spawn("palisade", "run", "--", "sh", "-c", f"touch begun; {move}")
    eventually(home.file("begun").exists)
    home.confined("mv lib/util.c lib/other.c", check=True)
    assert mover.poll() is None
    assert SECRET not in search.communicate("\n")[0]
    assert mover.wait() == 0
    assert SECRET not in home.palisade("run", "--", "grep", "-r", ".", "lib").stdout


def test_other_commands_are_not_taken_for_a_search(home):
    build = "grep -r needle lib; cp /bin/echo new; ./new started"
    assert home.confined(build, check=True).stdout.endswith("started\n")


def test_a_crowded_folder_falls_back_to_the_broker(home):
    home.shell("seq 3100 | xargs touch")
    search = held_search(home)
    assert not holds_the_lock(home)
    found, said = search.communicate("\n")
    assert "needle in util" in found and SECRET not in found and "hide-dotenv" in said
