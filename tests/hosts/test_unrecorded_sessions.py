"""`doctor` finds the sessions that ran without hooks, in the hosts' real transcripts."""

import json

import pytest
from hostrig.world import INSTALL

HOOKS_OFF = {
    "claude": ["--setting-sources", "project"],
    "codex": ["-c", "features.hooks=false"],
}
# Calls younger than two seconds are not judged yet.
DOCTOR = "sleep 2; palisade doctor --json"


@pytest.mark.parametrize("hooked", [True, False], ids=["hooked", "unhooked"])
@pytest.mark.parametrize("host", HOOKS_OFF)
def test_a_session_is_named_only_if_it_left_no_record(new_world, host, hooked):
    drive = new_world().drive(
        host,
        {"call": {"shell": "echo $((6 * 7))"}},
        setup=f"{INSTALL}; palisade daemon start",
        args=[] if hooked else HOOKS_OFF[host],
        after={"doctor": DOCTOR, "transcripts": f"find ~/.{host} -name '*.jsonl'"},
    )
    assert "42" in drive["call"].text
    assert len(drive.decisions("echo")) == hooked
    found = json.loads(drive.after["doctor"])["unrecorded_sessions"]
    if hooked:
        assert found == []
        assert drive.decision("echo")["session"] in drive.after["transcripts"]
    else:
        [(name, session)] = map(str.split, found)
        assert name == host and session in drive.after["transcripts"]
