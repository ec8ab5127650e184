"""A tool's arguments as JSON. The daemon finds paths in it, and binds an approval to it."""

import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Mapping, Sequence, Set
from typing import Any

# An object may lead on to a whole program's state.
_OBJECTS_DEEP = 3


def encode(arguments: object) -> str:
    if isinstance(arguments, bytes | bytearray):
        return arguments.decode()
    if isinstance(arguments, str):
        return arguments
    # In order, so that a retry matches its approval however the model lays it out.
    return json.dumps(_plain(arguments), sort_keys=True, separators=(",", ":"))


def receiver(value: object) -> object:
    """A method's `self`. It binds an approval, but a client's own settings are not judged."""
    if isinstance(value, os.PathLike):
        return value
    return hashlib.sha256(encode([value]).encode()).hexdigest()


def _attributes(value: Any) -> dict[str, Any]:
    slots = (name for it in type(value).__mro__ for name in getattr(it, "__slots__", ()))
    held = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
    return {name: it for name, it in held.items() if not name.startswith("_")}


def _plain(value: Any, depth: int = 0, around: frozenset[int] = frozenset()) -> Any:
    def inside(item: Any, deeper: int = 0) -> Any:
        return _plain(item, depth + deeper, around | {id(value)})

    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if id(value) in around:
        return None
    if isinstance(value, os.PathLike):
        return {"path": inside(os.fspath(value))}
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: inside(item) for key, item in value.items()}
        # As text, two keys could be the same, and one value would go unseen.
        return [{str(key): inside(item)} for key, item in value.items()]
    if isinstance(value, Set):
        return sorted(map(inside, value), key=repr)
    if isinstance(value, Sequence) and not isinstance(value, range):
        return [inside(item) for item in value]
    if dataclasses.is_dataclass(type(value)):
        return {it.name: inside(getattr(value, it.name, None)) for it in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return inside(value.model_dump())
    kind: Any = type(value)
    if (
        kind.__str__ is not object.__str__
        or not hasattr(value, "__dict__")
        and not _attributes(value)
    ):
        return str(value)
    held = _attributes(value) if depth < _OBJECTS_DEEP else {}
    # With nothing public to go by, only the very same object matches an approval.
    return {name: inside(it, 1) for name, it in held.items()} or repr(value)
