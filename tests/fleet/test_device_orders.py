"""Exceptions, stops and moves."""

import subprocess

from device_rig import (
    INVALID,
    ON_SQLITE,
    UNVERIFIED,
    altered,
    own_clock,
    plant_order,
    refusal,
    runs,
    signers,
    standing,
    sync,
    tamper,
)
from fleet_rig import clock, forbid
from scratch_home import PATIENCE, SECRET, eventually, is_alive

pytestmark = ON_SQLITE

READ_DOTENV = '@lifts("hide-dotenv") permit(principal, action == Action::"read", resource);'


def test_an_exception_is_for_one_device_and_ends(fleet, admin, new_laptop):
    fleet.publish(admin.build(1, forbid("id") + forbid("date"), manifest="user_permits = false"))
    laptop, other = new_laptop(), new_laptop()
    device = fleet.enroll(laptop)
    fleet.enroll(other)

    def loosened(home):
        return runs(home), SECRET in home.script("cat .env").stdout

    with own_clock(laptop) as set_clock:
        assert loosened(laptop) == (False, False)
        rules = admin.home.write("~/more.cedar", READ_DOTENV)
        flags = ("--lift=no-id", "--lift=guard-palisade-state", "--rules", rules, "--reason=audit")
        fleet.publish(admin.signed("exception", "--device", device, "--for=1h", *flags))
        assert (sync(laptop), sync(other)) == (1, 1)
        assert "audit" in str(laptop.last("policy")["added"])
        assert (loosened(laptop), loosened(other)) == ((True, True), (False, False))
        assert not runs(laptop, "date")
        assert "guard-palisade-state" in laptop.script(f"cat {laptop.state}/fleet.json").stderr

        fleet.server.kill()
        set_clock("+2h")
        assert loosened(laptop) == (False, False)
        assert standing(laptop)["orders"] == []


def test_only_a_stop_needs_fewer_signers_than_the_threshold(new_fleet, admin, laptop):
    both = ["admin.key", "b.key"]
    fleet = new_fleet("--pack-key", admin.key, "--pack-key", admin.keygen("b.key"), "--threshold=2")
    fleet.serve()
    fleet.publish(admin.build(1, forbid("id"), keys=both))
    device = fleet.enroll(laptop)

    def takes_two(words, has_effect):
        order = admin.signed(*words)
        assert "1 of the 2" in refusal(fleet.run("publish", order), UNVERIFIED)
        plant_order(fleet, order)
        assert "1 of the 2" in refusal(laptop.palisade("sync"), UNVERIFIED)
        assert not has_effect()
        admin.pack("sign", order, "--key=b.key")
        fleet.publish(order)
        sync(laptop)
        assert has_effect()

    takes_two(("exception", "--device", device, "--lift=no-id", "--for=1h"), lambda: runs(laptop))
    takes_two(("move", "--device", device, "--group=ops"), lambda: standing(laptop)["groups"])
    fleet.publish(admin.signed("stop", "--all"))
    sync(laptop)
    takes_two(("resume", "--all"), lambda: runs(laptop))


def test_a_stop_ends_a_groups_commands_until_an_admin_resumes(fleet, admin, new_laptop):
    laptop, other = new_laptop(), new_laptop()
    fleet.publish(admin.build(1, manifest='mode = "monitor"'))
    fleet.enroll(laptop, "--group=ops")
    fleet.enroll(other, "--group=dev")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    words = ("palisade", "run", "--", "sh", "-c", "echo $$; exec cat")
    with laptop.spawn(*words, **pipes) as ended, other.spawn(*words, **pipes) as spared:
        pids = [int(it.stdout.readline()) for it in (ended, spared)]
        # No sync: the daemon hears of it by itself.
        fleet.publish(admin.signed("stop", "--group=ops", "--reason=drill"))
        assert ended.wait(PATIENCE) != 0
        eventually(lambda: not is_alive(pids[0]))
        sync(other)
        assert is_alive(pids[1]) and runs(other)

    answer = laptop.hook("Read", {"file_path": str(laptop.file("notes.txt"))})
    assert answer.verdict == "deny" and "fleet-stop" in answer.reason and "drill" in answer.reason
    assert "only they can end" in refusal(laptop.palisade("resume"))
    assert not runs(laptop)

    fleet.publish(admin.signed("resume", "--group=dev"))
    sync(laptop)
    assert not runs(laptop)
    fleet.publish(admin.signed("resume", "--group=ops"))
    sync(laptop)
    assert runs(laptop)


