"""`palisade pack`, with no server and no device."""

import json

import pytest
from device_rig import INVALID, UNVERIFIED, altered, payload, refusal, unsigned
from fleet_rig import Admin, forbid

CONNECT = 'permit(principal, action == Action::"connect", resource in Domain::"{}");\n'
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "no-last-newline": str.rstrip,
}


@pytest.fixture(scope="module")
def admin(new_home):
    with new_home() as home:
        yield Admin(home)


def build(admin, folder, *flags, key="admin.key"):
    words = ("build", folder, "--version=1", "--key", key, "-o", folder / "out.pack", *flags)
    return admin.pack(*words, check=False)


def inspect(admin, file, *flags):
    return json.loads(admin.pack("inspect", "--json", file, *flags).stdout)


def test_a_key_is_private_and_nothing_overwrites_it(admin):
    file = admin.home.file("~/admin.key")
    secret = file.read_bytes()
    assert file.stat().st_mode & 0o777 == 0o600
    assert admin.key in refusal(admin.pack("keygen", file, check=False))
    for words in (("build", admin.folder(), "--version=1"), ("stop", "--all")):
        assert "private key" in refusal(admin.pack(*words, "--key", file, "-o", file, check=False))
    assert file.read_bytes() == secret

    notes = admin.home.write("~/notes", "mine")
    refusal(admin.pack("keygen", notes, check=False))
    assert notes.read_text() == "mine"
    assert admin.keygen("fresh.key") != admin.key


def test_init_keeps_what_is_there(admin):
    folder = admin.home.write("~/mine/rules.cedar", forbid("id")).parent
    admin.pack("init", folder)
    assert (folder / "rules.cedar").read_text() == forbid("id")
    manifest = admin.home.write(folder / "pack.toml", 'name = "mine"\n')
    refusal(admin.pack("init", folder, check=False))
    assert manifest.read_text() == 'name = "mine"\n'


def test_the_starter_says_what_an_empty_manifest_means(admin):
    starter, empty = (inspect(admin, admin.build(1, manifest=it)) for it in (None, ""))
    for field in ("name", "terms", "groups", "expires", "signers"):
        assert starter[field] == empty[field]
    assert (starter["terms"]["mode"], starter["terms"]["builtin"]) == ("enforce", "extend")


@pytest.mark.parametrize(
    ("rules", "manifest", "said"),
    [
        (forbid("id") + "\nforbid(principal, action resource);", "", ["company.cedar:4"]),
        ("\n" + forbid("id").replace('"run"', '"rnu"'), "", ["company.cedar:3", "rnu"]),
        ("", 'name = "a"\nuser_permit = false', ["pack.toml:2", "`user_permits`?"]),
        ("", '\n\nmode = "enforced"', ["pack.toml:3", "`enforce`?"]),
        ("", 'require = ["nested_forbid"]', ["pack.toml:1", "`nested-forbid`?"]),
        ("", 'disable = ["ask-publsh"]', ["pack.toml", "`ask-publish`?"]),
        ("", 'disable = ["guard-host-hooks"]', ["pack.toml", "guard-host-hooks"]),
        ("", 'expires = "2001-01-01"', ["expired already"]),
        ("", 'expires = "01/02/2090"', ["2030-01-31"]),
        ("", 'groups = ["back end"]', ["back end"]),
        ("", 'signers = ["KEY", "KEY"]\nthreshold = 2', ["distinct keys, 1"]),
        ("", "format = 2", ["format 2"]),
    ],
)
def test_a_mistake_is_named_and_nothing_is_signed(admin, rules, manifest, said):
    folder = admin.folder(rules, manifest.replace("KEY", admin.key))
    error = refusal(build(admin, folder), INVALID)
    assert all(it in error for it in said), error
    assert not (folder / "out.pack").exists()


def test_rules_in_a_subfolder_are_not_left_out_in_silence(admin):
    folder = admin.folder()
    admin.home.write(folder / "team/more.cedar", forbid("id"))
    assert "more.cedar" in refusal(build(admin, folder), INVALID)


