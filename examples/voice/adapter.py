"""A reference adapter: it stands between a voice agent and its speech synthesis.

    python3 adapter.py CALL_ID

plays a short call, and leaves CALL_ID.jsonl and the bundle CALL_ID.zip in the current folder.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

HOLDING_LINE = "I need to check that with a colleague."


class Call:
    def __init__(self, call_id: str, synthesize: Callable[[str], None]) -> None:
        self.events = Path(f"{call_id}.jsonl")
        self._call_id = call_id
        self._synthesize = synthesize
        self._turn = self._sequence = 0
        self.events.write_text("")
        self._note("start")

    def _place(self) -> dict[str, object]:
        self._sequence += 1
        return {"call_id": self._call_id, "turn": self._turn, "sequence": self._sequence}

    def _note(self, kind_of_event: str, **fields: object) -> None:
        event = {"type": kind_of_event, "time": datetime.now(UTC).isoformat(), **self._place()}
        with self.events.open("a") as log:
            print(json.dumps(event | fields), file=log)

    def hear(self, text: str) -> None:
        self._turn += 1
        self._note("heard", text=text)

    def say(self, text: str) -> None:
        """For words that promise nothing."""
        self._note("said", text=text)
        self._synthesize(text)

    def promise(self, kind: str, text: str, **terms: object) -> bool:
        """Speaks `text` only with a say token that is good for exactly these words and terms."""
        promised = {"kind": kind, "text": text, **terms}
        with tempfile.TemporaryDirectory() as folder:
            intent, token = Path(folder, "intent.json"), Path(folder, "say.token")
            intent.write_text(json.dumps(self._place() | promised))
            # The synthesizer may be another program, which then does the second half itself.
            allowed = _voice("token", "mint", "--intent", intent, "-o", token) and _voice(
                "token", "verify", token, "--intent", intent
            )
        if not allowed:
            self.say(HOLDING_LINE)
            return False
        self._note("speech", **promised)
        self._synthesize(text)
        return True

    def end(self) -> bool:
        self._note("end")
        return _voice("bundle", "build", "--events", self.events, "-o", f"{self._call_id}.zip")


def _voice(*words: str | Path) -> bool:
    return subprocess.run(["palisade", "voice", *words], stdout=subprocess.DEVNULL).returncode == 0


def main(call_id: str) -> int:
    call = Call(call_id, synthesize=lambda text: print(f"agent: {text}", flush=True))
    for euros in (20, 200, 2000):
        call.hear(f"I want {euros} euros back.")
        call.promise(
            "refund", f"I will refund {euros} euros.", amount_minor=euros * 100, currency="EUR"
        )
    return 0 if call.end() else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
