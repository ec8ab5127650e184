"""Files of named sections, which hold what the commands printed when last reviewed."""

import os
import re
from pathlib import Path

REWRITE = "PALISADE_REWRITE_SNAPSHOTS"
HOW = f"if that is meant, run `{REWRITE}=1 pytest tests/compat` and review the diff"
FOLDER = Path(__file__).parent / "snapshots"


def read(name: str) -> dict[str, str]:
    _, *parts = re.split(r"^\$ (.+)\n", (FOLDER / name).read_text(encoding="utf-8"), flags=re.M)
    return {title: text.strip("\n") for title, text in zip(parts[::2], parts[1::2], strict=True)}


def expected(name: str, found: dict[str, str]) -> dict[str, str]:
    """The stored sections, which `found` first replaces if that was asked for."""
    if os.environ.get(REWRITE):
        text = "\n".join(f"$ {title}\n{found[title]}\n" for title in sorted(found))
        (FOLDER / name).write_text(text, encoding="utf-8")
    return read(name)
