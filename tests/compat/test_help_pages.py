"""Every help page is as in the snapshot."""

import difflib
import re

import snapshots

# Arguments and options begin with a bracket or a dash, and an example has single spaces.
SUBCOMMANDS = re.compile(r"^  ([a-z][a-z-]*(?:, [a-z][a-z-]*)*)(?:  |$)", re.M)


def pages(home, *words):
    text = home.run(home.folder.parent / words[0], *words[1:], "--help", check=True).stdout
    yield " ".join(words), "\n".join(it.rstrip() for it in text.strip("\n").splitlines())
    names = {name for line in SUBCOMMANDS.findall(text) for name in line.split(", ")}
    for name in sorted(names - {"help"}):
        yield from pages(home, *words, name)


def test_every_help_page(home):
    programs = ("palisade", "palisade-fleet", "palisade-shim")
    found = {title: text for it in programs for title, text in pages(home, it)}
    assert {"palisade token mint approval", "palisade-fleet token create"} <= found.keys()

    stored = snapshots.expected("help.txt", found)
    differences = [
        line
        for title in sorted(found.keys() | stored.keys())
        for line in difflib.unified_diff(
            *(it.get(title, "").splitlines() for it in (stored, found)), title, "now", lineterm=""
        )
    ]
    assert not differences, "\n".join([*differences, snapshots.HOW])
