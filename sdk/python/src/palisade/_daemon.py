"""The daemon's socket: one JSON line out, and one back."""

import atexit
import json
import os
import socket
import struct
import time
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

from ._verdict import PalisadeError

_LONGEST_SECONDS = 15
_MESSAGE_BYTES = 8 << 20

# By state folder. A request has a connection to itself, so threads need no lock.
_idle: defaultdict[str, deque[socket.socket]] = defaultdict(deque)


def _drop_connections() -> None:
    for connections in _idle.values():
        while connections:
            connections.pop().close()


# A child that shared its parent's connection could read the answer to another call.
os.register_at_fork(after_in_child=_drop_connections)
atexit.register(_drop_connections)


def state_folder() -> str:
    base = os.environ.get("XDG_STATE_HOME", "")
    return f"{base if os.path.isabs(base) else os.path.expanduser('~/.local/state')}/palisade"


def patience() -> float:
    """How many seconds an answer may take."""
    given = os.environ.get("PALISADE_TIMEOUT") or _LONGEST_SECONDS
    with suppress(ValueError):
        if 0 < (seconds := float(given)) <= _LONGEST_SECONDS:
            return seconds
    raise PalisadeError(f"PALISADE_TIMEOUT is `{given}`; give seconds, above 0 and at most 15")


def ask(request: dict[str, Any]) -> Any:
    line = json.dumps({"version": 1, "request": request}, default=os.fsdecode).encode() + b"\n"
    if len(line) > _MESSAGE_BYTES:
        raise PalisadeError("Palisade refused the call: it is larger than the limit of 8 MiB")
    state, deadline = state_folder(), time.monotonic() + patience()
    try:
        connection = _send(state, line, deadline)
        try:
            reply = json.loads(_receive(connection, deadline))
            if isinstance(reply, dict) and (why := reply.get("failed") or reply.get("rejected")):
                raise PalisadeError(f"Palisade could not decide the call: {why}")
        except BaseException:
            # An answer may still come, and must not be taken for the next call's.
            connection.close()
            raise
    except TimeoutError as error:
        raise PalisadeError(
            "Palisade's daemon did not answer in time. `palisade daemon stop` ends a frozen one."
        ) from error
    except (OSError, ValueError) as error:
        is_down = isinstance(error, FileNotFoundError | ConnectionRefusedError)
        why = f"none is running for {state}" if is_down else error
        raise PalisadeError(
            f"Palisade's daemon cannot be reached: {why}. The user can run `palisade daemon start`."
        ) from error
    _idle[state].append(connection)
    return reply


def _send(state: str, line: bytes, deadline: float) -> socket.socket:
    """A daemon acts only on a whole line, so one that failed to go out can go again."""
    while True:
        try:
            connection, is_new = _idle[state].pop(), False
        except IndexError:
            connection, is_new = _connect(state, deadline), True
        try:
            _limit(connection, deadline)
            connection.sendall(line, socket.MSG_NOSIGNAL)
            return connection
        except BaseException as error:
            connection.close()
            if is_new or not isinstance(error, ConnectionError):
                raise


def _receive(connection: socket.socket, deadline: float) -> bytearray:
    line = bytearray()
    while not line.endswith(b"\n"):
        _limit(connection, deadline)
        if not (more := connection.recv(1 << 16)):
            raise ConnectionError("it went away before it answered")
        line += more
    return line


def _connect(state: str, deadline: float) -> socket.socket:
    with open(f"{state}/daemon.lock", "rb") as lock:
        folder, name = os.path.split(json.load(lock)["socket"])
    connection = socket.socket(socket.AF_UNIX)
    try:
        _limit(connection, deadline)
        # Through its folder's descriptor, because a socket's address holds only 108 bytes.
        descriptor = os.open(folder, os.O_PATH)
        try:
            connection.connect(f"/proc/self/fd/{descriptor}/{name}")
        finally:
            os.close(descriptor)
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        if struct.unpack("iII", peer)[1] != os.geteuid():
            raise PermissionError("its socket belongs to another user")
    except BaseException:
        connection.close()
        raise
    return connection


def _limit(connection: socket.socket, deadline: float) -> None:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    connection.settimeout(left)
