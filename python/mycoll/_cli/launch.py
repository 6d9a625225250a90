"""Runs a function on every rank of a mycoll group, under torchrun or in processes it starts."""

import functools
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessExitedException, start_processes

from mycoll._torch import loader

# Runs on each rank, once the default group exists, and returns the exit status.
Main = Callable[[torch.device], int]

SECONDS_TO_EXIT = 10


def is_under_torchrun() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def local_ranks(ranks: int) -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", ranks)) if is_under_torchrun() else ranks


def run_processes(run: Callable[[int], None], count: int, start_method: str) -> None:
    """Calls `run(index)` in `count` processes, none of which outlives this call.

    So the caller may then delete their FileStore's folder, for which torch would wait minutes.
    """
    children = start_processes(run, nprocs=count, join=False, start_method=start_method)
    try:
        while not children.join():
            pass
    finally:
        # A terminal's Ctrl-C reaches them too, and killing one MPS client can harm the rest.
        deadline = time.monotonic() + SECONDS_TO_EXIT
        for process in children.processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()


@dataclass
class Job:
    main: Main
    ranks: int
    device_type: str
    pretend_hosts: int | None = None
    start_method: str = "spawn"  # Forking is quicker, for a process that has not used CUDA.

    def run(self) -> int:
        if is_under_torchrun():
            return self._run_rank(int(os.environ["RANK"]), "env://")
        loader.load()  # Load before starting the ranks, so that a build error is reported once.
        with tempfile.TemporaryDirectory() as folder:
            run = functools.partial(self._run_spawned, store=Path(folder, "store").as_uri())
            try:
                run_processes(run, self.ranks, self.start_method)
            except ProcessExitedException as failure:
                return max(int(failure.exit_code), 1)
        return 0

    def _run_spawned(self, rank: int, store: str) -> None:
        raise SystemExit(self._run_rank(rank, store))

    def _run_rank(self, rank: int, store: str) -> int:
        if self.pretend_hosts:
            _act_as_host(rank * self.pretend_hosts // self.ranks)
        torch.set_num_threads(1)
        device = torch.device("cpu")
        if self.device_type == "cuda":
            local_rank = int(os.environ.get("LOCAL_RANK", rank))
            device = torch.device("cuda", local_rank % torch.cuda.device_count())
            torch.cuda.set_device(device)
        dist.init_process_group("mycoll", init_method=store, rank=rank, world_size=self.ranks)
        status = self.main(device)
        dist.destroy_process_group()
        return status


def _act_as_host(number: int) -> None:
    """Makes mycoll and NCCL treat this process as being on host `number`, reached by loopback."""
    os.environ["MYCOLL_HOSTID"] = os.environ["NCCL_HOSTID"] = f"host{number}"
    for variable in "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME":
        os.environ.setdefault(variable, "lo")
