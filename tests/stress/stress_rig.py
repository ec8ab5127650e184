"""How hard the stress tests push, and what a home's daemon and commands hold.

PALISADE_STRESS=N makes the soak N times as long, and above 1 also tries each limit at its very
edge and far past it. PALISADE_STRESS_SEED picks other random choices.
"""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

from scratch_home import Home, Json, eventually, is_alive

LENGTH = int(os.environ.get("PALISADE_STRESS", "1"))
SEED = int(os.environ.get("PALISADE_STRESS_SEED", "1"))


def submitter(home: Home) -> tuple[str, Path]:
    """The command for submitter.py. The checkout may be out of the user's reach."""
    if not (script := home.file("~/submitter.py")).exists():
        home.write(script, Path(__file__).with_name("submitter.py").read_bytes())
    return "python3", script


def submission(home: Home, action: Json, session: str = "program") -> str:
    call = {"action": action, "cwd": str(home.project), "session": session}
    return json.dumps({"version": 1, "request": {"submit": call}})


def forbid(name: str, action: str, condition: str) -> str:
    scope = f'principal, action == Action::"{action}", resource'
    return f'@id("{name}") forbid ({scope}) when {{ {condition} }};\n'


def address(home: Home) -> Json:
    return dict(json.loads((home.state / "daemon.lock").read_text()))


def tickets(home: Home) -> list[Path]:
    return list(home.runtime.glob("palisade/tickets-????????/*"))


def words_of(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").replace("\0", " ")
    except OSError:
        return ""


def processes(home: Home) -> dict[int, str]:
    """All that name the home's folder: its daemon, its shims, and commands that were given it."""
    found = {int(it.name): words_of(int(it.name)) for it in Path("/proc").glob("[0-9]*")}
    return {pid: words for pid, words in found.items() if f"{home.folder}/" in words}


def descriptors(pid: int) -> list[str]:
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    return sorted(targets)


def kill(home: Home, pid: int) -> bool:
    """Kills a process of this home's, and says whether there was one. An id can be used again."""
    with suppress(ProcessLookupError), open(os.pidfd_open(pid)) as handle:
        if f"{home.folder}/" in words_of(pid):
            signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
            return eventually(lambda: not is_alive(pid))
    return False