@pytest.mark.parametrize(
    ("rules", "manifest", "warning"),
    [
        ("", "", ""),
        ("", "user_permits = false", "no registry"),
        (CONNECT.format("localhost"), "user_permits = false", "no registry"),
        (CONNECT.format("mirror.example.com"), "user_permits = false", ""),
        ("", 'builtin = "replace"', "denies every command"),
        ("permit(principal, action, resource);", 'builtin = "replace"\nuser_permits = false', ""),
    ],
)
def test_a_pack_that_would_stop_work_gets_a_warning(admin, rules, manifest, warning):
    done = build(admin, admin.folder(rules, manifest))
    assert done.returncode == 0
    assert warning in done.stderr and bool(warning) == bool(done.stderr)


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_mean_the_same_however_they_were_saved(admin, save):
    home, manifest = admin.home, 'name = "café"\nmode = "monitor"\n'
    plain = payload(admin.build(1, forbid("id"), manifest=manifest).read_text())
    key = home.write("~/saved.key", save(home.file("~/admin.key").read_text()))
    pack = admin.build(1, save(forbid("id")), manifest=save(manifest), keys=[key])
    found = inspect(admin, home.write(pack, save(pack.read_text())), "--key", admin.key)
    assert (found["name"], found["terms"]) == ("café", plain["terms"])
    assert found["files"][0]["text"].split() == plain["files"][0]["text"].split()

    broken = admin.folder(save(forbid("id") + "nonsense;\n"))
    assert "company.cedar:3" in refusal(build(admin, broken), INVALID)


def test_flags_count_before_the_manifest(admin):
    manifest = 'groups = ["a"]\nexpires = "2090-01-31"\n'
    found = inspect(admin, admin.build(1, manifest=manifest))
    assert (found["groups"], found["expires"]) == (["a"], "2090-01-31T23:59:59Z")
    flags = ("--group=b", "--expires=2091-01-01T00:00:00Z")
    found = inspect(admin, admin.build(1, "", *flags, manifest=manifest))
    assert (found["groups"], found["expires"]) == (["b"], "2091-01-01T00:00:00Z")


@pytest.mark.parametrize("kind", ["pack", "order"])
def test_sign_adds_a_signature_to_what_is_intact(admin, kind):
    second = admin.keygen(f"{kind}.key")
    file = admin.build(1) if kind == "pack" else admin.signed("resume", "--all")
    before = payload(file.read_text())
    lacking = admin.pack("inspect", file, "--key", second, check=False)
    assert "not signed by" in refusal(lacking, UNVERIFIED)
    for _ in range(2):
        admin.pack("sign", file, f"--key={kind}.key")
    found = inspect(admin, file, "--key", second)
    assert (found["kind"], found["signed_by"]) == (kind, [admin.key, second])
    assert payload(file.read_text()) == before

    changed = altered(file, lambda it: it.update({"name" if kind == "pack" else "nonce": "other"}))
    for text, said in ((changed, "was changed"), (unsigned(file), "not signed")):
        admin.home.write(file, text)
        for words in (("inspect", file), ("sign", file, "--key=admin.key")):
            assert said in refusal(admin.pack(*words, check=False), UNVERIFIED)
        assert file.read_text() == text


def test_an_order_is_validated(admin):
    def exception(*flags, device="0" * 16):
        words = ("exception", "--device", device, "--key=admin.key", "-o", "order", *flags)
        return admin.pack(*words, check=False)

    assert exception("--lift=x", "--for=90d").returncode == 0
    assert "90d" in refusal(exception("--lift=x", "--for=91d"), INVALID)
    assert "16 hex" in refusal(exception("--lift=x", "--for=1h", device="laptop"), INVALID)
    rules = admin.home.write("~/more.cedar", "\nnonsense;")
    assert "more.cedar:2" in refusal(exception("--rules", rules, "--for=1h"), INVALID)


@pytest.mark.parametrize("written", ["2090-01-31", "2090-01-31T23:59:59Z"])
def test_an_expiry_can_be_one_of_tomls_own_dates(admin, written):
    pack = admin.build(1, manifest=f"expires = {written}\n")
    assert inspect(admin, pack)["expires"] == "2090-01-31T23:59:59Z"
