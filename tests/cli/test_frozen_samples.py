"""What version 1 of each format stored still opens. The samples never change: add new ones."""

import json
import shutil
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parent / "samples/v1"
FIRST_KEY = (SAMPLES / "first.vkey").read_text().strip()


@pytest.fixture
def home(home):
    """Holds the samples, as if they had been stored there."""
    places = {"state": home.state, "config": home.config, "project": home.project}
    for path in (it for it in SAMPLES.rglob("*") if it.is_file()):
        top, *rest = path.relative_to(SAMPLES).parts
        content = path.read_bytes()
        if path.name in ("trusted.json", "installed.json"):
            content = content.replace(b"/home/dev/app", bytes(home.project))
            content = content.replace(b"/home/dev", bytes(home.path))
        home.write(places.get(top, home.path / top).joinpath(*rest), content)
    return home


def test_the_ledger_verifies_reads_and_grows(home):
    stored = [
        json.loads(line)
        for segment in sorted((SAMPLES / "state/ledger").glob("*.jsonl"))
        for line in segment.read_text().splitlines()
    ]
    pins = ("--key", FIRST_KEY, "--since", home.file("~/checkpoint"))
    assert home.json("verify", *pins)["records"] == len(stored)
    counts = home.json("report")["counts"]
    assert (counts["unknown"]["count"], counts["calls"]["count"]) == (0, 6)
    assert len({it["kind"] for it in stored}) == 13

    home.confined("true", check=True)
    assert home.records()[: len(stored)] == stored
    assert home.json("verify", *pins)["records"] > len(stored)


def test_the_proof_and_the_bundle_verify(home):
    proof = home.json("verify", home.file("~/record.tlog-proof"), "--key", FIRST_KEY)
    assert proof["record"]["verdict"] == "deny"
    bundle = home.json("bundle", "inspect", home.file("~/bundle.zip"), "--key", FIRST_KEY)
    assert (bundle["counts"]["calls"], bundle["counts"]["stopped"]) == (3, 1)

    again = home.json("bundle", "build", "--session", "sample", "-o", "again.zip")
    # The id covers the manifest's `home`, which the sample lacks.
    assert again["bundle"] | {"id": None} == bundle["bundle"] | {"id": None}
    assert len(again["bundle"]["policies"]) == 2


def test_settings_grants_and_trust_still_count(home):
    home.palisade("policy", "validate", check=True)
    assert home.json("check", "--", "git", "clean", "-f")["verdict"] == "allow"
    assert len(home.json("status")["grants"]) == 1
    home.mkdir("~/shared")
    home.script("echo written > ~/shared/file", check=True)
    shutil.rmtree(home.file(".palisade"))
    assert home.script("echo written > ~/shared/file").returncode != 0


def test_uninstall_gives_back_the_settings_from_before(home):
    home.write("~/.claude/settings.json", (SAMPLES / "settings.json").read_bytes())
    home.palisade("uninstall", "claude", check=True)
    assert home.file("~/.claude/settings.json").read_text() == '{ "model": "opus" }\n'
