"""Plays the conformance cases on its input, by the way that its argument names."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from typing import Any

import palisade

Json = dict[str, Any]
WAY = sys.argv[1]


class Failure(Exception):
    """The guarded function's own."""


def shown(verdict: palisade.Verdict) -> Json:
    return {name: getattr(verdict, name) for name in ("verdict", "rules", "message", "seq")}


def call_function(given: Json, result: Json) -> None:
    def work(**arguments: Any) -> Json:
        result["allowed"] = True
        if given.get("fails"):
            raise Failure
        return arguments

    async def work_async(**arguments: Any) -> Json:
        return work(**arguments)

    guard, arguments = palisade.guard(name=given["name"]), given["arguments"]
    try:
        if WAY == "async":
            returned = asyncio.run(guard(work_async)(**arguments))
        else:
            returned = (work if WAY == "unguarded" else guard(work))(**arguments)
        assert returned == arguments and not given.get("fails")
    except Failure:
        pass


def play(case: Json, result: Json) -> None:
    if "guard" in case:
        call_function(case["guard"], result)
    elif "run" in case:
        run: Any = subprocess.run if WAY == "unguarded" else palisade.run
        done = run(case["run"], input="", capture_output=True, text=True)
        result |= {"allowed": True, "exit": done.returncode, "stdout": done.stdout}
    else:
        call, dry_run = case.get("check") or case["dry_run"], "dry_run" in case
        if WAY == "async":
            verdict = asyncio.run(palisade.check_async(call, dry_run=dry_run))
        else:
            verdict = palisade.check(call, dry_run=dry_run)
        result |= {"allowed": bool(verdict), **shown(verdict)}


for line in sys.stdin:
    case = json.loads(line)
    os.environ["PALISADE_TIMEOUT"] = case.get("timeout", "")
    result: Json = {"allowed": False}
    try:
        with ExitStack() as tasks:
            for task in case.get("tasks", ()):
                tasks.enter_context(palisade.task(**task))
            play(case, result)
    except palisade.Refused as refusal:
        result |= shown(refusal.verdict) | {"message": str(refusal)}
    except palisade.PalisadeError as error:
        result |= {"error": True, "message": str(error)}
    print(json.dumps(result), flush=True)
