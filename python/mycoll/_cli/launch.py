"""Runs a function on every rank of a mycoll group, under torchrun or in processes it starts."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessExitedException, start_processes

from mycoll._torch import loader

# Runs on each rank, once the default group exists, and returns the exit status.
Main = Callable[[torch.device], int]


def is_under_torchrun() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def local_ranks(ranks: int) -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", ranks)) if is_under_torchrun() else ranks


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
            try:
                store = Path(folder, "store").as_uri()
                start_processes(
                    self._run_spawned, (store,), self.ranks, start_method=self.start_method
                )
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
