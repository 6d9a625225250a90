"""Three ranks on three hosts, over Soft-RoCE. They are forks, as importing torch is slow there."""

import os
import resource
import signal
import sys
import tempfile
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from mycoll import _adapter

RANKS = 3
NOBODY = 65534
PATIENCE = timedelta(seconds=120)


def transport_to(peer, group=None):
    return (group or dist.group.WORLD)._get_backend(torch.device("cpu"))._transport_to(peer, False)


def check_sums(rank, group=None):
    for count in 1, 300_001:
        tensor = torch.arange(count) + rank
        dist.all_reduce(tensor, group=group)
        assert torch.equal(tensor, torch.arange(count) * RANKS + sum(range(RANKS)))


def train(rank):
    torch.manual_seed(0)
    model, data = torch.nn.Linear(64, 64), torch.randn(RANKS, 64)
    (expected,) = torch.autograd.grad(model(data).square().mean(), model.weight)
    model(data[rank]).square().mean().backward()
    dist.all_reduce(model.weight.grad, dist.ReduceOp.AVG)
    assert torch.allclose(model.weight.grad, expected, atol=1e-6)


def fall_back_without_lockable_memory(rank):
    if rank == 1:  # Root is exempt from the limit.
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (64 << 10, resource.RLIM_INFINITY))
        os.seteuid(NOBODY)
    group = dist.new_group(timeout=PATIENCE)
    check_sums(rank, group)
    os.seteuid(0)
    for peer in set(range(RANKS)) - {rank}:
        assert transport_to(peer, group) == ("tcp" if 1 in (rank, peer) else "ib")
    dist.barrier()


def run_rank(rank, store):
    os.environ |= {"MYCOLL_HOSTID": str(rank), "MYCOLL_DEBUG": "info"}
    dist.init_process_group("mycoll", store, PATIENCE, world_size=RANKS, rank=rank)
    check_sums(rank)
    train(rank)
    assert transport_to((rank + 1) % RANKS) == "ib"
    fall_back_without_lockable_memory(rank)

    tensor = torch.ones(1 << 20)
    if rank == 2:
        dist.all_reduce(tensor)
        dist.all_reduce(tensor, async_op=True)
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        while True:
            dist.all_reduce(tensor)
    except dist.DistBackendError as error:
        print(f"rank {rank} was told: {error}", flush=True)


def start(rank, store):
    if pid := os.fork():
        return pid
    try:
        run_rank(rank, store)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    _adapter.load()
    path = Path(tempfile.gettempdir(), "store")
    path.touch()
    path.chmod(0o666)  # One rank will give up being root.
    pids = [start(rank, path.as_uri()) for rank in range(RANKS)]
    statuses = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
    sys.exit(statuses != [0, 0, -signal.SIGKILL])
