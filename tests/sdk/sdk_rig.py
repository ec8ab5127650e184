"""Both SDKs as a user has them, and programs that use them in a scratch home."""

import json
import os
import select
import shutil
import subprocess
import textwrap
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scratch_home import PATIENCE, Home, Json

ROOT = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("PALISADE_TOOLS", f"/var/tmp/palisade-tools-{os.geteuid()}"))
# The program that plays the conformance cases, through each way into each SDK.
PLAYERS = ("player.py sync", "player.py async", "player.mjs sync", "player.mjs async")


def install(site: Path) -> None:
    """The checkout may be out of the user's reach."""
    shutil.copytree(ROOT / "tests/sdk/programs", site)
    subprocess.run([ROOT / "scripts/stage-sdks", site], check=True)


@dataclass
class Conversation:
    """A program that answers each JSON line with one."""

    process: subprocess.Popen[str]

    def send(self, value: Json) -> None:
        print(json.dumps(value), file=self.process.stdin, flush=True)

    def receive(self) -> Any:
        assert self.process.stdout and select.select([self.process.stdout], [], [], PATIENCE)[0]
        return json.loads(self.process.stdout.readline())

    def ask(self, value: Json) -> Any:
        self.send(value)
        return self.receive()


@dataclass
class Agents:
    home: Home
    site: Path

    def words(self, line: str) -> list[str | Path]:
        name, *rest = line.split()
        runtime = TOOLS / "venv/bin/python" if name.endswith(".py") else shutil.which("node")
        assert runtime, "node is not installed"
        return [runtime, self.site / name, *rest]

    @contextmanager
    def talk(self, line: str, **options: Any) -> Iterator[Conversation]:
        """Afterwards the program must end by itself, with its connections still open."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with self.home.spawn(*self.words(line), **pipes, **options) as process:
            try:
                yield Conversation(process)
                process.communicate(timeout=PATIENCE)
                assert process.returncode == 0
            finally:
                process.kill()

    def python(self, source: str) -> str:
        return self.script("py", f"import palisade\n{textwrap.dedent(source)}")

    def node(self, source: str) -> str:
        imports = 'import assert from "node:assert/strict"; import * as palisade from "palisade";'
        return self.script("mjs", imports + source)

    def script(self, ending: str, source: str) -> str:
        script = self.site / f"script_{uuid.uuid4().hex}.{ending}"
        script.write_text(source)
        script.chmod(0o644)
        done = self.home.run(*self.words(script.name))
        assert done.returncode == 0, done.stderr
        return done.stdout


def claims(decision: Json) -> Json:
    return {key: it for key, it in decision.get("claimed", {}).items() if key != "id"}


def claims_by_tool(home: Home) -> Json:
    return {it["tool"]: claims(it) for it in home.records("decision")}
