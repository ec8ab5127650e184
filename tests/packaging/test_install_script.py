import functools
import hashlib
import io
import subprocess
import tarfile
import threading
from dataclasses import replace
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from release_rig import ROOT, new_key

TARBALL = "palisade-[0-9]*.tar.gz"


@pytest.fixture
def mirror(release, home):
    """A copy of the release whose files can be replaced."""
    folder = home.mkdir("~/mirror")
    for it in release.folder.iterdir():
        (folder / it.name).symlink_to(it)
    return replace(release, folder=folder)


def swap_tarball(mirror, home):
    """For a well-formed one, which would install."""
    path, packed = mirror.file(TARBALL), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in "bin/palisade", "share/doc/palisade/forged":
            archive.addfile(tarfile.TarInfo(f"{path.name.removesuffix('.tar.gz')}/{name}"))
    home.write(path, packed.getvalue())


def rewrite_checksums(mirror, home):
    path = mirror.file(TARBALL)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    home.write(mirror.folder / "SHA256SUMS", f"{digest}  {path.name}\n")


def sign(mirror, key):
    (mirror.folder / "SHA256SUMS.sig").unlink()
    subprocess.run([ROOT / "packaging/sign", key, mirror.folder], check=True, umask=0o022)


def assert_refused(mirror, home, status, says, *words):
    done = mirror.install_script(home, "--prefix", home.file("~/prefix"), *words)
    assert done.returncode == status and says in done.stderr, done
    assert not home.file("~/prefix").exists()


def test_a_forgery_installs_only_for_who_trusts_the_forger(mirror, home):
    swap_tarball(mirror, home)
    assert_refused(mirror, home, 2, "does not match its signed checksum")
    rewrite_checksums(mirror, home)
    assert_refused(mirror, home, 2, "SHA256SUMS was changed")
    forger = new_key(home.file("forger"))
    sign(mirror, forger)
    assert_refused(mirror, home, 2, "did not sign it")

    replace(mirror, key=forger).install_script(home, check=True)
    assert home.file("~/.local/share/doc/palisade/forged").exists()


def test_a_missing_or_empty_signature_is_refused(mirror, home):
    signature = home.write(mirror.folder / "SHA256SUMS.sig", "")
    assert_refused(mirror, home, 2, "did not sign it")
    signature.unlink()
    assert_refused(mirror, home, 7, "cannot get")


def test_the_right_key_signing_for_another_purpose_is_refused(mirror, home):
    words = ["ssh-keygen", "-q", "-Y", "sign", "-n", "git", "-f", mirror.key]
    signature = subprocess.check_output(words, input=mirror.file("SHA256SUMS").read_bytes())
    home.write(mirror.folder / "SHA256SUMS.sig", signature)
    assert_refused(mirror, home, 2, "did not sign it")


def test_a_release_without_this_machines_tarball_says_so(mirror, home):
    sums = mirror.file("SHA256SUMS")
    home.write(sums, sums.read_text().replace("-linux-", "-linux-other-"))
    sign(mirror, mirror.key)
    assert_refused(mirror, home, 7, "this release has no palisade for")


def test_bad_arguments(release, home):
    assert_refused(release, home, 6, "usage:", "--key")
    assert_refused(release, home, 6, "usage:", "--force")
    assert_refused(release, home, 6, "cannot read the key file", "--key", "absent.pub")


def test_it_downloads_the_server_and_lists_what_it_installed(release, home):
    prefix = home.file("~/a prefix")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=release.folder)
    with HTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.02]).start()
        try:
            words = ["--from", f"http://127.0.0.1:{site.server_port}/", "--prefix", prefix]
            release.install_script(home, *words, "--fleet", umask=0o077, check=True)
        finally:
            site.shutdown()
    home.run(prefix / "bin/palisade-fleet", "version", check=True)
    assert {it.stat().st_mode & 0o777 for it in prefix.rglob("*")} == {0o644, 0o755}

    listed = prefix / "share/doc/palisade-fleet/installed-files"
    home.run("xargs", "-d", r"\n", "-a", listed, "rm", check=True)
    assert not [it for it in prefix.rglob("*") if it.is_file()]
