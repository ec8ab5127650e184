"""`approve`, `undo`, `stop` and `resume`, run by the user while a host is at work."""

import json
import re

import pytest
from hostrig.world import AFTER_STOP, LINGER, STOP_ONCE_STARTED


def test_an_approval_lets_codexs_retry_through_once(new_world):
    push = "git push -f origin main"
    approve = "git ls-remote origin; $(palisade approve | grep -o 'palisade approve [0-9]*') >&2"
    calls = {
        "refused": {"shell": push},
        "retry": {"shell": push, "before": approve},
        "again": {"shell": push, "before": "git ls-remote origin"},
    }
    drive = new_world().drive("codex", calls)
    refused, retry, again = drive.decisions(push)
    assert re.findall(r"`palisade approve (\d+)`", drive["refused"].text) == [str(refused["seq"])]
    assert drive["retry"].before == ""
    assert (retry["applied"], retry["approval"]) == ("passed", refused["seq"])
    assert "refs/heads/main" in drive["again"].before
    assert again["applied"] == "blocked"


@pytest.mark.parametrize("sandbox", [False, True], ids=["plain", "sandbox"])
@pytest.mark.parametrize("host", ["claude", "codex"])
def test_undo_stop_and_resume(new_world, host, sandbox):
    world = new_world()
    world.write("project/wreck.sh", "rm peek.sh; echo wrecked > notes.txt\n")
    world.write("project/linger.sh", LINGER)
    changes = "git status --short notes.txt peek.sh"
    calls = {
        "wreck": {"shell": "sh wreck.sh"},
        "undone": {"shell": "true", "before": f"{changes}; palisade undo >&2 || echo refused"},
        "linger": {"shell": "sh linger.sh", "before": STOP_ONCE_STARTED + changes},
        "stopped": {"shell": "touch while-stopped", "before": AFTER_STOP},
        "resumed": {"shell": "touch once-resumed", "before": "palisade resume"},
    }
    after = {"files": "ls", "stop": "cat ~/stop.json"}
    drive = world.drive(host, calls, sandbox=sandbox, after=after)

    # Inside a host's own sandbox nothing can be kept.
    wrecked = " M notes.txt\n D peek.sh\n"
    assert drive["undone"].before == wrecked + "refused\n" * sandbox
    assert drive["linger"].before == (wrecked if sandbox else "")

    assert json.loads(drive.after["stop"])["ended"] == 1
    assert drive["stopped"].before == ""
    assert "palisade resume" in drive["stopped"].text
    assert {"went-on", "while-stopped"}.isdisjoint(drive.after["files"].split())
    assert "once-resumed" in drive.after["files"]
