"""TLS, limits on size and rate, and what a server tells its monitors."""

import gzip
import json
import re
import socket
from hashlib import sha256
from pathlib import Path

import pytest
from fleet_client import TYPES, enrolled, metrics
from fleet_peers import Authority
from scratch_home import PATIENCE, eventually

MIB = 1 << 20
on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def test_tls_with_a_company_ca(new_fleet, admin, laptop):
    fleet, company = new_fleet(), Authority(admin.home, "company")
    other = Authority(admin.home, "other")
    server = fleet.serve(*company.issue())
    assert server.url.startswith("https://")
    misnamed = fleet.serve(*company.issue("127.0.0.2"))

    invitation = fleet.invite()
    for url, trust in [
        (server.url, []),
        (server.url, ["--ca", other.file]),
        (misnamed.url, ["--ca", company.file]),
    ]:
        done = laptop.palisade("enroll", url, invitation, *trust)
        assert done.returncode and "certificate" in done.stderr
        done = fleet.command("devices", "--server", url, "--token", fleet.token, *trust)
        assert done.returncode and "certificate" in done.stderr
    assert laptop.palisade("enroll", server.url.replace("https", "http"), invitation).returncode
    assert fleet.json("devices") == []

    laptop.palisade("enroll", server.url, invitation, "--ca", company.file, check=True)
    laptop.stop()
    shipped = laptop.json("sync")["records"]
    [device] = json.loads(fleet.remote("devices", "--json", "--ca", company.file).stdout)
    assert device["records"] == shipped > 0
    server.ca = company.file
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = server.request("POST", "/login", f"token={fleet.token}", headers=form)
    assert "; Secure" in reply.headers["set-cookie"]

    done = fleet.run("serve", "--listen=127.0.0.1:0", *company.issue()[:2], *other.issue()[2:])
    assert done.returncode == 6 and "does not go with the certificate" in done.stderr


@on_sqlite
def test_plain_http_is_for_loopback_alone(fleet, laptop):
    # Not a loopback address, and yet it would reach this test's server and nothing else.
    url, invitation = f"http://0.0.0.0:{fleet.server.port}", fleet.invite()
    for done in (
        fleet.run("serve", "--listen", f"0.0.0.0:{fleet.server.port}"),
        fleet.run("serve", "--listen=127.0.0.1:0", "--webhook", url),
        fleet.command("devices", "--server", url, "--token", fleet.token),
        laptop.palisade("enroll", url, invitation),
    ):
        assert done.returncode == 8 and "plain HTTP" in done.stderr
    assert not any(it for name, it in metrics(fleet.server).items() if name.startswith("responses"))
    laptop.palisade("enroll", url.replace("0.0.0.0", "localhost"), invitation, check=True)


def raw_status(fleet, path, header, body=b""):
    """The answer to a request whose body is never ended."""
    head = f"POST {path} HTTP/1.1\r\nHost: fleet\r\nAuthorization: Bearer {fleet.token}\r\n"
    head += f"Content-Type: application/x-www-form-urlencoded\r\n{header}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", fleet.server.port), PATIENCE) as connection:
        connection.sendall(head.encode() + body)
        return int(connection.recv(12).split()[1])


@pytest.mark.parametrize(
    "path", [*TYPES, "/add-checkpoint", "/api/v1/publish", "/api/v1/preview", "/api/v1/tokens"]
)
def test_a_body_that_says_it_is_too_large_is_not_waited_for(shared_fleet, path):
    assert raw_status(shared_fleet, path, f"Content-Length: {100 * MIB}") == 413
    assert raw_status(shared_fleet, path, "Content-Length: 2", b"[]") in (400, 401, 422)


@pytest.mark.parametrize(
    "path, most",
    [("/v1/sync", 256), ("/add-checkpoint", 128), ("/api/v1/tokens", 64), ("/login", 64)],
)
def test_a_body_that_does_not_say_is_cut_off(shared_fleet, path, most):
    def chunk(size, end=b""):
        body = b"%x\r\n%s\r\n%s" % (size, b"a" * size, end)
        return raw_status(shared_fleet, path, "Transfer-Encoding: chunked", body)

    assert chunk((most << 10) + 1) == 413
    assert chunk(most << 10, b"0\r\n\r\n") in (400, 401)


def peak_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


def test_a_gzip_bomb_is_not_unpacked(fleet):
    device, bomb = enrolled(fleet), gzip.compress(bytes(128 * MIB), 1)
    device.call("make")
    before = peak_bytes(fleet.server)
    for claimed, status in [(128 * MIB, 413), (1000, 400), (8 * MIB, 400)]:
        records = {"sha256": sha256(bomb).hexdigest(), "packed": len(bomb), "unpacked": claimed}
        head = device.signed("/v1/sync", device.batch(records=records)[0])
        assert device.post("/v1/sync", head + bomb).status == status
    assert peak_bytes(fleet.server) - before < 64 * MIB
    device.sync()
    assert device.status == "ok"


def test_each_caller_has_its_own_rate(fleet):
    busy, calm, token = enrolled(fleet), enrolled(fleet), fleet.new_token("siem")
    server = fleet.server
    callers = [
        (busy.send, 200),
        (lambda: busy.add_checkpoint(1), 200),
        (lambda: server.request("GET", "/api/v1/info", token=token), 200),
        (lambda: server.request("GET", "/api/v1/info", token="wrong"), 401),
    ]
    for ask, status in callers:
        assert [ask().status for _ in range(4)] == [status] * 4
    server.restart("--rate-limit=2")
    for ask, status in callers:
        replies = [ask() for _ in range(4)]
        assert [it.status for it in replies] == [status, status, 429, 429]
        assert int(replies[-1].headers["retry-after"]) > 0
    # From the same address.
    calm.sync()
    assert calm.status == "ok"


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_health_follows_the_database(fleet, postgres):
    def health():
        return fleet.server.request("GET", "/healthz")

    assert health().ok() == {"ok": True}
    postgres.kill()
    try:
        eventually(lambda: health().status == 503)
        assert postgres.password not in health().text + fleet.server.log.read_text()
    finally:
        postgres.start()
    eventually(lambda: health().status == 200)
    assert enrolled(fleet).status == "ok"


def test_metrics_count_what_happened(fleet):
    good, bad = enrolled(fleet, "make", "ls"), enrolled(fleet, "make")
    bad.send(checkpoint=bad.checkpoint(1)).ok()
    assert fleet.server.request("GET", "/metrics").status == 401
    shared = {
        'devices{status="ok"}': 1,
        'devices{status="rollback"}': 1,
        'devices{status="fork"}': 0,
        "records": len(good.lines + bad.lines),
        "unacknowledged_alerts": 1,
    }
    own = {
        "records_stored_total": shared["records"],
        "batches_stored_total": 2,
        "batches_refused_total": 1,
        'responses_total{class="4xx"}': 1,
    }
    assert metrics(fleet.server).items() >= (shared | own).items()
    assert metrics(fleet.serve()).items() >= (shared | dict.fromkeys(own, 0)).items()

    reply = fleet.server.request("GET", "/metrics", token=fleet.token)
    assert reply.headers["content-type"].startswith("text/plain; version=0.0.4")
    family = r'# HELP (\w+) .+\n# TYPE \1 (counter|gauge)\n(\1(\{\w+="\w+"\})? \d+\n)+'
    assert re.fullmatch(f"({family})+".replace(r"\1", r"\2"), reply.text)
