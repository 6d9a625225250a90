"""Floats that take a coder down its different paths, and calls that are made on them."""

import functools
import math

import torch
import torch.distributed as dist

import mycoll
from reference import random_bits
from scenario import Run

PERIOD = 60_013  # Elements, after which data repeats.
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
PARTS = {
    torch.complex32: torch.float16,
    torch.complex64: torch.float32,
    torch.complex128: torch.float64,
}


def bits_of(tensor):
    return tensor.view(INTEGERS[min(tensor.element_size(), 8)])


def gaussian(count, dtype, chance):
    return torch.randn(count, dtype=torch.float64, generator=chance).to(dtype)


def autocast(count, dtype, chance):
    """Widened bfloat16 values, whose low bits are all zero."""
    return gaussian(count, torch.bfloat16, chance).to(dtype)


def spread(count, dtype, chance):
    """Many exponents lie far below their block's largest."""
    powers = torch.randint(-40, 1, (count,), generator=chance)
    is_small = torch.rand(count, generator=chance) < torch.linspace(0, 1, count)
    return (gaussian(count, torch.float64, chance) * 2.0 ** (powers * is_small)).to(dtype)


def noise(count, dtype, chance):
    return random_bits(count, dtype, chance.initial_seed())


def special(count, dtype, chance):
    """Gaussian values among denormals, zeros, infinities and NaNs with payloads, of either sign."""
    sign = -(1 << (8 * dtype.itemsize - 1))
    # Torch reports half the true epsilon for this type.
    places = 2 if dtype == torch.float8_e5m2fnuz else round(-math.log2(torch.finfo(dtype).eps))
    mantissa = (1 << places) - 1
    exponent = ~(sign | mantissa)
    bits, any_bits = bits_of(gaussian(count, dtype, chance)), bits_of(noise(count, dtype, chance))
    denormals, zeros = any_bits & ~exponent, any_bits & sign
    # They grow from rare to most of the values.
    choice = (torch.rand(count, generator=chance) / torch.linspace(0.1, 1, count) ** 3 * 5).long()
    for index, others in enumerate([denormals, zeros, denormals | exponent, zeros | exponent]):
        bits = torch.where(choice == index, others, bits)
    return bits.view(dtype)


def constant(count, dtype, chance):
    return torch.full((count,), 0.3).to(dtype)


def zero(count, dtype, chance):
    return torch.zeros(count, dtype=dtype)


def patchwork(count, dtype, chance):
    """Stretches of every other kind, which begin and end inside blocks."""
    kinds = gaussian, zero, special, autocast, constant, noise, spread
    stretches = [bits_of(kind(count // len(kinds) + 1, dtype, chance)) for kind in kinds]
    return torch.cat(stretches)[:count].view(dtype)


@functools.cache
def period_of(kind, dtype):
    """Returns a row of bytes for each element."""
    real = PARTS.get(dtype, dtype)
    count = PERIOD * dtype.itemsize // real.itemsize
    values = kind(count, real, torch.Generator().manual_seed(1))
    return values.view(torch.uint8).view(PERIOD, dtype.itemsize)


def values(kind, count, dtype, seed):
    rows = period_of(kind, dtype).roll(seed * 7919 % PERIOD, 0)
    return rows[: count + 1].repeat(count // PERIOD + 1, 1).view(dtype).flatten()[:count]


class RunOn(Run):
    """A Run on one kind of values, to be compared with another and not with the reference."""

    def __init__(self, kind, scenario, rank, group):
        super().__init__(scenario, rank, group)
        self.kind = kind

    def data(self, source, target=0, count=None):
        scenario = self.scenario
        count = scenario.count if count is None else count
        return values(self.kind, count, scenario.dtype, scenario.seed + 101 * source + 11 * target)

    def total(self, target=0, count=None):
        return self.data(0, target, count)  # Only its length is used.

    def memory_afterwards(self):
        """Makes the call, and returns the bytes of all its tensors and their guards."""
        for work in self.start():
            work.wait()
        return torch.cat([memory.flatten() for memory, *_ in self.expectations])


def assert_same_as_uncompressed(rank, group, kind, scenario, mode="lossless"):
    memories = []
    for setting in "off", mode:
        mycoll.set_compression(setting, group)
        memories.append(RunOn(kind, scenario, rank, group).memory_afterwards())
    differences = (memories[0] != memories[1]).nonzero().flatten()
    assert len(differences) == 0, f"{mode}, {kind.__name__}, {scenario}: bytes {differences}"


def traffic_of(rank, group, kind, scenario, mode):
    """Returns what all ranks sent to other hosts in the call, before and after coding."""
    mycoll.set_compression(mode, group)
    mycoll.reset_stats(group)
    RunOn(kind, scenario, rank, group).memory_afterwards().cpu()
    dist.barrier()
    stats = mycoll.stats(group)
    dist.all_reduce(totals := torch.tensor([stats.network_bytes, stats.wire_bytes]))
    return totals.tolist()
