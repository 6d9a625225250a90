"""Three ranks on three pretend hosts, over Soft-RoCE.

The job runs in a virtual machine, where importing torch is slow, so the ranks are forked.
"""

import importlib
import os
import resource
import signal
import tempfile
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from mycoll._torch import loader

RANKS = 3
NOBODY = 65534
TIMEOUT = timedelta(seconds=120)


def transport_to(peer):
    return dist.group.WORLD._get_backend(torch.device("cpu"))._transport_to(peer, False)


def check_sums(rank):
    for count in 1, 300_001:
        tensor = torch.arange(count) + rank
        dist.all_reduce(tensor)
        assert torch.equal(tensor, torch.arange(count) * RANKS + sum(range(RANKS)))


def train(rank):
    torch.manual_seed(0)
    model, data = torch.nn.Linear(64, 64), torch.randn(RANKS, 64)
    (expected,) = torch.autograd.grad(model(data).square().mean(), model.weight)
    model(data[rank]).square().mean().backward()
    dist.all_reduce(model.weight.grad, dist.ReduceOp.AVG)
    assert torch.allclose(model.weight.grad, expected, atol=1e-6)


def join(rank, store):
    os.environ |= {"MYCOLL_HOSTID": str(rank), "MYCOLL_DEBUG": "info"}
    dist.init_process_group("mycoll", store, TIMEOUT, world_size=RANKS, rank=rank)
    check_sums(rank)


def fall_back_without_lockable_memory(rank, store):
    if rank == 1:  # Rank 1 also gives up root, which is exempt from RLIMIT_MEMLOCK.
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (64 << 10, resource.RLIM_INFINITY))
        os.setuid(NOBODY)
    join(rank, store)
    for peer in set(range(RANKS)) - {rank}:
        assert transport_to(peer) == ("tcp" if 1 in (rank, peer) else "ib")
    dist.barrier()


def train_until_a_rank_is_killed(rank, store):
    join(rank, store)
    train(rank)
    assert transport_to((rank + 1) % RANKS) == "ib"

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


def start(body, rank, store):
    if pid := os.fork():
        return pid
    try:
        body(rank, store)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def statuses_of(body):
    path = Path(tempfile.gettempdir(), body.__name__)
    path.touch()
    path.chmod(0o666)  # A rank may give up being root.
    pids = [start(body, rank, path.as_uri()) for rank in range(RANKS)]
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]


if __name__ == "__main__":
    torch.set_num_threads(1)
    # A rank that has given up being root may be unable to import these.
    importlib.import_module("mycoll._torch.joining")
    loader.load()
    assert statuses_of(train_until_a_rank_is_killed) == [0, 0, -signal.SIGKILL]
    assert statuses_of(fall_back_without_lockable_memory) == [0, 0, 0]
