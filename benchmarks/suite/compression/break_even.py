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
    """Times `auto` beside `off` where it has little or nothing to gain."""
    gradients, size = workload.sample(rig).gradients, rig.scale.tensor_bytes

    def compare(data: str, name: str, whole: Tensor) -> None:
        _compare(rig, data, name, whole, ["off", "auto"], rig.scale.close_repeats)

    for gigabits in rig.scale.gigabits, link.UNLIMITED:
        rig.limit_link(gigabits)
        for name in "all_reduce", "all_gather":
            compare("random bits", name, _random_bits(size // 2, rig.device))
        for small in SMALL_SIZES:
            whole = workload.first_bytes(gradients, small, torch.bfloat16)
            compare("bf16 gradients", "all_reduce", whole)
    for data, whole in _both_types(gradients, size).items():
        compare(data, "all_reduce", whole)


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
