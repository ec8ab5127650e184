"""One file, so that only one worker builds a release."""

import base64
import filecmp
import functools
import gzip
import hashlib
import io
import json
import os
import shlex
import shutil
import subprocess
import tarfile
import threading
import tomllib
import zipfile
from dataclasses import replace
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from release_rig import INSTALLERS, ROOT, dpkg, new_key
from scratch_home import IS_ROOT, PROGRAMS, home_in

# The files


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


# The install script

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


# Each package, installed outside the checkout by an unprivileged user

PYTHON_AGENT = """
import palisade
for path in "notes.txt", ".env":
    print(palisade.check({"action": {"type": "read", "path": path}}).verdict)
"""
NODE_AGENT = """
import { checkSync } from "palisade";
for (const path of ["notes.txt", ".env"]) {
  console.log(checkSync({ action: { type: "read", path } }).verdict);
}
"""


@pytest.fixture(scope="module")
def user(release):
    with home_in(release.binaries) as home:
        yield home


@pytest.fixture(scope="module")
def installed(release, user):
    return {way: install(release, user) for way, install in INSTALLERS.items()}


@pytest.mark.parametrize("way", INSTALLERS)
def test_the_demo_runs(user, installed, way):
    done = user.run(installed[way] / "palisade", "--json", "demo", env={"PATH": "/usr/bin:/bin"})
    assert done.returncode == 0, done
    assert {it["exit"] for it in json.loads(done.stdout)["steps"]} >= {0, 126}


def test_the_demo_runs_as_a_user_who_is_not_in_etc_passwd(release, user):
    """That sends glibc to the machine's other modules, which crash a static binary."""
    become = ["unshare", "--map-user=54321", "--map-group=54321"]
    starter, options = ([], {"user": 54321, "group": 54321}) if IS_ROOT else (become, {})
    user.run(*starter, release.binaries / "palisade", "demo", cwd="/", check=True, **options)


@pytest.mark.parametrize("way", INSTALLERS)
def test_hooks_name_the_binary_itself(release, user, installed, way):
    palisade, shim = ((installed[way] / it).resolve() for it in PROGRAMS)
    assert shim.parent == palisade.parent
    assert filecmp.cmp(shim, release.binaries / shim.name, shallow=False)

    user.run(installed[way] / "palisade", "install", "claude", check=True)
    hooks = json.loads(user.file("~/.claude/settings.json").read_text())["hooks"]
    (hook,) = (it for group in hooks["PreToolUse"] for it in group["hooks"])
    assert str(shim) in shlex.split(hook["command"])


def test_the_wheel_carries_the_sdk(user, installed):
    user.run(installed["pip"] / "palisade", "daemon", "start", check=True)
    done = user.run(installed["pip"] / "python", "-c", PYTHON_AGENT)
    assert done.stdout.split() == ["allow", "deny"], done


def test_the_npm_package_carries_the_sdk(user, installed):
    user.run(installed["npm"] / "palisade", "daemon", "start", check=True)
    lib = installed["npm"].with_name("lib")
    done = user.run("node", user.write(lib / "a.mjs", NODE_AGENT), env={"PATH": os.environ["PATH"]})
    assert done.stdout.split() == ["allow", "deny"], done
    assert "checkSync" in (lib / "node_modules/palisade/dist/index.d.ts").read_text()


def test_the_wheel_records_each_of_its_files(release):
    """pip does not check this, and stricter installers do."""
    with zipfile.ZipFile(release.file("*.whl")) as wheel:
        *names, record = wheel.namelist()
        *rows, last = (it.split(",") for it in wheel.read(record).decode().splitlines())
        assert [it[0] for it in rows] == names and last == [record, "", ""]
        for name, digest, size in rows:
            content = wheel.read(name)
            recorded = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=")
            assert (recorded, int(size)) == (hashlib.sha256(content).digest(), len(content))


