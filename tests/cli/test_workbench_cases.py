"""`policy test` and `policy build`, and the files that they read."""

import json
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

SAMPLES = Path(__file__).parent / "samples/v1/workbench"
CONTROLS, CASES = ((SAMPLES / it).read_text() for it in ("controls.toml", "cases.toml"))
SAVED = {"plain": lambda it: it, "windows": lambda it: "\ufeff" + it.replace("\n", "\r\n")}


def case(**fields):
    return "[[case]]\n" + "".join(f"{name} = {json.dumps(it)}\n" for name, it in fields.items())


def build(home, text, name="controls.toml"):
    return home.palisade("policy", "build", home.write(name, text), "-o", ".palisade/built.cedar")


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", ["controls.toml", "controls.json"])
def test_version_1_controls_compile_into_what_version_1_cases_expect(home, name, saved):
    home.write(".palisade/tests.toml", SAVED[saved](CASES))
    assert home.palisade("policy", "test").returncode == 5
    text = CONTROLS if name.endswith("toml") else json.dumps(tomllib.loads(CONTROLS), indent=1)
    assert build(home, SAVED[saved](text), name).returncode == 0
    built = home.file(".palisade/built.cedar")
    home.write(built, SAVED[saved](built.read_text()))
    result = home.json("policy", "test")
    assert [it for it in result["cases"] if not it["ok"]] == []
    assert result["passed"] == CASES.count("[[case]]")
    assert not home.state.exists()


def test_built_controls_bind_a_running_command(home):
    home.write("secrets/plan", "the plan\n")
    assert home.script("cat secrets/plan").stdout == "the plan\n"
    build(home, CONTROLS)
    refused = home.script("cat secrets/plan")
    assert refused.stdout == "" and "deny-path-secrets" in refused.stderr


@pytest.mark.parametrize("line", ["rm -fr a", "rm -Rf a", "rm --recursive --force a"])
def test_a_listed_command_is_matched_in_its_usual_spellings(home, line):
    build(home, CONTROLS)
    cases = case(run=line, verdict="deny") + case(run="rm -f a", verdict="allow")
    home.write(".palisade/tests.toml", cases)
    assert home.json("policy", "test")["passed"] == 2


def test_build_replaces_only_its_own_output(home):
    assert [build(home, it).returncode for it in (CONTROLS, "")] == [0, 0]
    mine = home.write(".palisade/built.cedar", "// Mine.\n")
    assert build(home, CONTROLS).returncode == 8
    assert mine.read_text() == "// Mine.\n"


@pytest.mark.parametrize(
    ("command", "text", "words"),
    [
        ("test", case(run="ls", verdcit="allow"), [":3:", "`verdcit`", "mean `verdict`"]),
        ("test", case(run="ls", verdict="alow"), [":3:", "mean `allow`"]),
        ("test", case(run="ls"), ["case 1", "needs a verdict"]),
        ("test", case(run="ls", read="a", verdict="deny"), ["exactly one"]),
        ("test", case(connect="https://a.example/", verdict="deny"), ["HOST:PORT"]),
        ("test", "version = 2\n", ["version 2"]),
        ("test", "", ["no cases"]),
        ("build", '[paths]\ndenny = ["a"]\n', [":2:", "`denny`", "mean `deny`"]),
        ("build", '[commands]\ndeny = ["a | b"]\n', [":2:", "shell syntax"]),
        ("build", "version = 2\n", ["version 2"]),
    ],
)
def test_a_slip_is_named(shared_home, command, text, words):
    done = shared_home.palisade("policy", command, shared_home.write("slip.toml", text))
    assert done.returncode == 6
    assert [it for it in words if it not in done.stderr] == [], done.stderr


@pytest.mark.parametrize("path", [".", ".palisade", ".palisade/tests", ".palisade/tests/a.toml"])
def test_cases_meet_the_projects_rules_however_they_are_named(home, path):
    build(home, CONTROLS)
    home.write(".palisade/tests/a.toml", case(read="secrets/a", verdict="deny"))
    assert home.json("policy", "test", path)["passed"] == 1


def test_failures_are_reported_safely_on_the_terminal_and_as_junit(home):
    cases = [
        case(read=".env", verdict="deny", rule="hide-dotenv"),
        case(read=".env", verdict="deny", rule="hide-credentials"),
        case(name="\x1b[2J\x00]]><b>\nFAILED\u202e", run="ls", verdict="deny"),
    ]
    home.write(".palisade/tests.toml", "".join(cases))
    done = home.palisade("policy", "test", "--junit", "out/junit.xml")
    lines = done.stdout.splitlines()
    assert (done.returncode, len(lines), lines[-1]) == (5, 3, "1 passed, 2 failed")
    assert all(it.isprintable() for it in lines)
    report = ElementTree.parse(home.file("out/junit.xml"))
    assert len(report.findall(".//testcase")) == 3
    assert [it.get("message") for it in report.iter("failure")] == [
        "expected deny by hide-credentials, and got deny by hide-dotenv",
        "expected deny, and got allow by run-anything",
    ]


@pytest.mark.parametrize("pack", ["default", "strict", "ci"])
def test_a_pack_is_signed_only_while_its_tests_pass(home, pack):
    home.palisade("policy", "test", pack, check=True)
    home.palisade("pack", "keygen", "key", check=True)
    home.palisade("pack", "init", "pack", "--pack", pack, check=True)
    sign = ("pack", "build", "pack", "--version", "1", "--key", "key", "-o")
    home.palisade(*sign, "good.json", check=True)
    home.write("pack/tests/more.toml", case(name="wishful", run="ls", verdict="deny"))
    done = home.palisade(*sign, "bad.json")
    assert done.returncode == 5 and "wishful" in done.stderr
    assert home.file("good.json").exists() and not home.file("bad.json").exists()
