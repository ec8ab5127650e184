"""Each package, installed outside the checkout by an unprivileged user."""

import base64
import filecmp
import gzip
import hashlib
import json
import os
import shlex
import subprocess
import zipfile
from pathlib import Path

import pytest
from release_rig import INSTALLERS, dpkg
from scratch_home import IS_ROOT, PROGRAMS, home_in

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


def test_an_upgrade_replaces_the_running_daemon(release, home):
    """Though the packaged files have a fixed date."""
    deb, daemons = release.file("palisade_*.deb"), []
    for _ in range(2):
        palisade = dpkg(home, "--install", deb) / "usr/bin/palisade"
        home.run(palisade, "run", "--", "true", check=True)
        daemons.append(home.daemon_pid())
    assert None not in daemons and daemons[0] != daemons[1]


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
