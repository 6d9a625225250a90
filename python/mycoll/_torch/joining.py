"""Makes a group's backend, or tells the other ranks why this one cannot."""

from contextlib import suppress
from typing import Any

import torch.distributed as dist

from mycoll._topo import native, probe
from mycoll._torch import loader, patches

# Rendezvous::kFailuresKey. It is written from here because the native code may be what failed.
FAILURES_KEY = "mycoll/failures"


def create_backend(group: Any, options: object) -> Any:
    try:
        adapter = loader.load()
        patches.apply(adapter.Backend)
        adapter.hook_ctrl_c()
        adapter.set_this_machine(native.to_native(probe.this_machine()))
        # Anything else is another backend's options, in a script that has only changed the name.
        tuning = options if isinstance(options, adapter.Tuning) else adapter.Tuning()
        return adapter.create_backend(group, tuning)
    except dist.DistError:
        raise  # The others have heard of it, or cannot.
    except Exception as error:
        with suppress(dist.DistError):
            _decline(group, error)
        raise


def _decline(group: Any, error: Exception) -> None:
    reason = str(error).partition("\n")[0].removeprefix("mycoll: ") or type(error).__name__
    reason = reason.encode(errors="backslashreplace").decode()
    group.store.append(FAILURES_KEY, f"{group.group_rank} {reason}\n")
    if loader.is_loaded():
        loader.load().decline_group(group, reason)
