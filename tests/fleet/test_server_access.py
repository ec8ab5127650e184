"""Invitations and tokens, and keeping devices apart."""

from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

from fleet_client import DAY, Client, enrolled, lines_in
from fleet_rig import clock, forbid


def test_secrets_are_stored_as_digests(fleet):
    invitation, auditor = fleet.invite(), fleet.new_token("siem")
    Client(fleet).enroll(invitation).ok()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = fleet.server.request("POST", "/login", f"token={auditor}", headers=form)
    login = reply.headers["set-cookie"].partition(";")[0].partition("=")[2]

    stored = b"".join(it.read_bytes() for it in [fleet.server.log, *fleet.data.iterdir()])
    if cluster := fleet.database.cluster:
        url = cluster.url(fleet.database.name)
        stored += cluster.home.run(cluster.bin / "pg_dump", url, check=True).stdout.encode()
    shown = str([fleet.get(it) for it in ("tokens", "invitations", "actions", "devices")])
    for secret in (fleet.token, auditor, invitation, login):
        digest, core = sha256(secret.encode()).hexdigest(), max(secret.split("_"), key=len)
        assert digest.encode() in stored and core.encode() not in stored
        assert digest not in shown and core not in shown


def test_an_invitation_runs_out_even_when_devices_race(fleet):
    servers, invitation = [fleet.server, fleet.serve()], fleet.invite("--uses=3", "--group=lab")
    message = {"invitation": invitation, "heartbeat": {}}
    devices = [Client(fleet) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        posts = [
            pool.submit(it.post, "/v1/enroll", it.signed("/v1/enroll", message), server)
            for it, server in zip(devices, servers * 4, strict=True)
        ]
    statuses = [it.result().status for it in posts]
    assert sorted(statuses) == [200] * 3 + [403] * 5
    assert [it["groups"] for it in fleet.get("devices")] == [["lab"]] * 3
    # A device whose answer was lost asks again, and spends no use.
    devices[statuses.index(200)].enroll(invitation).ok()
    assert [it["used"] for it in fleet.json("invitations")] == [3]


def test_an_invitation_expires_or_is_revoked(fleet, laptop):
    brief, lasting = fleet.invite("--expires=1h", "--uses=9"), fleet.invite("--uses=9")
    revoked = fleet.post("invitations", {"uses": 9})
    for invitation in (brief, revoked["invitation"]):
        Client(fleet).enroll(invitation).ok()
    fleet.json("invitations", "--revoke", revoked["id"])
    fleet.server.restart(env=clock("+2h"))
    for invitation, said in [
        (brief, "expired"),
        (revoked["invitation"], "revoked"),
        (lasting.replace("_", "_0", 1), "wrong"),
        (fleet.token, "wrong"),
    ]:
        done = laptop.palisade("enroll", fleet.url, invitation)
        assert done.returncode == 8 and said in done.stderr
    assert len(fleet.get("devices")) == 2
    laptop.palisade("enroll", fleet.url, lasting, check=True)

    fleet.server.restart(env=clock("+8d"))
    late = Client(fleet)
    late.ahead = 8 * DAY
    assert late.enroll(lasting).status == 403


def test_a_revoked_tokens_name_is_not_given_again(shared_fleet):
    fleet = shared_fleet
    token = fleet.run("token", "create", "alice", "--role=admin", check=True).stdout.strip()
    fleet.remote("invite", token=token, check=True)
    assert fleet.get("actions")[0]["actor"] == "alice"
    fleet.json("token", "revoke", "alice")
    assert fleet.remote("invite", token=token).returncode == 8
    assert fleet.run("token", "create", "alice", "--role=admin").returncode == 8
    assert fleet.remote("invite", token=fleet.new_token("bob")).returncode == 8


def test_a_device_cannot_write_anothers_ledger(shared_fleet):
    fleet = shared_fleet
    victim, intruder = enrolled(fleet, "make"), enrolled(fleet, "make")
    before, lines = fleet.device(victim.id), list(victim.lines)
    victim.call("ls")
    message, packed = victim.batch()

    namesake = Client(fleet, victim.id)
    assert namesake.enroll(fleet.invite()).status == 409
    assert namesake.send().status == 401
    # It claims that the victim's key handed over to it.
    namesake.rotate()
    namesake.handovers[0]["key"] = victim.key.text
    assert namesake.send(**{"from": 2}).status == 401
    assert namesake.enroll(fleet.invite()).status == 401
    # Other records under the victim's own signed request.
    swapped = packed[:4] + bytes([packed[4] ^ 1]) + packed[5:]
    assert victim.post("/v1/sync", victim.signed("/v1/sync", message) + swapped).status == 401
    # The victim's true batch, sent as its own, counts against the sender.
    reply = intruder.post("/v1/sync", intruder.signed("/v1/sync", message) + packed)
    assert reply.ok()["broken"] and intruder.status == "altered"

    assert (fleet.device(victim.id), lines_in(fleet.export(victim.id))) == (before, lines)
    victim.sync()


def test_a_device_reads_only_what_is_meant_for_it(fleet, admin):
    member, outsider = enrolled(fleet, "make", groups=["lab"]), enrolled(fleet)
    fleet.publish(admin.build(1, forbid("curl"), "--group=lab"))
    fleet.publish(admin.signed("exception", "--device", member.id, "--lift=no-curl", "--for=1h"))
    fleet.publish(admin.signed("stop", "--group=lab"))
    for device, pack, orders, status in [(member, 1, 2, 200), (outsider, None, 0, 404)]:
        offer = device.sync()["offer"]
        assert (offer["pack"], len(offer["orders"])) == (pack, orders)
        assert device.ask("/v1/pack", {"version": 1}).status == status
    signed = outsider.signed("/v1/wait", {"news": None}).decode().strip()
    path = f"/api/v1/devices/{member.id}/batches"
    assert fleet.server.request("GET", path, signed, token=signed).status == 401
