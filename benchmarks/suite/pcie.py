"""What the link between a GPU and host memory can carry, and what a call asks of it."""

import time

import torch
import torch.distributed as dist

from mycoll._cli.bench import command, timing

COPY_BYTES = 64 << 20


def duplex_copy_rate(device: torch.device) -> float:
    """Returns the bytes a second that rank 0's copy engines move each way, with both ways busy."""
    if dist.get_rank() != 0:
        return timing.slowest(0)
    on_host = torch.empty(2, COPY_BYTES, dtype=torch.uint8).pin_memory()
    on_gpu = torch.empty_like(on_host, device=device)
    ways = [
        (torch.cuda.Stream(), on_gpu[0], on_host[0]),
        (torch.cuda.Stream(), on_host[1], on_gpu[1]),
    ]

    def rate(copies: int = 4) -> float:
        torch.cuda.synchronize()
        began = time.perf_counter()
        for stream, target, source in ways * copies:
            with torch.cuda.stream(stream):
                target.copy_(source, non_blocking=True)
        torch.cuda.synchronize()
        return copies * COPY_BYTES / (time.perf_counter() - began)

    return timing.slowest(max(rate() for _ in range(timing.REPEATS)))


def bytes_each_way(collective: str, size: int) -> float:
    """Returns what a ring sends over one GPU's link, from all ranks that share it."""
    ranks = dist.get_world_size()
    sharers = ranks / torch.cuda.device_count() if command.shares_a_gpu() else 1
    return sharers * (2 if collective == "all_reduce" else 1) * (ranks - 1) / ranks * size
