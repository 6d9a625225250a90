"""Makes a long run of mixed calls, checks every result, and requires that memory stays flat.

    python tests/python/support/soak.py --calls 1000000 --hosts aabb

Call numbers wrap halfway through, and the GPU's LL flags every 16 messages.
"""

import argparse
import random
import re
import time
from pathlib import Path

import torch
import torch.distributed as dist

import mycoll
import resources
from mycoll._cli.bench.cases import all_gather_single, reduce_scatter_single
from world import World

# Calls to make before measuring memory, in which mycoll's history and plan cache and torch's flight
# recorder fill up.
WARM_UP = 6000
MOST_GROWTH = 1 << 20


class Calls:
    """The soak's collectives. `make` runs one, and returns its Work, output and expected value."""

    NAMES = (
        "all_reduce",
        "broadcast",
        "reduce",
        "all_gather",
        "reduce_scatter",
        "all_to_all",
        "shift",
    )

    def __init__(self, rank, group):
        self.rank, self.group = rank, group
        self.ranks = torch.arange(rank.size, device=rank.device)[:, None]
        self.total = sum(range(rank.size))

    def make(self, name, count, dtype, salt, is_async):
        self.count, self.salt, self.root = count, salt, salt % self.rank.size
        self.options = {"group": self.group, "async_op": is_async}
        self.own = torch.full(
            (count,), self.rank.index + salt, dtype=dtype, device=self.rank.device
        )
        return getattr(self, name)()

    def sum(self):
        return self.total + self.rank.size * self.salt

    def for_all(self):
        return self.own.repeat(self.rank.size)

    def all_reduce(self):
        return dist.all_reduce(self.own, **self.options), self.own, self.sum()

    def broadcast(self):
        return dist.broadcast(self.own, self.root, **self.options), self.own, self.root + self.salt

    def reduce(self):
        right = self.sum() if self.rank.index == self.root else self.rank.index + self.salt
        return dist.reduce(self.own, self.root, **self.options), self.own, right

    def all_gather(self):
        output = self.for_all()
        work = all_gather_single(output, self.own, **self.options)
        return work, output.view(self.rank.size, -1), self.ranks + self.salt

    def reduce_scatter(self):
        return reduce_scatter_single(self.own, self.for_all(), **self.options), self.own, self.sum()

    def all_to_all(self):
        output = self.for_all()
        work = dist.all_to_all_single(output, self.for_all(), **self.options)
        return work, output.view(self.rank.size, -1), self.ranks + self.salt

    def shift(self):
        output, rank = self.own.clone(), self.rank
        send = dist.P2POp(dist.isend, self.own, rank.neighbour(1), self.group)
        receive = dist.P2POp(dist.irecv, output, rank.neighbour(-1), self.group)
        for work in dist.batch_isend_irecv([send, receive]):
            work.wait()
        return None, output, rank.neighbour(-1) + self.salt


def memory_of(rank):
    dist.barrier()
    status = Path("/proc/self/status").read_text()
    resident = int(re.search(r"VmRSS:\s*(\d+)", status)[1]) << 10
    on_gpu = -torch.cuda.mem_get_info()[0] if rank.device.type == "cuda" else 0
    dist.barrier()
    return resources.heap_bytes(), resident, on_gpu


def soak(rank, calls, is_verbose=False):
    group = rank.new_group(first_call_number=2**32 - calls // 2, ll_flag_bits=4)
    maker, chance = Calls(rank, group), random.Random(1)
    wrong = torch.zeros((), dtype=torch.bool, device=rank.device)
    began, samples = time.monotonic(), []
    for index in range(calls + 1):
        count = chance.choices([1, 100, 3000, 100_000], [40, 40, 19, 0.3])[0]
        dtype = chance.choice([torch.float32, torch.bfloat16, torch.int32])
        name, is_async = chance.choice(Calls.NAMES), chance.random() < 0.2
        work, output, right = maker.make(name, count, dtype, index % 13, is_async)
        if work:
            work.wait()
        wrong |= (output != right).any()
        if index >= WARM_UP and (index == WARM_UP or index % (calls // 10) == 0):
            assert not wrong, f"a result before call {index} was wrong"
            samples.append(memory_of(rank))
            growth = [now - first for now, first in zip(samples[-1], samples[0], strict=True)]
            if is_verbose and rank.index == 0:
                figures = "heap {:+,}, resident {:+,}, GPU {:+,} bytes".format(*growth)
                print(f"{index:9,} calls, {time.monotonic() - began:4.0f} s: {figures}", flush=True)

    assert samples[-1][0] - samples[0][0] < MOST_GROWTH, samples
    assert max(call.number or 0 for call in mycoll.history(group)) < calls // 2, "it did not wrap"
    dist.destroy_process_group(group)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--hosts", default="aaaa", help="a letter for each rank")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    world = World(options.device, options.hosts, timeout=None)
    world.run(soak, {"calls": options.calls, "is_verbose": True})
    raise SystemExit(any(world.stop()))
