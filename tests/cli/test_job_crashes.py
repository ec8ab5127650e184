"""A three-step job, with something killed at each of its points."""

import random
import time

import pytest
from job_rig import kill, step, submit
from scratch_home import eventually

DONE = ("done", "completed")
STEPS = [1, 2, 3]


@pytest.mark.parametrize("victim", ["daemon", "runner"])
@pytest.mark.parametrize("point", STEPS)
def test_a_step_outlives_the_daemon_and_the_runner(home, victim, point):
    job = submit(home, *map(step, STEPS), hold=point)
    kill(home, victim)
    job.release(point)
    eventually(lambda: point in job.effects("ends"))

    assert (job.rest(), job.effects()) == (DONE, STEPS)
    home.verify()


@pytest.mark.parametrize("point", STEPS[:2])
def test_a_reboot_between_steps_loses_nothing(home, point):
    job = submit(home, *map(step, STEPS), hold=point)
    job.do("pause")
    job.release(point)
    job.rest()
    kill(home)
    assert job.rest() == ("paused", "paused_by_user")
    job.do("resume")
    assert (job.rest(), job.effects()) == (DONE, STEPS)


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("point", STEPS)
def test_after_a_reboot_only_an_idempotent_step_runs_again(home, point, idempotent):
    job = submit(home, *(step(it, idempotent=idempotent) for it in STEPS), hold=point)
    kill(home)
    job.release(point)

    if idempotent:
        assert (job.rest(), job.effects()) == (DONE, sorted([*STEPS, point]))
    else:
        assert (job.rest(), job.effects()) == (("failed", "interrupted"), STEPS[:point])
    home.verify()


def test_a_step_waits_for_its_approval_across_a_reboot(home):
    job = submit(home, step(1), {"run": "git reset -q --hard"}, step(3))
    assert job.rest() == ("waiting", "approval_required")
    kill(home)
    job.do("approve")
    assert (job.rest(), job.effects()) == (DONE, [1, 3])


@pytest.mark.parametrize("victim", ["daemon", ""], ids=["daemon", "everything"])
def test_kills_at_random_moments_repeat_no_effect(home, victim):
    chance = random.Random(9)
    for _ in range(6):
        home.write("effects", "")
        job = submit(home, *map(step, STEPS))
        for _ in range(3):
            time.sleep(chance.uniform(0, 0.15))
            kill(home, victim)
        state, reason = job.rest()
        if reason == "unavailable":
            job.do("resume")
            state, reason = job.rest()
        effects = job.effects()
        assert effects == STEPS[: len(effects)]
        assert (state, effects) == ("done", STEPS) or (not victim and reason == "interrupted")
    home.verify()
