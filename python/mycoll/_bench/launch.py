"""Starts ranks and joins them in a group."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessExitedException, spawn

from mycoll import _adapter

# Runs on each rank, once the default group exists, and returns the exit status.
Main = Callable[[torch.device], int]


def is_under_torchrun() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def run_ranks(main: Main, ranks: int, device_type: str) -> int:
    if is_under_torchrun():
        return _run_rank(int(os.environ["RANK"]), main, ranks, device_type, "env://")
    _adapter.load()  # Here, so that a build error is reported once.
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store").as_uri()
        try:
            spawn(_run_spawned, (main, ranks, device_type, store), nprocs=ranks)
        except ProcessExitedException as failure:
            return max(int(failure.exit_code), 1)
    return 0


def _run_spawned(rank: int, main: Main, ranks: int, device_type: str, store: str) -> None:
    raise SystemExit(_run_rank(rank, main, ranks, device_type, store))


def _run_rank(rank: int, main: Main, ranks: int, device_type: str, store: str) -> int:
    torch.set_num_threads(1)
    device = torch.device("cpu")
    if device_type == "cuda":
        device = torch.device("cuda", rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group("mycoll", init_method=store, rank=rank, world_size=ranks)
    status = main(device)
    dist.destroy_process_group()
    return status
