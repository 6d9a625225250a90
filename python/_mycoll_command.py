"""The entry point of the `mycoll` command, which itself handles `run` and `libnccl`.

It lies outside the package because importing that imports torch. This would delay COMMAND by
seconds, and with OMP_PROC_BIND set, OpenMP would pin this process, and so COMMAND, to one core.
"""

import ctypes
import errno
import os
import re
import signal
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

# Set for COMMAND and its children. Both the Python package and the native libraries read it.
TAKEOVER_SETTING = b"_MYCOLL_RUN=1"
# Only a build with CUDA has it.
LIBNCCL = Path(__file__).resolve().parent / "mycoll" / "_native" / "libnccl.so.2"


def main() -> int:
    match sys.argv[1:]:
        case ["run", program, *arguments] if not program.startswith("-"):
            return run([program, *arguments])
        case ["run", "--", program, *arguments]:
            return run([program, *arguments])
        case ["libnccl"]:
            return print_libnccl()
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
    entries = dict.fromkeys([*_with_libnccl(filter(None, given)), TAKEOVER_SETTING])
    # Unlike os.execvpe, the C library's also runs scripts that have no `#!` line, as a shell does.
    libc = ctypes.CDLL(None, use_errno=True)
    libc.execvpe(os.fsencode(command[0]), _c_array(map(os.fsencode, command)), _c_array(entries))
    _say(f"cannot run {command[0]!r}: {os.strerror(ctypes.get_errno())}")
    return 127 if ctypes.get_errno() == errno.ENOENT else 126


def print_libnccl() -> int:
    if not LIBNCCL.exists():
        _say("this build is for CPU tensors only, so it has no libnccl.so.2")
        return 1
    print(LIBNCCL)
    return 0


def _with_libnccl(entries: Iterable[bytes]) -> Iterable[bytes]:
    """Adds our library to LD_PRELOAD, the one way to win over a copy that a program brings."""
    if not LIBNCCL.exists():
        return entries
    ours, prefix = bytes(LIBNCCL), b"LD_PRELOAD="
    if re.search(rb"[ :$]", ours):
        _say(f"NCCL stays, because LD_PRELOAD cannot name a path like {str(LIBNCCL)!r}")
        return entries
    # Others keep their place, since a sanitizer's library must come first.
    given = re.split(rb"[ :]", os.environb.get(b"LD_PRELOAD", b""))
    kept = [one for one in given if one and not one.rpartition(b"/")[2].startswith(b"libnccl.so")]
    others = (entry for entry in entries if not entry.startswith(prefix))
    return [*others, prefix + b":".join([*kept, ours])]


def _c_array(strings: Iterable[bytes]) -> object:
    terminated = [*strings, None]
    return (ctypes.c_char_p * len(terminated))(*terminated)


def _say(text: str) -> None:
    print(f"mycoll: {text}", file=sys.stderr, flush=True)
