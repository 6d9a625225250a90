"""The entry point of the `mycoll` command, which itself handles `mycoll run COMMAND...`.

It lies outside the package because importing that imports torch. This would delay COMMAND by
seconds, and with OMP_PROC_BIND set, OpenMP would pin this process, and so COMMAND, to one core.
"""

import ctypes
import errno
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

# Set for COMMAND and its children. mycoll/_registration.py and csrc/base/settings.cc read it.
TAKEOVER_VARIABLE = b"_MYCOLL_RUN"


def main() -> int:
    match sys.argv[1:]:
        case ["run", program, *arguments] if not program.startswith("-"):
            return run([program, *arguments])
        case ["run", "--", program, *arguments]:
            return run([program, *arguments])
    from mycoll._cli.main import main as any_command

    return any_command()


def run(command: Sequence[str]) -> int:
    """Replaces this process with `command`, or else returns the status that a shell would."""
    environment = _initial_environment() | {TAKEOVER_VARIABLE: b"1"}
    if environment.get(b"TORCH_DEVICE_BACKEND_AUTOLOAD", b"1") != b"1":
        _say(
            "TORCH_DEVICE_BACKEND_AUTOLOAD is off, so Gloo stays unless the program imports mycoll"
        )
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    entries = (b"=".join(entry) for entry in environment.items())
    # Unlike os.execvpe, the C library's also runs scripts that have no `#!` line, as a shell does.
    libc = ctypes.CDLL(None, use_errno=True)
    libc.execvpe(os.fsencode(command[0]), _c_array(map(os.fsencode, command)), _c_array(entries))
    _say(f"cannot run {command[0]!r}: {os.strerror(ctypes.get_errno())}")
    return 127 if ctypes.get_errno() == errno.ENOENT else 126


def _c_array(strings: Iterable[bytes]) -> object:
    terminated = [*strings, None]
    return (ctypes.c_char_p * len(terminated))(*terminated)


def _initial_environment() -> dict[bytes, bytes]:
    """Returns the environment that this process was given, to which Python may add LC_CTYPE."""
    entries = (
        entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    return {name: value for name, _, value in entries if name}


def _say(text: str) -> None:
    print(f"mycoll: {text}", file=sys.stderr, flush=True)
