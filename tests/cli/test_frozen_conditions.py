"""Version 1 of tokens, requests, histories and their records still opens. Never edit a sample."""

import zipfile
from pathlib import Path

import pytest
import verify_ledger
from token_forge import payload_of

SAMPLES = Path(__file__).parent / "samples/v1/conditions"
BOSS = (SAMPLES / "boss.vkey").read_text().strip()


@pytest.fixture
def home(home):
    """Holds the samples, as if they had been stored there."""
    for path in (it for it in SAMPLES.rglob("*") if it.is_file()):
        name = path.relative_to(SAMPLES)
        home.write(
            home.state.joinpath(*name.parts[1:]) if name.parts[1:] else name, path.read_bytes()
        )
    home.write_policy((SAMPLES / "user.cedar").read_text())
    return home


def test_a_history_and_held_tokens_still_count(home):
    def rules(program, session):
        home.palisade("run", "--session", session, "--", program)
        return home.last("decision")["rules"]

    assert rules("deploy", "sample") == ["one-deploy"]
    assert rules("mail", "sample") == ["no-mail-after-customers"]
    assert [rules(it, "new") for it in ("deploy", "mail", "migrate")] == [["run-anything"]] * 3
    for held in home.json("token", "list")["tokens"]:
        home.palisade("token", "remove", held["id"], check=True)
    assert rules("migrate", "new") == ["migrate-needs-tokens"]


def test_a_delegation_verifies_and_a_request_is_signed_as_before(home):
    found = home.json("token", "verify", "delegation.token", "--key", BOSS, "--scope", "db")
    assert len(found["signers"]) == 2
    now = payload_of(home.palisade("token", "mint", "approval", "request.json", check=True).stdout)
    then = payload_of((SAMPLES / "approval.token").read_text())
    assert all(now[it] == then[it] for it in ("grants", "record", "bound_to"))


def test_the_records_and_the_bundle_verify_and_read(home):
    assert home.json("verify")["records"] == verify_ledger.verify(home.ledger, None, None) == 14
    assert home.json("report")["counts"]["unknown"]["count"] == 0
    shown = home.palisade("log", check=True).stdout
    assert "marked customers" in shown and home.last("approval")["approvers"][0] in shown
    assert {"situation", "added"} <= home.last("decision").keys()

    assert home.json("verify", "bundle.zip")["records"] == 7
    with zipfile.ZipFile(SAMPLES / "bundle.zip") as bundle:
        assert payload_of(bundle.read("manifest.json").decode())["home"] == "/home/dev/home"