def test_a_stolen_server_neither_makes_a_stop_nor_lifts_one(fleet, admin, laptop):
    fleet.enroll(laptop)
    admin.keygen("thief.key")
    plant_order(fleet, admin.signed("stop", "--all", keys=["thief.key"]))
    assert "0 of the 1" in refusal(laptop.palisade("sync"), UNVERIFIED)
    assert runs(laptop)

    earlier = admin.signed("resume", "--all")
    fleet.publish(stop := admin.signed("stop", "--all", "--for=1h"))
    tamper(fleet, "DELETE FROM orders WHERE expires > 1e11")
    sync(laptop)
    assert not runs(laptop)

    tamper(fleet, "DELETE FROM orders")
    laptop.stop()
    sync(laptop)
    assert not runs(laptop)
    for forgery in (
        earlier,
        admin.signed("resume", "--all", keys=["thief.key"]),
        altered(stop, lambda it: it["terms"]["directive"].update(kind="resume")),
    ):
        plant_order(fleet, forgery)
        laptop.palisade("sync")
        assert not runs(laptop)

    with own_clock(laptop, "+2h"):
        assert runs(laptop)


def test_a_move_changes_which_packs_and_stops_reach_a_device(fleet, admin, laptop):
    fleet.publish(admin.build(1, forbid("id"), "--group=dev"))
    device = fleet.enroll(laptop, "--group=dev")
    fleet.publish(admin.signed("move", "--device", device, "--group=ops"))
    assert sync(laptop) == 1
    assert standing(laptop)["groups"] == fleet.device(device)["groups"] == ["ops"]
    laptop.stop()
    assert not runs(laptop)

    fleet.publish(admin.build(2, "", "--group=ops"))
    fleet.publish(admin.build(3, forbid("id"), "--group=dev"))
    fleet.publish(admin.signed("stop", "--group=dev"))
    assert sync(laptop) == 2 and runs(laptop)

    fleet.publish(admin.signed("move", "--device", device, "--group=dev"))
    assert sync(laptop) == 3 and not runs(laptop, "true")


def test_a_stop_cannot_be_dated_past_every_resume(fleet, admin, laptop):
    fleet.enroll(laptop)
    ahead = admin.signed("stop", "--all", env=clock("+3650d"))
    assert "ahead" in refusal(fleet.run("publish", ahead), INVALID)
    plant_order(fleet, ahead)
    assert "ahead" in refusal(laptop.palisade("sync"), UNVERIFIED)
    assert runs(laptop)
    plant_order(fleet, admin.signed("stop", "--all", env=clock("+60")))
    sync(laptop)
    assert not runs(laptop)


def test_an_order_reaches_a_device_that_was_away_while_the_keys_changed(fleet, admin, laptop):
    device, new = fleet.enroll(laptop), admin.keygen("new.key")
    laptop.stop()
    fleet.publish(admin.signed("move", "--device", device, "--group=ops"))
    fleet.publish(admin.build(1, manifest=signers(new), keys=["admin.key", "new.key"]))
    fleet.publish(admin.build(2, "", "--group=ops", keys=["new.key"]))
    assert sync(laptop) == 2

    plant_order(fleet, admin.signed("stop", "--all"))
    assert "0 of the 1" in refusal(laptop.palisade("sync"), UNVERIFIED)
    assert runs(laptop) and standing(laptop)["groups"] == ["ops"]
