"""What the tests of packs on a device share: probes, forgeries, a clock and a private /etc."""

import base64
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
from fleet_rig import Fleet, clock
from scratch_home import IS_ROOT, NOBODY, PATIENCE, Done, Home, Json, eventually

# What a device does is the same whichever database its server has.
ON_SQLITE = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
UNVERIFIED, INVALID, MISSING, UNSAFE = 2, 6, 7, 8


def runs(laptop: Home, program: str = "id") -> bool:
    done = laptop.palisade("run", "--", program)
    assert done.returncode in (0, 126) and "rule: deadline" not in done.stderr, done
    return done.returncode == 0


def standing(laptop: Home) -> Json:
    found: Json = laptop.json("status")["fleet"]
    return found


def sync(laptop: Home) -> int | None:
    """Gives the version of the pack in force afterwards."""
    version: int | None = laptop.json("sync", check=True)["pack_version"]
    return version


def refusal(done: Done, status: int = UNSAFE) -> str:
    assert done.returncode == status, done
    return done.stderr


def payload(text: str) -> Json:
    found: Json = json.loads(base64.b64decode(json.loads(text)["payload"]))
    return found


def altered(file: Path, change: Callable[[Json], object]) -> str:
    """The envelope with another payload, and the signatures that it had."""
    envelope, contents = json.loads(file.read_text()), payload(file.read_text())
    change(contents)
    encoded = base64.b64encode(json.dumps(contents).encode()).decode()
    return json.dumps(envelope | {"payload": encoded})


def unsigned(file: Path) -> str:
    return json.dumps(json.loads(file.read_text()) | {"signatures": []})


def signers(*keys: str, threshold: int = 1) -> str:
    """A pack.toml that changes the pack keys."""
    return f"signers = {json.dumps(keys)}\nthreshold = {threshold}\n"


def tamper(fleet: Fleet, script: str) -> None:
    """Changes the packs or orders as a thief of the database would, and has the server notice."""
    fleet.execute(f"BEGIN; {script}; UPDATE fleet SET generation = generation + 1; COMMIT")


def plant_pack(fleet: Fleet, envelope: Path | str, version: int, **claims: Any) -> None:
    """Has the server offer `envelope` to every device, as that version."""
    text = envelope.read_text() if isinstance(envelope, Path) else envelope
    [first] = fleet.rows("SELECT summary FROM packs ORDER BY version LIMIT 1")
    summary = json.dumps(json.loads(first["summary"]) | {"version": version, **claims})
    tamper(fleet, f"INSERT INTO packs VALUES ({version}, '{summary}', 100, '{text}')")


def plant_order(fleet: Fleet, envelope: Path | str) -> None:
    """Has the server offer this order, and no other."""
    text = envelope.read_text() if isinstance(envelope, Path) else envelope
    values = f"'{payload(text)['nonce']}', {2**40}, '{text}'"
    tamper(fleet, f"DELETE FROM orders; INSERT INTO orders VALUES ({values})")


@contextmanager
def own_clock(laptop: Home, first: str = "+0") -> Iterator[Callable[[str], object]]:
    """Starts the daemon anew, and gives a function that moves the laptop's clock by, say, `+2d`."""
    laptop.stop()
    file, usual = laptop.write("~/clock", first), laptop.env
    faked = {name: value for name, value in clock("").items() if name != "FAKETIME"}
    faked |= {"FAKETIME_TIMESTAMP_FILE": str(file), "FAKETIME_NO_CACHE": "1"}
    # The first process owns the library's shared memory, and the others are told its name.
    daemon = laptop.spawn("palisade", "daemon", "run", env=faked)
    shared = [f"/faketime_{it}_{daemon.pid}" for it in ("sem", "shm")]
    try:
        eventually(laptop.daemon_pid)
        laptop.env = usual | faked | {"FAKETIME_SHARED": " ".join(shared)}
        yield lambda offset: laptop.write(file, offset)
    finally:
        laptop.env = usual
        laptop.stop()
        daemon.wait(PATIENCE)
        for name in ("faketime_shm", "sem.faketime_sem"):
            Path(f"/dev/shm/{name}_{daemon.pid}").unlink(missing_ok=True)


class ManagedHome(Home):
    """A home whose processes, the daemon among them, see an /etc of their own."""

    def __init__(self, folder: Path, programs: Path) -> None:
        self.holder: subprocess.Popen[str] | None = None
        super().__init__(folder, programs)
        etc = folder / "etc"
        etc.mkdir()
        etc.chmod(0o755)
        for name in ("passwd", "group"):
            shutil.copy(Path("/etc", name), etc)
        # It is /etc/palisade there, and does not exist until the first `drop`.
        self.managed = etc / "palisade"
        words = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", str(etc), "/etc"]
        self.holder = subprocess.Popen(
            [*words, "sh", "-c", "echo $$; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self.holder.stdout
        pid = self.holder.stdout.readline().strip()
        assert pid, "bwrap cannot make a mount namespace: this takes root or user namespaces"
        who = [f"-S{NOBODY}", f"-G{NOBODY}"] if IS_ROOT else ["-U", "--preserve-credentials"]
        self.enter = ["nsenter", f"--target={pid}", "--mount", *who]

    def run(self, *words: str | Path, check: bool = False, **options: Any) -> Done:
        if self.holder:
            words = (*self.enter, "env", f"--chdir={options.pop('cwd', self.project)}", *words)
            options |= {"user": None, "group": None}
        return super().run(*words, check=check, **options)

    def drop(self, name: str, content: Path | str) -> None:
        """As a device-management tool would."""
        self.managed.mkdir(exist_ok=True)
        self.managed.chmod(0o755)
        draft = self.managed / ".draft"
        draft.write_bytes(content.read_bytes() if isinstance(content, Path) else content.encode())
        draft.chmod(0o644)
        os.replace(draft, self.managed / name)

    def forget(self) -> None:
        """Deletes all that Palisade keeps for the user."""
        self.stop()
        shutil.rmtree(self.state)


@contextmanager
def managed_home(scratch: Path) -> Iterator[ManagedHome]:
    home = ManagedHome(Path(tempfile.mkdtemp(dir=scratch)), scratch)
    assert home.holder
    with home.holder:
        try:
            yield home
        finally:
            home.stop()
