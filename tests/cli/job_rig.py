"""Jobs whose steps a test can hold, and whose effects it can count."""

import json
import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scratch_home import Home, Json, eventually, is_alive


def step(number: int, **more: object) -> Json:
    """Leaves its mark, and then goes on for as long as the file `hold-NUMBER` exists."""
    wait = f"while [ -e hold-{number} ]; do sleep 0.02; done"
    return {"run": f"echo {number} >> effects; {wait}; echo {number} >> ends", **more}


@dataclass
class Job:
    home: Home
    id: str

    def do(self, verb: str) -> Json:
        answer: Json = self.home.json("job", verb, self.id, check=True)
        return answer

    def rest(self) -> tuple[str, str]:
        """Its state and stop reason, once nothing of it runs."""

        def resting() -> Json:
            now = self.do("inspect")
            states = [now["state"], *(it["state"] for it in now["steps"])]
            return {} if "running" in states else now

        status = eventually(resting)
        return status["state"], status["stop_reason"]

    def effects(self, name: str = "effects") -> list[int]:
        file = self.home.file(name)
        return list(map(int, file.read_text().split())) if file.exists() else []

    def release(self, number: int) -> None:
        self.home.file(f"hold-{number}").unlink()


def submit(home: Home, *steps: Json, hold: int | None = None, **options: Any) -> Job:
    """With `hold`, it returns once that step has begun, and the step waits for `release`."""
    if hold:
        home.write(f"hold-{hold}", "")
    tables = ("".join(f"{k} = {json.dumps(v)}\n" for k, v in it.items()) for it in steps)
    file = home.write("job.toml", "".join(f"[[step]]\n{it}" for it in tables))
    job = Job(home, home.palisade("job", "submit", file, check=True, **options).stdout.strip())
    eventually(lambda: not hold or hold in job.effects())
    return job


def kill(home: Home, word: str = "") -> None:
    """Kills, as if at one stroke, those of this home's programs that have `word` in their line."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_ours = (process / "exe").readlink().parent == home.bin
            if is_ours and word.encode() in (process / "cmdline").read_bytes():
                found.append(int(process.name))
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in found:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    eventually(lambda: not any(map(is_alive, found)))
