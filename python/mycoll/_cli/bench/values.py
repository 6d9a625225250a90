"""The values that the ranks contribute, and how closely a result must match them."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

# Tensors repeat after this many elements, so that every rank can cheaply recreate every other's.
# It is a prime, so that a misplaced slice shows, and far longer than any block that is coded.
PERIOD = 65_521

# The largest magnitude that each quantised format holds.
LEVELS = {"int8": 127, "int4": 7}


def period_of(owner: int, dtype: torch.dtype, start: int = 0) -> Tensor:
    """Returns one period of rank `owner`'s values, from element `start` on.

    Floats are Gaussian, since rounder numbers would compress better than real data does.
    """
    noise = _noise(owner).roll(-(start % PERIOD))
    return (noise if dtype.is_floating_point else 1000 * noise).to(dtype)


def repeated(period: Tensor, length: int) -> Tensor:
    return period[:length].repeat(-(-length // PERIOD))[:length]


@functools.lru_cache(maxsize=64)
def _noise(owner: int) -> Tensor:
    generator = torch.Generator().manual_seed(owner)
    return torch.randn(PERIOD, dtype=torch.float64, generator=generator)


@dataclass(frozen=True)
class Answer:
    """One period of a right result, and the error that is allowed."""

    period: Tensor
    element_error: Tensor | float = 0.0
    overall_error: float = math.inf  # The errors' norm, as a share of the result's.

    def count_wrong(self, result: Tensor) -> int:
        """Counts the elements that are too far off, or all of them if their norm is."""
        right = self.period.to(result.device, torch.float64)
        allowed = torch.as_tensor(self.element_error).to(right).expand_as(right)
        wrong, error_squares, right_squares = right.new_zeros(3)
        for piece in result.split(PERIOD):
            length = len(piece)
            error = (piece - right[:length]).abs()
            wrong += length - (error <= allowed[:length]).sum()  # This also counts NaNs.
            error_squares += error.square().sum()
            right_squares += right[:length].square().sum()
        is_far_off = error_squares > self.overall_error**2 * right_squares
        return len(result) if is_far_off else int(wrong)


def sum_of(ranks: int, dtype: torch.dtype, start: int, rounding: str | None) -> Answer:
    """Returns the sum of all ranks' values, from element `start` on.

    `rounding` is the lossy mode that describes how running sums are rounded, if they are.
    """
    total, magnitude = torch.zeros(2, PERIOD, dtype=torch.float64)
    for owner in range(ranks):
        term = period_of(owner, dtype, start)
        total += term
        magnitude += term.abs()
    if not dtype.is_floating_point:
        return Answer(total)
    if rounding in LEVELS:
        # The worst case for one element is as large as the values, so it would catch little. The
        # norm is about twice what unbiased rounding of Gaussian values at every rank leads to.
        step = 2 * float(magnitude.max()) / LEVELS[rounding]
        return Answer(total, ranks * step, 3 * math.sqrt(ranks / 2) / LEVELS[rounding])
    accumulator = dtype if rounding == "narrow" else torch.promote_types(dtype, torch.float32)
    on_the_way = ranks * torch.finfo(accumulator).eps * magnitude
    return Answer(total, on_the_way + torch.finfo(dtype).eps * total.abs())
