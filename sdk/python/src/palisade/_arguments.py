"""A tool's arguments as JSON. The daemon finds paths in it, and binds an approval to it."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping, Sequence, Set
from typing import Any


def encode(arguments: object) -> str:
    if isinstance(arguments, str):
        return arguments
    # In order, so that a retry matches its approval however the model lays it out.
    return json.dumps(_plain(arguments), sort_keys=True, separators=(",", ":"))


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, os.PathLike):
        return _plain(os.fspath(value))
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: _plain(item) for key, item in value.items()}
        # As text, two keys could be the same, and one value would go unseen.
        return [{str(key): _plain(item)} for key, item in value.items()]
    if isinstance(value, Set):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, Sequence) and not isinstance(value, range):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(type(value)):
        return {it.name: _plain(getattr(value, it.name)) for it in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return _plain(value.model_dump())
    return str(value)
