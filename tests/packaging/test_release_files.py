import json
import os
import shutil
import subprocess
import tomllib
from dataclasses import replace

import pytest
from release_rig import ROOT


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of this one, with new dates and private modes."""
    copy = tmp_path_factory.mktemp("checkout")
    words = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(words, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    subprocess.run(["chmod", "-R", "go=", copy], check=True)
    history = subprocess.check_output(["git", "rev-parse", "--absolute-git-dir"], cwd=ROOT)
    (copy / ".git").write_bytes(b"gitdir: " + history)
    return copy


def test_another_folder_time_and_umask_give_the_same_bytes(release, checkout):
    """A build takes seconds, so this one reads another clock."""
    again = replace(release, folder=release.folder.with_name("again"))
    env = os.environ | {"TZ": "EAST-13", "LC_ALL": "C"}
    built = again.build(checkout=checkout, env=env, umask=0o077)
    assert built.returncode == 0, built.stderr
    for name in "SHA256SUMS", "SHA256SUMS.sig":
        assert again.file(name).read_text() == release.file(name).read_text()


def test_the_checksums_cover_every_file(release):
    done = subprocess.check_output(["sha256sum", "-c", "SHA256SUMS"], cwd=release.folder, text=True)
    checked = {it.removesuffix(": OK") for it in done.splitlines()}
    assert set(os.listdir(release.folder)) - checked == {"SHA256SUMS", "SHA256SUMS.sig"}


def test_a_folder_with_files_in_it_is_not_signed(release):
    built = release.build()
    assert built.returncode != 0 and "is not empty" in built.stderr


def test_versions_must_agree(release, checkout, tmp_path):
    manifest = checkout / "sdk/typescript/package.json"
    original = manifest.read_text()
    manifest.write_text(json.dumps(json.loads(original) | {"version": "0.0.0"}))
    built = replace(release, folder=tmp_path).build(checkout=checkout)
    manifest.write_text(original)
    assert built.returncode != 0 and "sdk/typescript is version 0.0.0" in built.stderr


def test_the_sbom_has_what_is_linked(release):
    sbom = json.loads(release.file("*.cdx.json").read_text())
    components = {it["bom-ref"]: it for it in sbom["components"]}
    needs = {it["ref"]: it["dependsOn"] for it in sbom["dependencies"]}

    def linked_into(ref):
        found = [ref]
        for it in found:
            found += set(needs[it]) - set(found)
        return {components[it]["name"] for it in found}

    device, server = (linked_into(it) for it in needs[sbom["metadata"]["component"]["bom-ref"]])
    assert {"cedar-policy-core", "landlock", "rust-std"} <= device
    assert "libsqlite3-sys" in server - device
    assert device | server == {it["name"] for it in components.values()}
    assert not {"proptest", "windows-sys", "serde_derive"} & (device | server)

    locked = tomllib.loads((ROOT / "Cargo.lock").read_text())["package"]
    (crate,) = (it for it in locked if it["name"] == "landlock")
    hashes = components[f"pkg:cargo/landlock@{crate['version']}"]["hashes"]
    assert hashes == [{"alg": "SHA-256", "content": crate["checksum"]}]
