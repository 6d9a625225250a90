"""Seeded inputs, and the results that torch's own operators give for them."""

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]
REALS = [*FLOAT8, torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex32, torch.complex64, torch.complex128]
SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
DTYPES = [torch.bool, *SIGNED, *UNSIGNED, *REALS, *COMPLEX]

OPERATORS = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PREMUL_SUM": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def ops_for(dtype):
    if dtype.is_complex:
        return ["SUM", "AVG", "PREMUL_SUM", "PRODUCT"]
    if dtype.is_floating_point:
        return ["SUM", "AVG", "PREMUL_SUM", "PRODUCT", "MIN", "MAX"]
    extra = [] if dtype == torch.bool else ["AVG"]
    return ["SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", *extra]


def factor_of(rank):
    return (0.5, 1.5, -1.0)[rank % 3]


def premul_sum(factor):
    return dist._make_nccl_premul_sum(factor)


def reduce_op(name, rank):
    return premul_sum(factor_of(rank)) if name == "PREMUL_SUM" else getattr(ReduceOp, name)


def random_bits(count, dtype, seed):
    generator = torch.Generator().manual_seed(seed)
    limit = 2 if dtype == torch.bool else 256
    noise = torch.randint(
        limit, (count + 1, dtype.itemsize), dtype=torch.uint8, generator=generator
    )
    return noise.view(dtype).flatten()[:count]


def operands(count, dtype, op, seed):
    """Returns inputs that float32 reduces exactly in any order, unlike a narrower float."""
    if not (dtype.is_floating_point or dtype.is_complex):
        return random_bits(count, dtype, seed)
    generator = torch.Generator().manual_seed(seed)
    limit, unit = (3, 2) if op == "PRODUCT" else (2000, 128)
    values = torch.randint(-limit, limit + 1, (count, 2), generator=generator) / unit
    return (torch.view_as_complex(values) if dtype.is_complex else values[:, 0].clone()).to(dtype)


def pairwise(combine, terms):
    """Combines `terms` in the order that defines a reproducible sum.

    The order is a binary tree, split at the largest power of two below the number of terms.
    """
    if len(terms) == 1:
        return terms[0]
    left = max(2**power for power in range(len(terms)) if 2**power < len(terms))
    return combine(pairwise(combine, terms[:left]), pairwise(combine, terms[left:]))


def reduced(inputs, op):
    dtype = inputs[0].dtype
    terms = [widen(tensor) for tensor in inputs]
    if op == "PREMUL_SUM":
        terms = [term * factor_of(rank) for rank, term in enumerate(terms)]
    # torch has no minimum or maximum for uint64, so flip the top bit and compare as int64.
    if dtype == torch.uint64 and op in ("MIN", "MAX"):
        return reduced([term ^ -(2**63) for term in terms], op).bitwise_xor(-(2**63)).view(dtype)
    result = pairwise(OPERATORS[op], terms)
    if op == "AVG":
        result = mean(result, len(inputs), dtype)
    if dtype == torch.float8_e4m3fn:  # Older versions of torch overflow to NaN.
        result = result.clamp(-448, 448)
    return result.to(dtype)


def widen(tensor):
    if tensor.dtype in (torch.bool, torch.float64, torch.complex128):
        return tensor
    if tensor.is_complex():
        return tensor.to(torch.complex64)
    return tensor.float() if tensor.is_floating_point() else tensor.long()


def mean(total, ranks, dtype):
    if dtype.is_complex:
        return torch.view_as_complex(torch.view_as_real(total) / ranks)
    if dtype.is_floating_point:
        return total / ranks
    if dtype == torch.uint64:
        return torch.from_numpy(total.numpy().view("uint64") // ranks)
    return torch.div(total, ranks, rounding_mode="trunc")


def assert_equal(actual, expected, note=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
    torch.testing.assert_close(
        widen(actual.cpu()),
        widen(expected.cpu()),
        rtol=0,
        atol=0,
        equal_nan=True,
        msg=lambda text: f"{note}: {text}",
    )


def bytes_of(tensor):
    return (
        torch.empty(tensor.numel() + 1, dtype=tensor.dtype)[1:]
        .copy_(tensor.flatten())
        .view(torch.uint8)
    )


def assert_same_bits(actual, expected, note=""):
    assert_equal(bytes_of(actual), bytes_of(expected), note)
