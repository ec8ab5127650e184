"""An admin, a fleet with its servers and database, and laptops, all in scratch homes."""

import functools
import http.client
import itertools
import json
import os
import secrets
import signal
import socket
import sqlite3
import ssl
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from scratch_home import PATIENCE, Done, Home, Json, eventually, is_alive

FLEET = "palisade-fleet"
DATABASES = ("sqlite", "postgres")
_numbers = itertools.count(1)


def forbid(program: str) -> str:
    """The rule `no-PROGRAM`."""
    return (
        f'@id("no-{program}") @reason("The company does not use {program}.")\n'
        f'forbid(principal, action == Action::"run", resource == Program::"{program}");\n'
    )


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
        return port


@functools.cache
def _faketime_library() -> str:
    words = ["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.strip()


def clock(offset: str) -> dict[str, str]:
    """The environment of a process whose clock is off by, say, `+30d`."""
    return {
        "LD_PRELOAD": _faketime_library(),
        "FAKETIME": offset,
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Message
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    def ok(self) -> Any:
        assert self.status == 200, (self.status, self.body)
        return self.json


def request(
    url: str,
    method: str = "GET",
    body: Json | str | bytes | None = None,
    headers: Mapping[str, str] | None = None,
    ca: Path | None = None,
) -> Reply:
    """One request, with no proxy and no following of redirects."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=PATIENCE)
    if parts.scheme == "https":
        context = ssl.create_default_context(cafile=ca)
        connection = http.client.HTTPSConnection(parts.netloc, timeout=PATIENCE, context=context)
    data = json.dumps(body) if isinstance(body, dict) else body
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    with closing(connection):
        # A server may refuse a body, and answer, before all of it is sent.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(
                method, target, data.encode() if isinstance(data, str) else data, headers or {}
            )
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


class Postgres:
    """A scratch cluster of Debian's PostgreSQL, on a loopback port."""

    def __init__(self, home: Home) -> None:
        found = list(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        assert found, "Debian's postgresql is not installed; run `make setup`"
        self.bin = max(found, key=lambda it: float(it.parts[-3])).parent
        self.home, self.data, self.port = home, home.path / "cluster", free_port()
        self.password = secrets.token_hex(8)
        file = home.write("~/password", self.password)
        # SCRAM is slow in a debug build, and every command connects anew.
        flags = ["--auth=md5", f"--pwfile={file}", "--username=fleet", "--no-sync", "-EUTF8"]
        home.run(self.bin / "initdb", "-D", self.data, *flags, check=True)
        self.start()

    def url(self, database: str = "postgres") -> str:
        return f"postgres://fleet:{self.password}@127.0.0.1:{self.port}/{database}"

    def start(self) -> None:
        # The tests kill processes and not the machine, so what was written is there without fsync.
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off"]
        flags = [f"--{it}" for it in [*settings, f"port={self.port}", "shared_buffers=32MB"]]
        log = self.home.path / "postgres.log"
        with log.open("a") as file:
            self.process = self.home.spawn(
                self.bin / "postgres", "-D", self.data, *flags, stdout=file, stderr=file
            )

        def is_ready() -> bool:
            assert self.process.poll() is None, log.read_text()
            return self.home.run(self.bin / "pg_isready", "-d", self.url()).returncode == 0

        eventually(is_ready)

    def kill(self) -> None:
        """SIGKILL for the whole cluster. `start` then recovers from the write-ahead log."""
        pid = self.process.pid
        self.process.send_signal(signal.SIGSTOP)
        found = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        children = [int(it) for it in found]
        for child in children:
            os.kill(child, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        eventually(lambda: not any(map(is_alive, children)))

    def stop(self) -> None:
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(PATIENCE)

    def psql(self, script: str, database: str = "postgres") -> str:
        words = ["-XqAt", "-vON_ERROR_STOP=1", "-d", self.url(database)]
        return self.home.run(self.bin / "psql", *words, input=script, check=True).stdout


class Database:
    """A new, empty database: SQLite in the fleet's folder, or one of a `Postgres` cluster."""

    def __init__(self, cluster: Postgres | None = None) -> None:
        self.cluster, self.name = cluster, f"fleet_{next(_numbers)}"
        self.kind = "postgres" if cluster else "sqlite"
        # What `init` needs besides `--data`.
        self.flags = ["--database", cluster.url(self.name)] if cluster else []
        if cluster:
            cluster.psql(f"CREATE DATABASE {self.name}")

    def drop(self) -> None:
        if self.cluster:
            self.cluster.psql(f"DROP DATABASE {self.name} WITH (FORCE)")


class Admin:
    """Holds the pack keys. Commands run in `~/`, where the files that they write are."""

    def __init__(self, home: Home) -> None:
        self.home = home
        # The verifier key of `admin.key`.
        self.key = self.keygen("admin.key")

    def pack(self, *words: str | Path, check: bool = True, **options: Any) -> Done:
        """`palisade pack ...`"""
        return self.home.palisade("pack", *words, check=check, cwd=self.home.path, **options)

    def keygen(self, file: str) -> str:
        return self.pack("keygen", file).stdout.strip()

    def folder(self, rules: str = "", manifest: str | None = None) -> Path:
        """A new pack folder. `manifest` replaces the pack.toml that `pack init` writes."""
        folder = self.home.path / f"rules-{next(_numbers)}"
        self.pack("init", folder)
        if rules:
            self.home.write(folder / "company.cedar", rules)
        if manifest is not None:
            self.home.write(folder / "pack.toml", manifest)
        return folder

    def signed(
        self, *words: str | Path, keys: Sequence[str] = ("admin.key",), **options: Any
    ) -> Path:
        """The file that `palisade pack WORDS` signs, such as `signed("stop", "--all")`."""
        file = self.home.path / f"signed-{next(_numbers)}"
        self.pack(*words, *(f"--key={it}" for it in keys), "-o", file, **options)
        return file

    def build(
        self,
        version: int,
        rules: str = "",
        *flags: str,
        manifest: str | None = None,
        **options: Any,
    ) -> Path:
        """A signed pack. `options` are those of `signed`."""
        folder = self.folder(rules, manifest)
        return self.signed("build", folder, f"--version={version}", *flags, **options)


class Server:
    """One `palisade-fleet serve`. It keeps its port when it is started again."""

    def __init__(self, fleet: "Fleet", flags: Sequence[str | Path], env: Mapping[str, str]) -> None:
        self.fleet, self.flags, self.env = fleet, list(flags), dict(env)
        self.log = fleet.home.path / f"server-{next(_numbers)}.log"
        self.port = 0
        # For `request`, where the server has TLS.
        self.ca: Path | None = None
        self.start()

    def start(self) -> None:
        words = ["serve", "--json", f"--data={self.fleet.data}", f"--listen=127.0.0.1:{self.port}"]
        with self.log.open("a") as log:
            self.process = self.fleet.home.spawn(
                FLEET, *words, *self.flags, env=self.env, stdout=subprocess.PIPE, stderr=log
            )
        assert self.process.stdout
        text = ""
        while not text.endswith("}\n"):
            line = self.process.stdout.readline()
            assert line, self.log.read_text()
            text += line
        self.url: str = json.loads(text)["url"]
        self.port = int(self.url.rpartition(":")[2])

    def kill(self) -> None:
        """SIGKILL."""
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()
            # What libfaketime removes when a process ends by itself.
            for name in ("faketime_shm", "sem.faketime_sem") if "FAKETIME" in self.env else ():
                Path(f"/dev/shm/{name}_{self.process.pid}").unlink(missing_ok=True)

    def restart(self, *flags: str | Path, env: Mapping[str, str] | None = None) -> None:
        """`flags` and `env` replace the earlier ones."""
        self.kill()
        self.flags, self.env = list(flags), dict(env or {})
        self.start()

    def request(
        self,
        method: str,
        path: str,
        body: Json | str | bytes | None = None,
        token: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        """With no credential but `token`."""
        bearer = {} if token is None else {"Authorization": f"Bearer {token}"}
        return request(self.url + path, method, body, {**bearer, **(headers or {})}, self.ca)


class Fleet:
    """A fleet after `init`, in the admin's home. `url` and the API are its first server's."""

    def __init__(
        self, admin: Admin, database: Database, *flags: str, is_initialized: bool = False
    ) -> None:
        """`flags` are those of `init`; by default it trusts the admin's key."""
        self.admin, self.home, self.database = admin, admin.home, database
        self.data = self.home.path / f"srv-{next(_numbers)}"
        self.servers: list[Server] = []
        if not (self.home.bin / FLEET).exists():
            (self.home.bin / FLEET).hardlink_to(self.home.folder.parent / FLEET)
        made = {"token": "", "witness": ""}
        if not is_initialized:
            made = self.json("init", *database.flags, *(flags or ["--pack-key", admin.key]))
        self.token: str = made["token"]
        self.witness: str = made["witness"]

    # Servers

    def serve(self, *flags: str | Path, env: Mapping[str, str] | None = None) -> Server:
        """Starts one more server."""
        self.servers.append(Server(self, flags, env or {}))
        return self.servers[-1]

    @property
    def server(self) -> Server:
        return self.servers[0]

    @property
    def url(self) -> str:
        return self.server.url

    def close(self) -> None:
        for server in self.servers:
            server.kill()
            # pytest shows it if the test failed.
            print(server.log.read_text(), end="")

    # Commands. `options` are those of `Home.run`.

    def command(self, *words: str | Path, **options: Any) -> Done:
        """`palisade-fleet WORDS`, with nothing added."""
        return self.home.run(FLEET, *words, **{"cwd": self.home.path, **options})

    def run(self, *words: str | Path, **options: Any) -> Done:
        return self.command("--data", self.data, *words, **options)

    def json(self, *words: str | Path, **options: Any) -> Any:
        return json.loads(self.run("--json", *words, **{"check": True, **options}).stdout)

    def remote(self, *words: str | Path, token: str | None = None, **options: Any) -> Done:
        """The same command over the network, by default as the first admin."""
        secret = self.token if token is None else token
        return self.command("--server", self.url, "--token", secret, *words, **options)

    def publish(self, file: Path, *flags: str) -> Any:
        return self.json("publish", file, *flags)

    def invite(self, *flags: str) -> str:
        return self.run("invite", *flags, check=True).stdout.strip()

    def new_token(self, name: str, role: str = "auditor") -> str:
        token: str = self.post("tokens", {"name": name, "role": role})["token"]
        return token

    def export(self, device: str, *flags: str) -> Path:
        folder = self.home.path / f"export-{next(_numbers)}"
        self.run("export", device, "-o", folder, *flags, check=True)
        return folder

    # The API. Paths are below /api/v1/.

    def api(self, method: str, path: str, body: Json | str | bytes | None = None) -> Reply:
        """As the first admin. `Server.request` takes any other credential."""
        return self.server.request(method, f"/api/v1/{path}", body, self.token)

    def get(self, path: str) -> Any:
        return self.api("GET", path).ok()

    def post(self, path: str, body: Json | str | bytes | None = None) -> Any:
        return self.api("POST", path, body).ok()

    def device(self, device: str) -> Json:
        view: Json = self.get(f"devices/{device}")
        return view

    # Devices

    def enroll(self, laptop: Home, *flags: str, url: str | None = None) -> str:
        """Enrolls with a new invitation, which `flags` are for, and gives the device's id."""
        words = ("--json", "enroll", url or self.url, self.invite(*flags))
        device: str = json.loads(laptop.palisade(*words, check=True).stdout)["id"]
        return device

    # The database, behind the servers' backs

    def execute(self, script: str) -> None:
        if self.database.cluster:
            self.database.cluster.psql(script, self.database.name)
        else:
            with closing(sqlite3.connect(self.data / "fleet.db", timeout=PATIENCE)) as connection:
                connection.executescript(script)

    def rows(self, query: str) -> list[Json]:
        if self.database.cluster:
            script = f"SELECT coalesce(json_agg(it), '[]') FROM ({query}) AS it"
            return list(json.loads(self.database.cluster.psql(script, self.database.name)))
        with closing(sqlite3.connect(self.data / "fleet.db", timeout=PATIENCE)) as connection:
            connection.row_factory = sqlite3.Row
            return [dict(it) for it in connection.execute(query)]
