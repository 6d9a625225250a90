"""Where coding stops paying: on data that does not shrink, on small calls and on fast links."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from mycoll._cli.terminal import format_size
from suite.compression import link, workload
from suite.compression.rig import Rig

SMALL_SIZES = 1 << 10, 32 << 10
# Of a repeat. The limit lets through a millisecond's worth of bytes at once after a pause.
LEAST_SECONDS = 0.02
ALL_EXACT_MODES = "off", "auto", "lossless"


def overhead(rig: Rig) -> None:
    """Times `auto` beside `off` on data and calls where it has nothing to gain."""
    _compare_without_gain(rig, workload.sample(rig).gradients, rig.scale.close_repeats)


def overhead_on_a_fast_link(rig: Rig) -> None:
    rig.limit_link(link.UNLIMITED)
    repeats = 5 * rig.scale.close_repeats  # Times vary more where the processor is the limit.
    gradients = workload.sample(rig).gradients
    _compare_without_gain(rig, gradients, repeats)
    for data, whole in _both_types(gradients, rig.scale.tensor_bytes).items():
        _compare(rig, data, "all_reduce", whole, ["off", "auto"], repeats)


def rates(rig: Rig) -> None:
    tensors = _both_types(workload.sample(rig).gradients, rig.scale.tensor_bytes)
    for gigabits in rig.scale.gigabits, *rig.scale.faster_gigabits, link.UNLIMITED:
        rig.limit_link(gigabits)
        for data, whole in tensors.items():
            _compare(rig, data, "all_reduce", whole, ALL_EXACT_MODES, rig.scale.call_repeats)


def through_host_memory(rig: Rig) -> None:
    tensors = _both_types(workload.sample(rig).gradients, 2 * rig.scale.tensor_bytes)
    for data, whole in tensors.items():
        _compare(rig, data, "all_reduce", whole, ALL_EXACT_MODES, rig.scale.close_repeats)


def _compare_without_gain(rig: Rig, gradients: Tensor, repeats: int) -> None:
    for name in "all_reduce", "all_gather":
        noise = _random_bits(rig.scale.tensor_bytes // 2, rig.device)
        _compare(rig, "random bits", name, noise, ["off", "auto"], repeats)
    for size in SMALL_SIZES:
        whole = workload.first_bytes(gradients, size, torch.bfloat16)
        _compare(rig, "bf16 gradients", "all_reduce", whole, ["off", "auto"], repeats)


def _compare(
    rig: Rig, data: str, name: str, whole: Tensor, modes: Sequence[str], repeats: int
) -> None:
    case = f"{name} of {format_size(whole.nbytes)} of {data}"
    with rig.new_group() as group:
        works = dict.fromkeys(modes, workload.collective(name, whole, group))
        rig.compare(case, works, repeats, LEAST_SECONDS)


def _both_types(gradients: Tensor, size: int) -> dict[str, Tensor]:
    return {
        "bf16 gradients": workload.first_bytes(gradients, size, torch.bfloat16),
        "fp32 gradients": workload.first_bytes(gradients, size, torch.float32),
    }


def _random_bits(size: int, device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(dist.get_rank())
    noise = torch.randint(256, (size,), dtype=torch.uint8, generator=generator)
    return noise.view(torch.float32).to(device)
