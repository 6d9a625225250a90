"""GPU memory that peers read and write in place."""

import functools
from typing import Any

import torch

from mycoll._torch import adapter_build, loader


@functools.cache
def allocator() -> Any:
    """For `torch.cuda.MemPool`. Large collectives on that pool's tensors need no staging."""
    if not loader.load().is_built_with_cuda():
        raise RuntimeError("mycoll: this build is for CPU tensors only, so it has no allocator")
    engine = str(loader.NATIVE / adapter_build.ENGINE)
    pluggable = torch.cuda.memory.CUDAPluggableAllocator(engine, "mycoll_allocate", "mycoll_free")
    return pluggable.allocator()


def empty(size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """What DDP and FSDP2 get from the backend's hooks."""
    if device.type != "cuda":
        return torch.empty(size, dtype=dtype, device=device)
    with torch.cuda.device(device), torch.cuda.use_mem_pool(_pool(torch.cuda.current_device())):
        return torch.empty(size, dtype=dtype, device=device)


@functools.cache
def _pool(_device_index: int) -> torch.cuda.MemPool:
    return torch.cuda.MemPool(allocator())
