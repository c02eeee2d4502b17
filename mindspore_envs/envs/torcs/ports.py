"""Who holds a UDP port, and which instance may use it. Nothing here sends a packet."""

import contextlib
import errno
import os
import socket
from pathlib import Path


def claim(address: tuple[str, int]) -> socket.socket | None:
    """Keep every other instance from a game until the result is closed. `None` if one has it.

    An abstract socket's name is shared by just the processes that share ports, and the kernel
    frees it when its holder dies.
    """
    lock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        lock.bind("\0mindspore_envs TORCS {}:{}".format(*address))
    except OSError as error:
        lock.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return lock


def sockets_on(port: int) -> set[str]:
    """Named as they are among a process's open files."""
    rows = [line.split() for line in Path("/proc/net/udp").read_text().splitlines()[1:]]
    return {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}")}


def is_held_by(pid: int, port: int) -> bool:
    sockets = sockets_on(port)
    with contextlib.suppress(OSError):  # The process may close a file, or end, meanwhile.
        return any(os.readlink(file) in sockets for file in Path(f"/proc/{pid}/fd").iterdir())
    return False
