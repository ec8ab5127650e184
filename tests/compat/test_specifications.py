"""The corners of DSSE and of C2SP's notes, checkpoints and witness that other tools may reach."""

import json
from base64 import b64decode, urlsafe_b64encode
from contextlib import closing

import pytest
from fleet_client import COSIGNER, Client, NoteKey, encode
from fleet_rig import Admin, Database, Fleet
from scratch_home import home_in
from token_forge import Person, with_envelope


@pytest.fixture(scope="module")
def fleet(scratch):
    with home_in(scratch) as home, closing(Fleet(Admin(home), Database())) as fleet:
        fleet.serve()
        yield fleet


@pytest.fixture
def device(fleet):
    device = Client(fleet)
    device.call("make")
    device.enroll(fleet.post("invitations", {})["invitation"]).ok()
    return device


def text_of(device):
    return device.checkpoint().partition("\n\n")[0] + "\n"


def test_an_envelope_may_be_in_url_safe_base64_or_begin_with_a_bad_signature(fleet):
    signer = Person("signer")
    # Wherever they fall, these bytes need the characters in which the two alphabets differ.
    token = signer.token("evidence", ["tested"], session="???~~~???~~~")
    envelope = json.loads(token)
    [signature] = envelope["signatures"]

    def url_safe(text):
        return urlsafe_b64encode(b64decode(text)).decode()

    def status(**fields):
        file = fleet.home.write("token", with_envelope(token, **fields))
        return fleet.home.palisade("token", "verify", file, "--key", signer.key).returncode

    payload, own = url_safe(envelope["payload"]), signature | {"sig": url_safe(signature["sig"])}
    assert payload != envelope["payload"] and status(payload=payload, signatures=[own]) == 0
    bad = {"keyid": Person("other").key, "sig": encode(bytes(64))}
    assert (status(signatures=[bad, signature]), status(signatures=[bad])) == (0, 2)


def test_a_malformed_checkpoint_is_not_cosigned(device):
    text, note = text_of(device), device.checkpoint()
    texts = [text.replace("\n2\n", it) for it in ("\n02\n", "\n+2\n")]
    texts += [text + "\nextension\n", text + "\x1b[2J\n"]
    lines = [f"—  {encode(bytes(68))}\n", f"— a+b {encode(bytes(68))}\n", "— short AAAA\n"]
    for bad in [*map(device.key.note, texts), *(note + it for it in lines)]:
        assert device.add_checkpoint(0, bad).status in (400, 403), bad
    assert device.add_checkpoint(0, device.key.note(text + "extension\n")).status == 200


def test_sixteen_post_quantum_signatures_fit(device):
    others = "".join(f"— witness{it}.invalid {encode(bytes(4700))}\n" for it in range(15))
    assert device.add_checkpoint(0, device.checkpoint() + others).status == 200


def test_a_cosignatures_time_is_below_two_to_the_63(device):
    home, witness, text = device.fleet.home, NoteKey("witness", kind=COSIGNER), text_of(device)
    home.write(f"ledger/{0:016}.jsonl", b"".join(it + b"\n" for it in device.lines))

    def status(seconds):
        signature = witness.private.sign(f"cosignature/v1\ntime {seconds}\n{text}".encode())
        line = encode(witness.id + seconds.to_bytes(8, signed=True) + signature)
        home.write("ledger/checkpoint", f"{device.checkpoint()}— witness {line}\n")
        return home.palisade("verify", "ledger", "--witness", witness.text).returncode

    assert (status(5), status(-5)) == (0, 2)


@pytest.mark.parametrize(
    "rewritten, status", [([], "ok"), (["other"], "fork"), (["other", "more"], "gap")]
)
def test_a_pruned_ledger_must_continue_the_cosigned_checkpoint(fleet, rewritten, status):
    device = Client(fleet)
    device.enroll(fleet.post("invitations", {})["invitation"]).ok()
    earlier = device.backup()
    device.call("make")
    assert device.add_checkpoint(0).status == 200

    later = earlier if rewritten else device
    later.call(*rewritten)
    pruned = len(later.lines)
    later.segment()
    later.record("prune", **{"from": 0, "before": pruned})
    assert later.send(later.lines[pruned:]).ok()["accepted"] == (status == "ok")
    assert device.status == status
