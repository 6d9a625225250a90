"""Makes every Python that the tests start quick to import torch, and safe to exit beside Gloo."""

import atexit
import gc
import time
from contextlib import suppress
from pathlib import Path

gc.set_threshold(200_000)  # At the default threshold, collections slow `import torch` by a third.


def states_of_gloo_workers():
    states = set()
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # The thread may have ended.
            name, _, fields = (thread / "stat").read_bytes().rpartition(b") ")
            if name.endswith(b"(pt_gloo_runloop"):
                states.add(fields[:1])
    return states


@atexit.register
def wait_for_gloo():
    """Waits until Gloo's workers sleep while the interpreter lock is free.

    A worker drops a call's tensors after the call has returned. If Python is finalizing by then,
    the process aborts. destroy_process_group() does not end the workers of a group that DDP used.
    """
    while states_of_gloo_workers():
        time.sleep(0.05)
        if states_of_gloo_workers() <= {b"S"}:
            return
