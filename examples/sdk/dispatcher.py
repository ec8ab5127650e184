"""For any framework: gate the one place where tools are called.

echo '{"name": "read_file", "arguments": {"path": ".env"}}' | python dispatcher.py
"""

import getpass
import json
import sys
from collections.abc import Callable
from typing import Any

import shop

import palisade


def shell(command: str) -> str:
    done = palisade.run(["sh", "-c", command], input="", capture_output=True, text=True)
    return f"{done.stdout}{done.stderr}"


TOOLS: dict[str, Callable[..., str]] = {
    "read_file": palisade.guard(shop.read_file),
    "refund": palisade.guard(shop.refund),
    "shell": shell,
}


def dispatch(name: str, arguments: dict[str, Any]) -> str:
    """Returns what the model is to read."""
    try:
        return TOOLS[name](**arguments)
    except palisade.PalisadeError as error:
        return str(error)


if __name__ == "__main__":
    with palisade.task(agent="support", human=getpass.getuser()):
        for line in sys.stdin:
            print(json.dumps(dispatch(**json.loads(line))), flush=True)
