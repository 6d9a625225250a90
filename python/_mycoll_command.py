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
TAKEOVER_SETTING = b"_MYCOLL_RUN=1"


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
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        _say(
            "TORCH_DEVICE_BACKEND_AUTOLOAD is off, so Gloo stays unless the program imports mycoll"
        )
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    # Not os.environ, to which Python may have added LC_CTYPE.
    given = Path("/proc/self/environ").read_bytes().split(b"\0")
    entries = dict.fromkeys([*filter(None, given), TAKEOVER_SETTING])
    # Unlike os.execvpe, the C library's also runs scripts that have no `#!` line, as a shell does.
    libc = ctypes.CDLL(None, use_errno=True)
    libc.execvpe(os.fsencode(command[0]), _c_array(map(os.fsencode, command)), _c_array(entries))
    _say(f"cannot run {command[0]!r}: {os.strerror(ctypes.get_errno())}")
    return 127 if ctypes.get_errno() == errno.ENOENT else 126


def _c_array(strings: Iterable[bytes]) -> object:
    terminated = [*strings, None]
    return (ctypes.c_char_p * len(terminated))(*terminated)


def _say(text: str) -> None:
    print(f"mycoll: {text}", file=sys.stderr, flush=True)
