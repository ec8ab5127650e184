"""Put an agent's tools behind Palisade. The daemon decides and records; this package only asks."""

from ._calls import Call, check, check_async, run
from ._guard import guard
from ._task import task
from ._verdict import PalisadeError, Refused, Verdict

__all__ = [
    "Call",
    "PalisadeError",
    "Refused",
    "Verdict",
    "check",
    "check_async",
    "guard",
    "run",
    "task",
]
