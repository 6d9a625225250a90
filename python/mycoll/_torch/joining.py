"""Creates this rank's backend for a new group, or tells the other ranks why it cannot."""

import traceback
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import Store, _DistributedBackendOptions

from mycoll._torch import loader, patches, takeover
from mycoll._torch.backends import backend_of

# The store key for ranks that fail to join; must equal Rendezvous::kFailuresKey in
# csrc/net/bootstrap/rendezvous.h. Python writes it because the native code may be what failed.
FAILURES_KEY = "mycoll/failures"


def create_backend(group: Any, options: object) -> Any:
    try:
        adapter = loader.load()
        patches.apply(adapter.Backend)
        adapter.hook_ctrl_c()
        # Options of another type are ignored: a script that was switched to mycoll by name alone
        # may still pass NCCL's or Gloo's.
        tuning = options if isinstance(options, adapter.Tuning) else adapter.Tuning()
        loader.warn_of_unusable_gpus()
        backend = adapter.create_backend(group, tuning, _is_bound_to_gpu())
    except dist.DistError:
        raise  # The other ranks already know of a rendezvous error, or the store is lost.
    except Exception as error:
        with suppress(dist.DistError):
            _decline(group, error)
        raise
    if group.global_ranks_in_group:
        with suppress(ValueError):  # The world is another backend's.
            backend._join_world_of(backend_of(None))
    return backend


def make_group(
    store: Store, rank: int, size: int, timeout: timedelta | None = None
) -> dist.ProcessGroup:
    """Makes a group of the `size` processes that call this with the same store, and returns it.

    The group stands apart from the default group, which need not exist. `timeout` applies to
    joining and to the group's calls, and is torch's default if None. End the group with its
    `shutdown()` or `abort()`. One store can serve several groups at once only through a
    `dist.PrefixStore` for each.
    """
    options: Any = _DistributedBackendOptions()
    options.store, options.group_rank, options.group_size = store, rank, size
    options.timeout = dist.default_pg_timeout if timeout is None else timeout
    backend = create_backend(options, None)
    group = dist.ProcessGroup(store, rank, size)
    patches.serve_both_devices(group, backend)
    return group


def _is_bound_to_gpu() -> bool:
    """Whether the group that is being made was given a GPU as its `device_id=`.

    torch tells a backend only later, and only on the ranks that passed one. The ranks must know
    beforehand whether all did, or some would wait for a set-up that the others never begin.
    """
    if takeover.is_taking_over.get():  # Gloo's groups are for CPU tensors, as a rule.
        return False
    for frame, _line in traceback.walk_stack(None):
        if frame.f_code.co_name == "_new_process_group_helper":
            return getattr(frame.f_locals.get("device_id"), "type", None) == "cuda"
    return False


def _decline(group: Any, error: Exception) -> None:
    """Publishes in the store why this rank cannot join, so that its peers raise with the reason."""
    reason = str(error).partition("\n")[0].removeprefix("mycoll: ") or type(error).__name__
    reason = reason.encode(errors="backslashreplace").decode()
    with suppress(RuntimeError):  # Some stores cannot append.
        group.store.append(FAILURES_KEY, f"{group.group_rank} {reason}\n")
    if loader.is_loaded():
        loader.load().decline_group(group, reason)
