"""The names and types of a JSON value's fields, and how two such shapes differ."""

import re
from collections import defaultdict
from collections.abc import Iterator

Shape = dict[str, set[str]]

_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    type(None): "null",
}
# Objects whose keys are data.
_MAPS = (
    ".hooks",
    "@.missing_protections",
    "@.hosts",
    "@.policies",
    "@.programs",
    "@.rules",
    "@.sessions",
)


def _fields(path: str, value: object) -> Iterator[tuple[str, str]]:
    yield path, _TYPES[type(value)]
    if isinstance(value, list):
        for item in value:
            yield from _fields(f"{path}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(f"{path}.{'*' if path.endswith(_MAPS) else key}", item)


def shape_of(*values: object) -> Shape:
    shape: Shape = defaultdict(set)
    for value in values:
        for path, kind in _fields("@", value):
            shape[path].add(kind)
    return dict(shape)


def as_text(shape: Shape) -> str:
    return "\n".join(f"{path} {'|'.join(sorted(shape[path]))}" for path in sorted(shape))


def from_text(text: str) -> Shape:
    return {path: set(kinds.split("|")) for path, kinds in map(str.split, text.splitlines())}


def _absent(shape: Shape, other: Shape) -> list[str]:
    """What `other` lacks, apart from what an empty array or map would hold, which varies."""

    def is_in_empty_one(path: str) -> bool:
        return any(
            path[: it.start()] in other and path[: it.end()] not in other
            for it in re.finditer(r"\[\]|\.\*", path)
        )

    return [it for it in shape if it not in other and not is_in_empty_one(it)]


def breaks(old: Shape, new: Shape) -> list[str]:
    """The changes that could make a reader of `old` fail."""
    retyped = [it for it in old if it in new and new[it] - old[it]]
    return [f"{it} is gone" for it in _absent(old, new)] + [
        f"{it} was {sorted(old[it])}, and is {sorted(new[it])}" for it in retyped
    ]


def additions(old: Shape, new: Shape) -> list[str]:
    return [f"{it} is new" for it in _absent(new, old)]
