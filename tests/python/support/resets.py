"""Resets this process's own TCP connections, as a firewall or a failing switch would."""

import ctypes
import os
import socket
import stat
from contextlib import suppress
from pathlib import Path

TCP_ESTABLISHED = b"\1"
UNSPECIFIED_ADDRESS = bytes(16)  # Connecting a TCP socket to this aborts its connection.


def reset_connections():
    for entry in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            copy = os.dup(int(entry.name))  # Another thread may close the original meanwhile.
            if not stat.S_ISSOCK(os.fstat(copy).st_mode):
                os.close(copy)
                continue
            with socket.socket(fileno=copy) as own:
                if own.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == TCP_ESTABLISHED:
                    ctypes.CDLL(None).connect(copy, UNSPECIFIED_ADDRESS, 16)
