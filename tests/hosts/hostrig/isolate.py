"""Private network, mount and PID namespaces for one drive."""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000
MS_NOSUID_NODEV_NOEXEC = 0xE
MS_BIND = 0x1000
MS_REC_PRIVATE = 0x4000 | 0x40000
PR_SET_PDEATHSIG = 1
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1

# Machine-wide host settings. A drive never sees the machine's own.
MANAGED = ("claude-code", "codex", "cursor", "gemini-cli", "github-copilot", "opencode", "palisade")

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, what: str) -> None:
    if result != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{what}: {os.strerror(code)}")


def _mount(source: str, target: Path, flags: int = 0, options: str = "") -> None:
    name = source.encode()
    result = _libc.mount(name, bytes(target), name, ctypes.c_ulong(flags), options.encode())
    _check(result, f"mount {target}")


def _exit_with(child: int) -> None:
    """Reap children until `child` ends, then leave with its status."""
    while True:
        pid, status = os.wait()
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)


def enter() -> None:
    """Continue in new namespaces that have only loopback.

    Returns in a grandchild of the caller. Every process started afterwards
    ends when that grandchild does, daemons included.
    """
    uid, gid = os.geteuid(), os.getegid()
    flags = CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | (CLONE_NEWUSER if uid else 0)
    _check(_libc.unshare(flags), "unshare")
    if uid:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    _mount("none", Path("/"), MS_REC_PRIVATE)

    sys.stdout.flush()
    if init := os.fork():
        _exit_with(init)
    _libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    _mount("proc", Path("/proc"), MS_NOSUID_NODEV_NOEXEC)
    if worker := os.fork():
        _exit_with(worker)

    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def hide_managed_settings() -> None:
    for name in MANAGED:
        if Path("/etc", name).is_dir():
            _mount("tmpfs", Path("/etc", name), options="mode=755")


def own_system(layers: Path) -> None:
    """Sends what root writes to the system's folders into `layers`, which only the drive sees."""
    layers.mkdir()
    _mount("tmpfs", layers, options="mode=755")
    for folder in (Path("/etc"), Path("/var/lib")):
        upper, work = layers / folder.name, layers / f"{folder.name}.work"
        upper.mkdir()
        work.mkdir()
        _mount("overlay", folder, options=f"lowerdir={folder},upperdir={upper},workdir={work}")
    _mount("tmpfs", Path("/run"), options="mode=755")
    hide_managed_settings()


def bind(source: Path, target: Path) -> None:
    _mount(str(source), target, MS_BIND)
