"""The allocator for zero-copy collectives: GPU memory that peers map and access in place."""

import functools
from typing import Any

import torch

from mycoll._torch import adapter_build, loader


@functools.cache
def allocator() -> Any:
    """Returns the CUDA allocator to pass to `torch.cuda.MemPool` for zero-copy collectives.

    Peers can map the tensors of such a pool, so a large all_reduce, all_gather or reduce_scatter
    can work on them in place instead of copying through staging buffers. Nothing needs registering,
    and a call that does not qualify (see docs/usage.md) is staged as usual.

    Raises RuntimeError if mycoll was built without CUDA.
    """
    if not loader.load().is_built_with_cuda():
        raise RuntimeError("mycoll: this build is for CPU tensors only, so it has no allocator")
    engine = str(loader.NATIVE / adapter_build.ENGINE)
    pluggable = torch.cuda.memory.CUDAPluggableAllocator(engine, "mycoll_allocate", "mycoll_free")
    return pluggable.allocator()


def empty(size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Allocates a flat tensor, from the zero-copy allocator if `device` is a GPU.

    The C++ backend calls this function when DDP or FSDP2 asks it for a communication buffer.
    """
    if device.type != "cuda":
        return torch.empty(size, dtype=dtype, device=device)
    with torch.cuda.device(device), torch.cuda.use_mem_pool(_pool(torch.cuda.current_device())):
        return torch.empty(size, dtype=dtype, device=device)


@functools.cache
def _pool(_device_index: int) -> torch.cuda.MemPool:
    """Returns the current device's memory pool. The argument is only the cache key."""
    return torch.cuda.MemPool(allocator())