@pytest.mark.parametrize(
    ("way", "zsh"), [("script", "site-functions"), ("dpkg", "vendor-completions")]
)
def test_manuals_completions_and_notices(user, installed, way, zsh):
    share = installed[way].with_name("share")
    assert b"SYNOPSIS" in gzip.decompress((share / "man/man1/palisade.1.gz").read_bytes())
    bash = share / "bash-completion/completions/palisade"
    user.run("bash", "-ec", 'source "$0"; complete -p palisade', bash, check=True)
    assert (share / f"zsh/{zsh}/_palisade").read_text().startswith("#compdef palisade")
    assert "complete -c palisade" in (share / "fish/vendor_completions.d/palisade.fish").read_text()
    assert "Permission is hereby granted" in (share / "doc/palisade/THIRD-PARTY").read_text()


# No systemd runs here. The units are checked by its verifier, and their commands are run.


def unit_command(root, unit, setting):
    (line,) = (it for it in unit.read_text().splitlines() if it.startswith(f"{setting}="))
    words = line.removeprefix(f"{setting}=").removesuffix("$OPTIONS").split()
    return [f"{root}{it}" if it.startswith("/") else it for it in words]


def check_unit(home, root, unit, *flags):
    text = unit.read_text()
    moved = home.write(f"~/units/{unit.name}", text.replace("=/usr/bin/", f"={root}/usr/bin/"))
    done = home.run("systemd-analyze", *flags, "--man=no", "verify", moved, check=True)
    # A misspelt setting is only a warning.
    assert unit.name not in done.stderr
    page = text.split("Documentation=man:")[1].split("(")[0]
    assert (root / f"usr/share/man/man1/{page}.1.gz").exists()


def test_the_user_unit_shares_the_daemon_with_calls(user, installed):
    root = installed["dpkg"].parents[1]
    unit = root / "usr/lib/systemd/user/palisade.service"
    check_unit(user, root, unit, "--user")
    start, stop = (unit_command(root, unit, it) for it in ("ExecStart", "ExecStop"))

    user.stop()
    user.run(installed["dpkg"] / "palisade", "run", "--", "true", check=True)
    started_by_a_call = user.daemon_pid()
    user.run(*start, check=True)
    assert user.daemon_pid() == started_by_a_call
    user.run(*stop, check=True)
    assert user.daemon_pid() is None
    user.run(*start, check=True)
    assert Path(f"/proc/{user.daemon_pid()}/exe").resolve() == installed["dpkg"] / "palisade"


def test_an_upgrade_replaces_the_running_daemon(release, user, installed):
    """Though the packaged files have a fixed date."""
    call = [installed["dpkg"] / "palisade", "run", "--", "true"]
    user.stop()
    user.run(*call, check=True)
    old = user.daemon_pid()
    INSTALLERS["dpkg"](release, user)
    user.run(*call, check=True)
    assert old and user.daemon_pid() not in (None, old)


def test_the_fleet_unit_serves_and_purging_keeps_the_database(release, home):
    root = dpkg(home, "--install", release.file("palisade-fleet_*.deb"))
    unit = root / "usr/lib/systemd/system/palisade-fleet.service"
    check_unit(home, root, unit)
    serve = [*unit_command(root, unit, "ExecStart"), "--listen", "127.0.0.1:0", "--json"]
    assert home.run(*serve).returncode == 6, "the status after which the unit does not restart"

    data = root / "var/lib/palisade-fleet"
    key = home.palisade("pack", "keygen", "admin.key", check=True).stdout.strip()
    home.run(serve[0], "init", "--data", data, "--pack-key", key, check=True)
    with home.spawn(*serve, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            home.run("curl", "-fsS", f"{url}/healthz", check=True)
        finally:
            server.terminate()
    assert server.returncode == 0

    dpkg(home, "--purge", "palisade-fleet")
    assert not unit.exists() and (data / "fleet.db").exists()
