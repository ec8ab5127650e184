"""Calls the daemon as an SDK does, over one connection for as long as that lasts.

Each line of input is a message. Each line of output is its answer, or `null` if none came.
"""

import io
import json
import os
import socket
import sys
from pathlib import Path


def connect() -> io.BufferedRWPair:
    lock = Path.home() / ".local/state/palisade/daemon.lock"
    folder, name = os.path.split(json.loads(lock.read_text())["socket"])
    os.chdir(folder)
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(name)
        return peer.makefile("rwb")


daemon = None
for message in sys.stdin.buffer:
    try:
        daemon = daemon or connect()
        daemon.write(message)
        daemon.flush()
        answer = daemon.readline()
    except (OSError, ValueError):
        answer = b""
    if not answer.endswith(b"\n"):
        daemon, answer = None, b"null\n"
    print(answer.decode(), end="", flush=True)
