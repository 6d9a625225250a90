"""Keeps a slow dump of torch's flight recorder from crashing the process when Python exits.

After a fault, torch dumps on a thread of its own, which imports torch._inductor to resolve stack
traces. On a cold file system or a busy host that outlasts the 15 s for which torch waits. If the
thread still needs the interpreter once that is finalizing, the process aborts.
"""

import sys
import time
import traceback
from types import FrameType

MOST_SECONDS = 60
POLL_SECONDS = 0.5


def await_abandoned_dump() -> None:
    deadline = time.monotonic() + MOST_SECONDS
    was_importing = False
    while time.monotonic() < deadline:
        is_importing = any(map(_is_import_by_native_thread, sys._current_frames().values()))
        # One more pause after the import lets the thread use the module and write its file.
        if not (is_importing or was_importing):
            return
        was_importing = is_importing
        time.sleep(POLL_SECONDS)


def _is_import_by_native_thread(frame: FrameType) -> bool:
    """A program's own threads do not count, since one may serve for ever from within an import."""
    modules = [caller.f_globals.get("__name__") for caller, _line in traceback.walk_stack(frame)]
    return "importlib._bootstrap" in modules and modules[-1] != "threading"
