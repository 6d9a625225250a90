"""Patches the places where torch.distributed assumes that a backend is Gloo or NCCL.

The patches are installed when the first mycoll group is created, and do not change how groups of
other backends behave.
"""

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d


@functools.cache
def apply(backend_type: type) -> None:
    if torch.__version__ < (2, 14):  # type: ignore[operator]
        _allow_monitored_barrier()
    if len(inspect.signature(c10d._get_split_source).parameters) == 1:
        _keep_nccl_from_splitting(backend_type)
    if hasattr(c10d, "_create_shrunk_process_group"):
        _keep_both_devices_when_shrinking(backend_type)
    if not hasattr(c10d, "set_timeout"):
        _allow_changing_timeouts(backend_type)
    _end_estimates_on_errors(backend_type)


def serve_both_devices(group: Any, backend: object) -> None:
    custom = dist.ProcessGroup.BackendType.CUSTOM
    for device in "cpu", "cuda":
        group._register_backend(torch.device(device), custom, backend)
    group._set_default_backend(custom)


def _allow_monitored_barrier() -> None:
    """Lets `dist.monitored_barrier` run on mycoll groups. Before 2.14, torch allows only Gloo."""
    original = c10d.monitored_barrier

    @functools.wraps(original)
    def monitored_barrier(
        group: Any = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
    ) -> object:
        if c10d._rank_not_in_group(group) or "mycoll" not in dist.get_backend(group):
            return original(group, timeout, wait_all_ranks)
        if not isinstance(timeout, timedelta):
            timeout = dist.default_pg_timeout if timeout is None else timedelta(seconds=timeout)
        group = group or dist.group.WORLD
        return group.monitored_barrier(timeout, wait_all_ranks)

    for module in dist, c10d:
        vars(module)["monitored_barrier"] = monitored_barrier


def _keep_nccl_from_splitting(backend_type: type) -> None:
    """Stops `new_group` from making an NCCL group by splitting a mycoll default group.

    With `device_id=`, torch hands the default group's backend to NCCL as if it were NCCL's own.
    """
    original: Any = c10d._get_split_source

    def get_split_source(group: dist.ProcessGroup) -> object:
        source = original(group)
        return None if isinstance(source, backend_type) else source

    vars(c10d)["_get_split_source"] = get_split_source


def _keep_both_devices_when_shrinking(backend_type: type) -> None:
    """Makes the group that `dist.shrink_group` returns serve CPU and CUDA tensors.

    Unpatched, torch registers the new backend as Gloo for the CPU alone, or as NCCL for the GPU.
    """
    original: Any = c10d._create_shrunk_process_group

    def create_shrunk_process_group(backend: Any, *arguments: Any, **options: Any) -> object:
        group = original(backend, *arguments, **options)
        if isinstance(backend, backend_type):
            serve_both_devices(group, backend)
        return group

    vars(c10d)["_create_shrunk_process_group"] = create_shrunk_process_group


def _allow_changing_timeouts(backend_type: Any) -> None:
    """Lets `_set_pg_timeout` reach mycoll groups. In older torch, it knows only Gloo and NCCL."""
    original: Any = c10d._set_pg_timeout

    @functools.wraps(original)
    def set_pg_timeout(timeout: timedelta, group: Any = None) -> None:
        group = group or c10d._get_default_group()
        backends = [group._get_backend(device) for device in getattr(group, "_device_types", [])]
        ours = [backend for backend in backends if isinstance(backend, backend_type)]
        for backend in ours:
            backend._set_timeout(timeout)
        if not ours or ours != backends:
            original(timeout, group)

    vars(c10d)["_set_pg_timeout"] = set_pg_timeout


def _end_estimates_on_errors(backend_type: Any) -> None:
    """Makes `dist._time_estimator` end its estimate if its block raises.

    Otherwise the group's later calls would be priced too, and silently never run.
    """
    original: Any = c10d._time_estimator

    @contextmanager
    @functools.wraps(original)
    def time_estimator(group: Any = None, device: Any = None) -> Iterator[object]:
        with original(group, device) as estimate:
            try:
                yield estimate
            except BaseException:
                group = group or dist.group.WORLD
                backend = group._get_backend(device or c10d._get_pg_default_device(group))
                if isinstance(backend, backend_type):
                    backend._end_time_estimate()
                raise

    for module in dist, c10d:
        vars(module)["_time_estimator"] = time_estimator
